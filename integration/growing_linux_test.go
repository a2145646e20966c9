package integration

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab/faultfs"
)

const growingNotice = "it grew during the job"

func appendTo(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.Write(data)
	return err
}

// growingView mounts a directory in which a file gains a line before each read of it, so that it never holds still.
func growingView(t *testing.T, dir, name string) string {
	return faultfs.Mount(t, dir, faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpRead && path == name {
			if err := appendTo(filepath.Join(dir, name), []byte("a line\n")); err != nil {
				t.Error(err)
			}
		}
		return 0
	}})
}

// keepWriting calls write over and over, until the result is called or the test ends.
func keepWriting(t *testing.T, pause time.Duration, write func() error) (stop func()) {
	stopped := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			if err := write(); err != nil {
				t.Error(err)
				return
			}
			select {
			case <-stopped:
				return
			case <-time.After(pause):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopped)
		writer.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// wantPrefix returns the size of a copy, which must have a minimum of its source's first bytes.
func wantPrefix(t *testing.T, source, copied string, minimum int) int64 {
	t.Helper()
	got, err := os.ReadFile(copied)
	must(t, err)
	whole, err := os.ReadFile(source)
	must(t, err)
	if len(got) < minimum || !bytes.HasPrefix(whole, got) {
		t.Fatalf("the copy's %d bytes are not %d or more from the start of the source", len(got), minimum)
	}
	return int64(len(got))
}

func sizeOrZero(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

func TestAGrowingFileIsCopiedUpToASize(t *testing.T) {
	t.Parallel()
	const size = 700_000
	onRoutes(t, []route{push, pull, local, "relay"}, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		write(t, source+"/data", randomBytes(1, size))
		view := growingView(t, source, "data")
		l, flags := r.connect(t, direct, view, dest), []string(nil)
		if r == "relay" {
			l, flags = pairOf(t, serve(t, direct, view), serve(t, direct, dest), direct), []string{"--relay"}
		}
		if first := l.sync(flags...).want(0).noticed(growingNotice); first.Growing != 1 || first.Files != 1 {
			t.Errorf("the summary is %+v", first.line)
		}
		had := wantPrefix(t, source+"/data", dest+"/data", size)
		l.run(append([]string{"verify", l.from, l.to}, flags...)...).want(7)
		second := l.sync(flags...).want(0).noticed(growingNotice)
		if added := wantPrefix(t, source+"/data", dest+"/data", int(had)+1) - had; second.BytesSent != added {
			t.Errorf("%d bytes were sent for %d new ones", second.BytesSent, added)
		}
		if r == local {
			l.sync("--remove-source-files").want(0).noticed("it stays at the source")
			wantPrefix(t, source+"/data", dest+"/data", size)
		}
	})
}

func TestAGrowingFileIsUploadedToAnFTPServer(t *testing.T) {
	t.Parallel()
	eachForeign(t, "haul", func(t *testing.T, f *foreign) {
		source := tempDir(t)
		write(t, source+"/data", randomBytes(1, 300_000))
		f.run("sync", growingView(t, source, "data"), f.url("")).want(0).noticed(growingNotice)
		wantPrefix(t, source+"/data", f.far+"/data", 300_000)
	})
}

func TestAGrowingFileIsResumed(t *testing.T) {
	t.Parallel()
	const size, cutAt = 8 << 20, 3 << 20
	s := newStorageRig(t, local)
	write(t, s.source+"/data", randomBytes(1, size))
	s.sourceView = growingView(t, s.source, "data")
	s.connect(direct)
	holdsEnough := func(path string) bool {
		var st syscall.Stat_t
		return syscall.Stat(path, &st) == nil && st.Blocks*512 >= cutAt
	}
	cut := s.startSync("--bwlimit=4MB/s")
	eventually(t, "a part has arrived", func() bool {
		staged, _ := filepath.Glob(s.dest + "/.haul-*.part")
		return slices.ContainsFunc(staged, holdsEnough) || sizeOrZero(s.dest+"/data") > 0
	})
	_ = cut.cmd.Process.Signal(syscall.SIGTERM) // On a busy host the job may have finished.
	cut.wait()
	if rerun := s.sync().want(0); rerun.BytesSent > size-1<<20 {
		t.Errorf("the rerun sent %d bytes", rerun.BytesSent)
	}
	wantPrefix(t, s.source+"/data", s.dest+"/data", size)
	s.wantNothingStaged()
}

func TestAGrowingMemberHoldsItsSetBack(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	writeSeries(t, dest, 1)
	writeSeries(t, source, 2)
	local.connect(t, direct, growingView(t, source, "m3.vtu"), dest).sync().want(3, "r.pvd: the root is held back")
	wantSeries(t, dest, "v1")
}

func TestTheReleaseTakesAGrowingFileOnlyWithANotice(t *testing.T) {
	t.Parallel()
	old := released(t)
	for r, ends := range map[route][2]launcher{push: {direct, old}, pull: {old, direct}} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, source+"/data", randomBytes(1, 1000))
			result := r.connectMixed(t, ends[0], ends[1], growingView(t, source, "data"), dest).sync()
			if r == pull { // The release could not tell its user.
				result.want(3, "changed at the source")
				return
			}
			result.want(0).noticed(growingNotice)
			wantPrefix(t, source+"/data", dest+"/data", 1000)
		})
	}
}

// startLogAndDump writes a log and a binary dump that never stop growing.
func startLogAndDump(t *testing.T, dir string, size int) (stop func()) {
	write(t, dir+"/run.log", randomBytes(1, size))
	return keepWriting(t, 5*time.Millisecond, func() error {
		if err := appendTo(dir+"/dump.bin", make([]byte, 10)); err != nil {
			return err
		}
		return appendTo(dir+"/run.log", []byte("a line\n"))
	})
}

// awaitGrowth returns once a file has become larger than it is now.
func awaitGrowth(t *testing.T, path string) {
	t.Helper()
	had := sizeOrZero(path)
	eventually(t, path+" grows", func() bool { return sizeOrZero(path) > had })
}

func TestAWatchKeepsALogCurrent(t *testing.T) {
	t.Parallel()
	const size = 600_000
	onRoutes(t, []route{push, pull}, func(t *testing.T, r route) {
		source, dest, snapshot := tempDir(t), tempDir(t), tempDir(t)+"/run.log"
		stop := startLogAndDump(t, source, size)
		job := r.connect(t, direct, source, dest).startWatch("--backup-dir=old", "--settle=1s")
		job.awaitFile(dest + "/run.log")
		must(t, os.Link(dest+"/run.log", snapshot))
		linked := wantPrefix(t, source+"/run.log", snapshot, size)
		awaitGrowth(t, dest+"/run.log")
		wantPrefix(t, source+"/run.log", dest+"/run.log", size)
		stop()
		eventually(t, "all has settled and arrived", func() bool {
			return sizeOrZero(dest+"/run.log") == sizeOrZero(source+"/run.log") && sizeOrZero(dest+"/dump.bin") == sizeOrZero(source+"/dump.bin")
		})
		total := job.endWatch()
		if limit := sizeOrZero(source+"/run.log") + sizeOrZero(source+"/dump.bin"); total.BytesSent > limit {
			t.Errorf("it sent %d bytes of %d", total.BytesSent, limit)
		}
		if sizeOrZero(snapshot) != linked {
			t.Error("the hard-linked snapshot has changed")
		}
		wantContents(t, source, dest) // So there is no backup.
	})
}

func TestAPlanKeepsALogCurrent(t *testing.T) {
	t.Parallel()
	r := newPlanRig(t, nil)
	startLogAndDump(t, r.source, 1000)
	job := r.begin("--watch", "--settle=1s")
	for range 2 {
		awaitGrowth(t, r.copyAt(2)+"/run.log")
	}
	job.endWatch()
	for host := range r.hosts {
		wantPrefix(t, r.source+"/run.log", r.copyAt(host)+"/run.log", 1000)
	}
	if strings.Contains(job.stdout.String(), `"state":"partial"`) {
		t.Errorf("a pass has failed:\n%s", job.stderr.String())
	}
}
