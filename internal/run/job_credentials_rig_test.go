package run_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/auth"
	"haul/internal/backends"
	"haul/internal/lab/check"
	"haul/internal/run"
	"haul/server"
)

// servedDir is a server of one directory, which may exchange data with other servers on this host.
type servedDir struct {
	dir, host string
	options   server.Options
	owner     auth.Credentials
}

func serveDir(t *testing.T) *servedDir {
	s := &servedDir{dir: t.TempDir()}
	s.options = server.Options{
		Dir: s.dir, Listen: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token"),
		Peers: []string{"127.0.0.1"}, QUICPorts: "none", AllowClearFTP: true, MemoryBytes: 256 << 20,
	}
	running, err := server.Listen(s.options)
	check.Must(t, err)
	served := make(chan error)
	go func() { served <- running.Serve(t.Context()) }()
	t.Cleanup(func() { check.Must(t, <-served) })
	s.host, s.owner = running.Addr().String(), auth.Credentials{TokenFiles: []string{s.options.TokenFile}}
	return s
}

func (s *servedDir) at(path string) run.Location { return run.Location{Host: s.host, Path: path} }

// overFTP returns the same place as a foreign server's, which has no markers to show an overlap.
func (s *servedDir) overFTP(t *testing.T, path string) (run.Location, auth.Credentials) {
	tokens, err := auth.LoadTokens(s.owner.TokenFiles, nil)
	check.Must(t, err)
	at, err := run.ParseLocation("ftp://haul@" + s.host + "/" + path)
	check.Must(t, err)
	return at, auth.Credentials{Password: tokens[0].FTPPassword()}
}

// plant makes files in a directory. An entry is "PATH=CONTENTS" or "PATH->TARGET".
func plant(t *testing.T, dir string, entries ...string) {
	for _, entry := range entries {
		path, target, isLink := strings.Cut(entry, "->")
		contents := ""
		if !isLink {
			path, contents, _ = strings.Cut(entry, "=")
		}
		path = filepath.Join(dir, path)
		check.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if isLink {
			check.Must(t, os.Symlink(target, path))
			continue
		}
		check.Must(t, os.WriteFile(path, []byte(contents), 0o644))
		check.Must(t, os.Chtimes(path, time.Time{}, time.Unix(1e9, 0)))
	}
}

var backupDate = regexp.MustCompile(`haul-backup/[^/\n]+`)

// describe has a line for each entry below a directory.
func describe(t *testing.T, dir string) string {
	var lines strings.Builder
	check.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		lines.WriteString(strings.TrimPrefix(path, dir))
		if target, err := os.Readlink(path); err == nil {
			lines.WriteString("->" + target)
		} else if contents, err := os.ReadFile(path); err == nil {
			fmt.Fprintf(&lines, "=%q, %d names", contents, info.Sys().(*syscall.Stat_t).Nlink)
		}
		lines.WriteString("\n")
		return nil
	}))
	return backupDate.ReplaceAllString(lines.String(), "haul-backup/DATE")
}

func newRunner() *run.Runner { return &run.Runner{Backends: backends.All()} }

// credentialOf issues that of one end. The list is the job's, if it has one.
func credentialOf(t *testing.T, j run.Job, user run.Caller, end run.Side, list string) auth.Credentials {
	t.Helper()
	user.List = strings.NewReader(list)
	token, err := newRunner().IssueCredential(t.Context(), j, user, end, "job1", time.Hour)
	check.Must(t, err)
	return auth.Credentials{Tokens: []string{token}}
}

func callerOf(source, dest auth.Credentials) run.Caller {
	return run.Caller{SourceCredentials: &source, Credentials: dest}
}
