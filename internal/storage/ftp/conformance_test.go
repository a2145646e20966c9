package ftp_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/auth"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/ftp"
	"haul/internal/storage/storagetest"
	"haul/server"
)

// serve starts haul's own server on loopback, and returns the directory that it offers and the way to log in.
func serve(t *testing.T) (dir string, login ftp.Options) {
	home := t.TempDir()
	dir = filepath.Join(home, "data")
	check.Must(t, os.Mkdir(dir, 0o755))
	options := server.Options{Dir: dir, Listen: "127.0.0.1:0", TokenFile: filepath.Join(home, "token"), AllowClearFTP: true}
	s, err := server.Listen(options)
	check.Must(t, err)
	served := make(chan error)
	go func() { served <- s.Serve(context.WithoutCancel(t.Context())) }()
	t.Cleanup(func() {
		s.Drain()
		check.Must(t, <-served)
	})
	tokens, err := auth.LoadTokens([]string{options.TokenFile}, nil)
	check.Must(t, err)
	address := s.Addr().String()
	return dir, ftp.Options{Address: address, URL: "ftp://" + address, User: "haul", Password: tokens[0].FTPPassword(), Notice: func(string) {}}
}

func TestConformance(t *testing.T) {
	dir, login := serve(t)
	places := 0
	storagetest.Run(t, func(t *testing.T) storagetest.Place {
		places++
		top := fmt.Sprint("/top", places)
		return storagetest.Place{
			Dir: top,
			Open: func() storage.Backend {
				client, err := ftp.Dial(t.Context(), login)
				check.Must(t, err)
				return client
			},
			Paths:      storagetest.PathsOnDisk(t, dir+top),
			NoSymlinks: true, NoLiveJobs: true,
		}
	})
}
