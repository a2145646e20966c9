package integration

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/lab"
	"haul/internal/lab/faultfs"
)

const watchSettle = 300 * time.Millisecond

func (l *link) startWatch(flags ...string) *process {
	return start(l.t, l.launch(append([]string{"sync", "--watch", "--settle", watchSettle.String(), "--json", l.from, l.to}, flags...)...))
}

func (p *process) passes() int { return strings.Count(p.stdout.String(), `{"type":"pass"`) }

// awaitWholePass returns after a pass that began later than the call, and found all that was there settled.
func (p *process) awaitWholePass(source, dest string) {
	name := fmt.Sprint("marker", time.Now().UnixNano())
	write(p.t, filepath.Join(source, name), nil)
	p.awaitFile(filepath.Join(dest, name))
	passes := p.passes()
	must(p.t, os.Remove(filepath.Join(source, name)))
	eventually(p.t, "the pass is over", func() bool { return p.passes() > passes })
	_ = os.Remove(filepath.Join(dest, name)) // --delete may have
}

func (p *process) awaitFile(path string) {
	p.t.Helper()
	eventually(p.t, path+" arrives", func() bool {
		select {
		case <-p.exited:
			p.t.Fatalf("the watch ended: %s", p.stderr.String())
		default:
		}
		_, err := os.Lstat(path)
		return err == nil
	})
}

func (p *process) endWatch() *result {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	return p.wait().want(143)
}

// rootsFirst is the order in which a careless writer makes an output's files.
func (o *output) rootsFirst() []string {
	names := slices.Sorted(maps.Keys(o.contents))
	slices.SortStableFunc(names, func(a, b string) int { return len(o.names[b]) - len(o.names[a]) })
	return names
}

func TestAWatchedDestinationNeverShowsAnIncompleteSet(t *testing.T) {
	t.Parallel()
	eachRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		job := r.connect(t, direct, source, dest).startWatch("--delete", "--max-delete", "100")
		var versions []*output
		for version, pieces := range []int{4, 3} {
			next := newOutput(version+1, pieces, false)
			versions = append([]*output{next}, versions...)
			w, order := watch(t, dest, versions...), next.rootsFirst()
			for name := range readOutput(t, source) {
				must(t, os.Remove(filepath.Join(source, name)))
			}
			for i, name := range order {
				if i == len(order)/2 { // the writer pauses for longer than the settle time
					job.awaitWholePass(source, dest)
				}
				write(t, filepath.Join(source, name), []byte(next.contents[name]))
				if len(next.names[name]) == 0 {
					time.Sleep(watchSettle / 10)
				}
				w.poll()
			}
			eventually(t, "all sets have arrived", func() bool { w.poll(); return maps.Equal(w.seen, next.contents) })
			w.finish()
		}
		if result := job.endWatch(); len(result.ofType("error")) != 1 || result.Failed > 0 { // the signal
			t.Errorf("it reported failures: %s", result.stderr)
		}
	})
}

// BenchmarkWatchLag reports how long after its last member's settle time a set is whole at the destination.
func BenchmarkWatchLag(b *testing.B) {
	for _, r := range []route{push, pull, local} {
		b.Run(string(r), func(b *testing.B) {
			source, dest := tempDir(b), tempDir(b)
			job := r.connect(b, direct, source, dest).startWatch()
			var worst time.Duration
			for i := 0; b.Loop(); i++ {
				o, dir := newOutput(1, outputPieces, false), fmt.Sprint(i)
				for _, name := range o.rootsFirst() {
					time.Sleep(watchSettle / 10)
					write(b, filepath.Join(source, dir, name), []byte(o.contents[name]))
				}
				written := time.Now()
				for root := range o.names {
					job.awaitFile(filepath.Join(dest, dir, root))
				}
				worst = max(worst, time.Since(written)-watchSettle)
			}
			b.ReportMetric(worst.Seconds(), "worst-lag-s")
		})
	}
}

func TestAWatchLogsInOnceAndOutlivesItsServer(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		source, dest := tempDir(t), tempDir(t)
		l := r.connect(t, direct, source, dest)
		var address atomic.Pointer[string]
		var controlFlows, carried atomic.Int64
		address.Store(&l.server.address)
		job := l.relayedTo(t, func() string { return *address.Load() }, func(f *flow, chunk []byte) bool {
			carried.Add(int64(len(chunk)))
			if !f.lane && f.offset == 0 && chunk != nil {
				controlFlows.Add(1)
			}
			return true
		}).startWatch("--remove-source-files")
		drain := func(name string) {
			data := randomBytes(1, 1<<20)
			write(t, filepath.Join(source, name), data)
			job.awaitFile(filepath.Join(dest, name))
			eventually(t, "the source is empty", func() bool { left, _ := os.ReadDir(source); return len(left) == 0 })
			if got, _ := os.ReadFile(filepath.Join(dest, name)); !bytes.Equal(got, data) {
				t.Fatalf("%s differs", name)
			}
		}
		drain("first")
		drain("second")
		if flows := controlFlows.Load(); flows != 2 {
			t.Errorf("%d control connections", flows/2)
		}
		eventually(t, "three seconds go by with under 600 bytes on the network", func() bool {
			before := carried.Load()
			for range 30 {
				time.Sleep(100 * time.Millisecond)
				if carried.Load()-before >= 600 {
					return false
				}
			}
			return true
		})

		must(t, l.server.cmd.Process.Signal(map[route]syscall.Signal{push: syscall.SIGKILL, pull: syscall.SIGTERM}[r]))
		<-l.server.exited
		write(t, filepath.Join(source, "third"), nil)
		eventually(t, "the watch misses its server", func() bool { return strings.Contains(job.stdout.String(), "waiting to reconnect") })
		address.Store(&serve(t, direct, l.server.dir, "--token-file", l.server.tokenFile).address)
		drain("fourth")
		if result := job.endWatch(); result.Files != 4 {
			t.Errorf("the total is %+v", result.line)
		}
	})
}

func TestAWatchBetweenServersWaitsForThem(t *testing.T) {
	t.Parallel()
	s := serve(t, direct, tempDir(t))
	write(t, filepath.Join(s.dir, "from/first"), []byte("first"))
	job := (&link{t: t, launch: s.client(direct), from: s.url("from"), to: s.url("to")}).startWatch("--relay", "--retry-for=1s")
	job.awaitFile(filepath.Join(s.dir, "to/first"))
	eventually(t, "the pass is over", func() bool { return job.passes() > 0 })
	must(t, s.cmd.Process.Kill())
	job.wait().want(4, "retrying did not help")
}

func TestAWatchThroughSSHLogsInOnce(t *testing.T) {
	t.Parallel()
	r, dest := newSSHRig(t, lab.SSHDOptions{}), tempDir(t)
	job := (&link{t: t, launch: r.launch, from: farHost + r.Home, to: dest}).startWatch("--remove-source-files")
	for _, name := range []string{"/first", "/second"} {
		write(t, r.Home+name, []byte(name))
		job.awaitFile(dest + name)
		eventually(t, "the source is removed", func() bool { _, err := os.Stat(r.Home + name); return err != nil })
	}
	if result := job.endWatch(); result.Transport != "tcp" || r.Logins() != 1 {
		t.Errorf("%d logins, and %+v", r.Logins(), result.line)
	}
	r.awaitFarEnds()
}

func TestASourceStaysUnlessItsCopyIsDurable(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]faultfs.Op{"file": faultfs.OpFsync, "directory": faultfs.OpFsyncDir} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, dest := tempDir(t), tempDir(t)
			write(t, source+"/deep/file", []byte("data"))
			local.connect(t, direct, source, dest).sync("--no-fsync").want(0)
			// A file that is skipped is flushed only by the confirmation, and a directory by the copy before that.
			var flushes atomic.Int32
			mounted := faultfs.Mount(t, dest, faultfs.Faults{Before: func(got faultfs.Op, path string) syscall.Errno {
				if got == op && strings.HasPrefix(path, "deep") && (flushes.Add(1) > 1 || op == faultfs.OpFsync) {
					return syscall.EIO
				}
				return 0
			}})
			result := push.connect(t, direct, source, mounted).sync("--remove-source-files")
			if _, err := os.Stat(source + "/deep/file"); err != nil || result.code == 0 || flushes.Load() == 0 {
				t.Errorf("exit code %d after %d flushes, and the source: %v", result.code, flushes.Load(), err)
			}
		})
	}
}

func TestAWatchThatIsStoppedWhileIdleReportsNoFault(t *testing.T) {
	t.Parallel()
	source := tempDir(t)
	write(t, source+"/file", []byte("data"))
	for _, quiet := range []bool{false, true} {
		dest := tempDir(t)
		l := push.connect(t, direct, source, dest)
		job := start(t, l.launch("sync", "--watch", "--settle", "0", fmt.Sprint("--quiet=", quiet), l.from, l.to))
		job.awaitFile(dest + "/file")
		eventually(t, "the pass is over", func() bool { return quiet || strings.Contains(job.stderr.String(), "copied 1 file") })
		said := job.endWatch().stderr
		if quiet && said != "" || !quiet && (!strings.Contains(said, "stopped watching: copied 1 file") || strings.Contains(said, "haul:")) {
			t.Errorf("with --quiet=%v, the watch said %q", quiet, said)
		}
	}
}
