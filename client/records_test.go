package client_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/client"
	"haul/internal/lab/check"
	"haul/server"
)

// plantTree makes a small tree. Two of them have many names in common, with any kind of difference between them.
func plantTree(t *testing.T, random *rand.Rand, dir string, depth int) {
	check.Must(t, os.Mkdir(dir, []fs.FileMode{0o755, 0o750}[random.IntN(2)]))
	for _, name := range []string{"a", "b", "two\nlines", "#c", "d"} {
		path := filepath.Join(dir, name)
		switch choice := random.IntN(10); {
		case choice == 0:
		case choice == 1:
			check.Must(t, os.Symlink([]string{"a", "b"}[random.IntN(2)], path))
		case choice < 4 && depth > 0:
			plantTree(t, random, path, depth-1)
		default:
			check.Must(t, os.WriteFile(path, []byte([]string{"", "one", "two", "three"}[random.IntN(4)]), []fs.FileMode{0o644, 0o600}[random.IntN(2)]))
			when := time.Unix(1_500_000_000+100*random.Int64N(2), 12345)
			check.Must(t, os.Chtimes(path, when, when))
		}
	}
	when := time.Unix(1_500_000_000+100*random.Int64N(2), 12345)
	check.Must(t, os.Chtimes(dir, when, when))
}

// tally is the part of a summary that the events must add up to.
type tally struct{ files, bytes, updated, deleted, failed int64 }

// syncAndTally fails the test unless a sync's events add up to its summary. It returns the events by their paths.
func syncAndTally(t *testing.T, from, to client.Location, o client.Options) map[string]string {
	t.Helper()
	var got tally
	events := make(map[string]string)
	o.OnEvent = func(e client.Event) {
		isFile := int64(0)
		if e.Kind != client.Dir {
			isFile = 1
		}
		switch e.Type {
		case client.Copied:
			got.files += isFile
			if !e.Linked {
				got.bytes += e.Size
			}
		case client.Updated:
			got.updated += isFile
		case client.Deleted:
			got.deleted += isFile
		case client.Failed:
			got.failed++
		default:
			return
		}
		if (e.Type == client.Copied || e.Type == client.Updated) && e.Changes == 0 {
			t.Errorf("%+v has no reason", e)
		}
		events[fmt.Sprint(e.Type, " ", e.Path)] += fmt.Sprint(e.Kind, e.Changes.Names(), e.Target)
	}
	s, err := client.Sync(t.Context(), from, to, o)
	if want := (tally{s.Files, s.Bytes, s.Updated, s.Deleted, s.Failed}); got != want || (err != nil) != (s.Failed > 0) {
		t.Fatalf("the events add up to %+v, but the summary is %+v, %v", got, s, err)
	}
	return events
}

// routes returns a way to name a source and a destination below dir for each route, and the options that it needs.
func routes(t *testing.T, dir string) (ends [][2]client.Location, options []client.Options) {
	var servers []client.Location
	var o client.Options
	for range 2 {
		s, err := server.Listen(server.Options{Dir: dir, Listen: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token"), Peers: []string{"127.0.0.1"}})
		check.Must(t, err)
		served := make(chan error)
		go func() { served <- s.Serve(t.Context()) }()
		t.Cleanup(func() { check.Must(t, <-served) })
		servers, o.TokenFiles = append(servers, client.Location{Host: s.Addr().String()}), append(o.TokenFiles, s.TokenFile())
	}
	local, relayed := client.Location{Path: dir}, o
	relayed.Relay = true
	return [][2]client.Location{{local, local}, {local, servers[0]}, {servers[0], local}, {servers[0], servers[1]}, {servers[0], servers[1]}},
		[]client.Options{o, o, o, o, relayed}
}

func wantManifestFits(t *testing.T, manifest, dir string, files int64) {
	t.Helper()
	list, err := os.Open(manifest)
	check.Must(t, err)
	defer list.Close()
	if checked, err := client.CheckSums(t.Context(), client.Location{Path: dir}, list, "", client.Options{}); err != nil || checked.Files != files {
		t.Fatalf("of %d files, the manifest vouches for %+v, %v", files, checked, err)
	}
}

func TestEventsSummariesAndRecordsAgree(t *testing.T) {
	dir := t.TempDir()
	ends, options := routes(t, dir)
	for seed := range 4 * len(ends) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 1))
			from, to, o := ends[seed%len(ends)][0], ends[seed%len(ends)][1], options[seed%len(ends)]
			sourceName, destName := fmt.Sprint("source", seed), fmt.Sprint("dest", seed)
			source, dest := filepath.Join(dir, sourceName), filepath.Join(dir, destName)
			from.Path, to.Path = filepath.Join(from.Path, sourceName), filepath.Join(to.Path, destName)
			plantTree(t, random, source, 2)
			check.Must(t, errors.Join(os.WriteFile(source+"/first", []byte("linked"), 0o644), os.Link(source+"/first", source+"/second")))
			if seed%4 > 0 {
				plantTree(t, random, dest, 2)
			}
			o.Itemize, o.NoFsync, o.Delete = true, true, random.IntN(2) == 0
			if random.IntN(2) == 0 {
				o.Manifest = filepath.Join(dir, "manifest")
			}
			o.FailedList, o.DryRun = filepath.Join(dir, "failed"), true
			predicted := syncAndTally(t, from, to, o)
			o.DryRun = false
			if done := syncAndTally(t, from, to, o); !maps.Equal(predicted, done) {
				t.Fatalf("the dry run said\n%q\nand the run\n%q", predicted, done)
			}

			// Without Delete, a file fails if a directory has its name.
			failed, err := os.ReadFile(o.FailedList)
			check.Must(t, err)
			check.Must(t, filepath.WalkDir(source, func(path string, e fs.DirEntry, err error) error {
				copied := dest + strings.TrimPrefix(path, source)
				if old, _ := os.Lstat(copied); err == nil && !e.IsDir() && old.IsDir() {
					return os.RemoveAll(copied)
				}
				return err
			}))
			retry := o
			retry.FilesFrom = strings.NewReader(string(failed))
			syncAndTally(t, from, to, retry)
			var files int64
			check.Must(t, client.Sum(t.Context(), client.Location{Path: source}, "md5", client.Options{}, func(client.Entry) error { files++; return nil }))
			if o.Manifest != "" {
				wantManifestFits(t, o.Manifest, dest, files)
			}
			left := syncAndTally(t, from, to, o)
			delete(left, fmt.Sprint(client.Updated, " .")) // A job with a list leaves the time of the top alone.
			if len(left) > 0 {
				t.Errorf("after the retry of %q, there is still %q", failed, left)
			}
		})
	}
}

// cuttableProxy returns the address of a way to a server, and a function that cuts the connections which have taken it so far.
func cuttableProxy(t *testing.T, server string) (address string, cut func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	var mu sync.Mutex
	var open []net.Conn
	cut = func() {
		mu.Lock()
		defer mu.Unlock()
		for _, conn := range open {
			conn.Close()
		}
	}
	var all sync.WaitGroup
	all.Go(func() {
		defer cut()
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("tcp", server)
			if err != nil {
				near.Close()
				continue
			}
			mu.Lock()
			open = append(open, near, far)
			mu.Unlock()
			all.Go(func() { _, _ = io.Copy(near, far); near.Close() })
			all.Go(func() { _, _ = io.Copy(far, near); far.Close() })
		}
	})
	t.Cleanup(func() { listener.Close(); all.Wait() })
	return listener.Addr().String(), cut
}

func TestRecordsFollowTheLastAttempt(t *testing.T) {
	source, dest, records := ones(t, 1<<20), t.TempDir(), t.TempDir()
	check.Must(t, errors.Join(os.WriteFile(source.Path+"/blocked", []byte("x"), 0o644), os.MkdirAll(dest+"/blocked/inside", 0o755)))
	remote, o := serve(t, source.Path)
	var cut func()
	remote.Host, cut = cuttableProxy(t, remote.Host)
	o.FailedList, o.Manifest, o.Transport = records+"/failed", records+"/manifest", "tcp"
	failures := 0
	o.OnEvent = func(e client.Event) { // The receiver waits for this, so the attempt cannot have ended.
		if e.Type == client.Failed {
			failures++
			check.Must(t, os.RemoveAll(dest+"/blocked"))
			cut()
		}
	}
	summary, err := client.Sync(t.Context(), remote, client.Location{Path: dest}, o)
	if failed, _ := os.ReadFile(o.FailedList); err != nil || failures != 1 || len(failed) > 0 || summary.Files != 2 {
		t.Fatalf("after %d failures the list has %q, and the job %+v, %v", failures, failed, summary, err)
	}
	wantManifestFits(t, o.Manifest, dest, 2)
}
