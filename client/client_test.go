package client_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"go.uber.org/goleak"

	"haul/client"
	"haul/internal/lab/check"
	"haul/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns the location of a served directory, and options that log in to it.
func serve(t testing.TB, dir string) (client.Location, client.Options) {
	s, err := server.Listen(server.Options{Dir: dir, Listen: "127.0.0.1:0", TokenFile: filepath.Join(t.TempDir(), "token")})
	check.Must(t, err)
	served := make(chan error)
	go func() { served <- s.Serve(t.Context()) }()
	t.Cleanup(func() { check.Must(t, <-served) })
	return client.Location{Host: s.Addr().String()}, client.Options{Credentials: client.Credentials{TokenFiles: []string{s.TokenFile()}}}
}

// ones is a directory with a file that has to be sent, as zeros would not be.
func ones(t testing.TB, size int64) client.Location {
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, "data"), bytes.Repeat([]byte{1}, int(size)), 0o644))
	return client.Location{Path: dir}
}

func TestProgressEndsAtTheSummary(t *testing.T) {
	const size = 3<<20 + 1
	remote, o := serve(t, t.TempDir())
	var last client.Progress
	o.OnEvent = func(e client.Event) {
		if e.Type == client.Progressed {
			last = *e.Progress
		}
	}
	for _, ends := range [][2]client.Location{{ones(t, size), remote}, {remote, {Path: t.TempDir()}}} {
		last = client.Progress{}
		summary, err := client.Sync(t.Context(), ends[0], ends[1], o)
		check.Must(t, err)
		if want := (client.Progress{Files: 1, FilesTotal: 1, Bytes: size, BytesTotal: size}); last != want || summary.BytesSent != size {
			t.Errorf("progress %+v, summary %+v", last, summary)
		}
	}
}

func TestACancelledJobReturnsTheCauseAndLeavesNothing(t *testing.T) {
	remote, o := serve(t, ones(t, 4<<20).Path)
	dest, reason := t.TempDir(), errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	o.BytesPerSecond = 32 << 10 // too little arrives to be worth keeping
	o.OnEvent = func(e client.Event) {
		if e.Type == client.Progressed && e.Progress.Bytes > 0 {
			cancel(reason)
		}
	}
	_, err := client.Sync(ctx, remote, client.Location{Path: dest}, o)
	if left, _ := os.ReadDir(dest); !errors.Is(err, reason) || len(left) > 0 {
		t.Errorf("ended with %v and left %v", err, left)
	}
}

// BenchmarkPush shows, by comparing sizes, what each further block allocates at both ends together.
func BenchmarkPush(b *testing.B) {
	for name, size := range map[string]int64{"4 blocks": 1 << 20, "4096 blocks": 1 << 30} {
		b.Run(name, func(b *testing.B) {
			dest := b.TempDir()
			remote, o := serve(b, dest)
			o.NoFsync = true
			source := ones(b, size)
			b.SetBytes(size)
			b.ReportAllocs()
			for b.Loop() {
				_, err := client.Sync(b.Context(), source, remote, o)
				check.Must(b, err)
				check.Must(b, os.Remove(filepath.Join(dest, "data")))
			}
		})
	}
}

// BenchmarkFile shows what one small file costs both ends together. Set TMPDIR to choose the storage.
func BenchmarkFile(b *testing.B) {
	const files = 50_000
	source, dest := client.Location{Path: b.TempDir()}, b.TempDir()
	for i := range files {
		check.Must(b, os.WriteFile(filepath.Join(source.Path, "rank"+strconv.Itoa(i)), bytes.Repeat([]byte{1}, 100), 0o644))
	}
	remote, o := serve(b, dest)
	remote.Path = "copy"
	for _, name := range []string{"first copy", "unchanged rerun"} {
		b.Run(name, func(b *testing.B) {
			var allocations, allocated uint64
			var before, after runtime.MemStats
			_, err := client.Sync(b.Context(), source, remote, o)
			check.Must(b, err)
			for b.Loop() {
				b.StopTimer()
				if name == "first copy" {
					check.Must(b, os.RemoveAll(filepath.Join(dest, remote.Path)))
				}
				runtime.ReadMemStats(&before)
				b.StartTimer()
				_, err := client.Sync(b.Context(), source, remote, o)
				check.Must(b, err)
				runtime.ReadMemStats(&after)
				allocations += after.Mallocs - before.Mallocs
				allocated += after.TotalAlloc - before.TotalAlloc
			}
			all := float64(b.N * files)
			b.ReportMetric(float64(b.Elapsed())/all, "ns/file")
			b.ReportMetric(float64(allocations)/all, "allocs/file")
			b.ReportMetric(float64(allocated)/all, "B/file")
		})
	}
}
