package integration

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

const (
	haltedSmallFiles = 5
	haltedLarge      = "deep/large"
	haltedLargeSize  = 8 << 20
)

// haltedJob is a sync whose lanes a relay stops once its small files are in
// place and its large one is staged in part.
type haltedJob struct {
	source, dest string
	// link goes past the relay.
	link   *link
	client *process
	// halfway is what the destination must hold if the job goes no further.
	halfway map[string]string

	halted, silent atomic.Bool
	cut, resume    chan struct{}
}

func startHaltedJob(t *testing.T, r route) *haltedJob {
	t.Helper()
	j := &haltedJob{source: tempDir(t), dest: tempDir(t), cut: make(chan struct{}), resume: make(chan struct{})}
	for i := range byte(haltedSmallFiles) {
		write(t, filepath.Join(j.source, fmt.Sprint("small", i)), randomBytes(i+1, 20_000))
	}
	write(t, filepath.Join(j.source, haltedLarge), randomBytes(0, haltedLargeSize))
	write(t, filepath.Join(j.dest, haltedLarge), []byte("the old version"))
	write(t, filepath.Join(j.dest, "extra"), []byte("deleted last"))
	j.halfway = snapshot(t, j.source, false)
	for name, old := range snapshot(t, j.dest, false) {
		j.halfway[name] = old
	}

	j.link = r.connect(t, direct, j.source, j.dest)
	l := j.link.relayed(t, func(f *flow, _ []byte) bool {
		if f.lane && f.offset > 1<<20 && !j.halted.Load() {
			if j.isHalfway() {
				j.halted.Store(true)
			} else {
				time.Sleep(100 * time.Millisecond) // a trickle, since a small file may be behind this
			}
		}
		if j.silent.Load() || (f.lane && j.halted.Load()) {
			select {
			case <-j.cut:
			case <-j.resume:
			case <-t.Context().Done():
			}
		}
		select {
		case <-j.cut:
			return false
		default:
			return true
		}
	})
	j.client = start(t, l.launch("sync", l.from, l.to, "--delete", "--lanes=2", "--retry-for=0", "--json"))
	eventually(t, "the job is halfway", func() bool {
		select {
		case <-j.client.exited:
			t.Fatalf("the job ended before it was halted: %s", j.client.stderr.String())
		default:
		}
		return j.halted.Load()
	})
	return j
}

func (j *haltedJob) isHalfway() bool {
	small, _ := filepath.Glob(filepath.Join(j.dest, "small*"))
	staged, _ := filepath.Glob(filepath.Join(j.dest, filepath.Dir(haltedLarge), ".haul-*"))
	return len(small) == haltedSmallFiles && len(staged) > 0
}

// awaitFailedRequest waits until the server has cleared up after a job that was cut. It cannot
// know that a pull has failed if the sockets' buffers have taken all the data, and then says so.
func (s *server) awaitFailedRequest() {
	s.t.Helper()
	eventually(s.t, "the server logs a failed request", func() bool {
		log := s.stderr.String()
		return strings.Contains(log, "level=WARN msg=audit") || strings.Contains(log, "result=unconfirmed")
	})
}

// wantRerunCarriesOn checks that the job left whole files only, and that
// running it over l sends no finished one again.
func (j *haltedJob) wantRerunCarriesOn(t *testing.T, l *link) {
	t.Helper()
	left := snapshot(t, j.dest, false)
	maps.DeleteFunc(left, func(name, _ string) bool { return storageIsStaged(name) })
	wantSnapshot(t, left, j.halfway)
	r := l.sync("--delete").want(0)
	if r.Files != 1 || r.Skipped != haltedSmallFiles || r.BytesSent > haltedLargeSize {
		t.Errorf("the rerun's summary is %+v, want only the large file sent", r.line)
	}
	wantMirror(t, j.source, j.dest)
}

func TestCutJobEndsAndCarriesOn(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		j := startHaltedJob(t, r)
		close(j.cut)
		j.client.wait().want(4, "127.0.0.1:", "connection was lost", "run the same command again")
		j.link.server.awaitFailedRequest()
		j.wantRerunCarriesOn(t, j.link)
	})
}

func TestBlackHoledJobEndsAndCarriesOn(t *testing.T) {
	t.Parallel()
	const promised = 30 * time.Second
	type attempt struct {
		*haltedJob
		name, says string
		took       chan time.Duration
	}
	// The jobs all start first, so that their waits overlap.
	var attempts []attempt
	for _, r := range []route{push, pull} {
		for what, says := range map[string]string{"everything": "connection was lost", "the lanes": "no data got through"} {
			a := attempt{startHaltedJob(t, r), string(r) + "/" + what, says, make(chan time.Duration, 1)}
			a.silent.Store(what == "everything")
			began := time.Now()
			go func() {
				<-a.client.exited
				a.took <- time.Since(began)
			}()
			attempts = append(attempts, a)
		}
	}
	for _, a := range attempts {
		t.Run(a.name, func(t *testing.T) {
			a.client.t, a.link.t, a.link.server.t = t, t, t
			a.client.wait().want(4, a.says, "run the same command again")
			if took := <-a.took; took > promised {
				t.Errorf("the client gave up after %v, want at most %v", took, promised)
			}
			a.link.server.awaitFailedRequest()
			a.wantRerunCarriesOn(t, a.link)
		})
	}
}

func TestTerminatedServerTellsItsClient(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		j := startHaltedJob(t, r)
		s := j.link.server
		must(t, s.cmd.Process.Signal(syscall.SIGTERM))
		j.client.wait().want(4, "shutting down", "run the same command again")
		<-s.exited
		if code := s.cmd.ProcessState.ExitCode(); code != 0 {
			t.Errorf("the server's exit code is %d, want 0\n%s", code, s.stderr.String())
		}
		j.wantRerunCarriesOn(t, r.connect(t, direct, j.source, j.dest))
	})
}

func TestSignalledClientLeavesWholeFiles(t *testing.T) {
	t.Parallel()
	for signal, code := range map[os.Signal]int{syscall.SIGINT: 130, syscall.SIGTERM: 143} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			eachRemoteRoute(t, func(t *testing.T, r route) {
				j := startHaltedJob(t, r)
				must(t, j.client.cmd.Process.Signal(signal))
				j.client.wait().want(code, "again")
				j.link.server.awaitFailedRequest()
				j.wantRerunCarriesOn(t, j.link)
			})
		})
	}
}
