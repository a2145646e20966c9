package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// restartAt starts a job through a relay, and replaces its server by another when the job reaches a gate.
func (s *storageRig) restartAt(gate *storageGate, args func(*link) []string) *result {
	s.connect(direct)
	first := s.server
	var address atomic.Pointer[string]
	address.Store(&first.address)
	l := s.relayedTo(s.t, func() string { return *address.Load() }, func(*flow, []byte) bool { return true })
	job := start(s.t, l.launch(append(args(l), "--json", "--retry-for=1m")...))
	gate.await(job)
	first.killAtOnce()
	gate.open()
	<-first.exited
	address.Store(&serve(s.t, direct, first.dir, "--token-file", first.tokenFile).address)
	got := job.wait()
	wantNoticeOf(got, "waiting to reconnect")
	told := make(map[string]bool)
	for event := range strings.Lines(job.stdout.String()) {
		if told[event] && strings.Contains(event, `"path"`) && !strings.Contains(event, `"path":""`) {
			s.t.Errorf("told twice: %s", event)
		}
		told[event] = true
	}
	return got
}

const retriedFiles = 8

func newRetryRig(t *testing.T, r route) (*storageRig, *storageGate) {
	s := newStorageRig(t, r)
	for i := range retriedFiles - 1 {
		s.put(s.source, fmt.Sprint("file", i), storageOld())
	}
	s.put(s.source, storageVictim, storageOld())
	return s, newStorageGate(t)
}

// holdingAt holds the requests of one kind that concern the victim.
func holdingAt(gate *storageGate, held faultfs.Op) faultfs.Faults {
	return faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == held && path == storageVictim {
			gate.hold()
		}
		return 0
	}}
}

// holdRemoval holds the step that takes the victim's name away at the source.
func holdRemoval(s *storageRig, gate *storageGate) {
	s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpRename && storageAimed(path) {
			gate.hold()
		}
		return 0
	}})
}

func TestADrainOutlivesAServerThatHasRemovedSomeOperands(t *testing.T) {
	t.Parallel()
	s, gate := newRetryRig(t, pull)
	holdRemoval(s, gate)
	names := []string{"file0", "file1", storageVictim, "file2"}
	s.restartAt(gate, func(l *link) []string {
		args := []string{"cp", "--remove-source-files"}
		for _, name := range names {
			args = append(args, l.from+name)
		}
		return append(args, l.to)
	}).want(0)
	for _, name := range names {
		s.wantFile(filepath.Base(name), storageOld())
		if _, err := os.Lstat(filepath.Join(s.source, name)); err == nil {
			t.Errorf("%s is still at the source", name)
		}
	}
}

func TestADrainOutlivesItsServerInEachPhase(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		route route
		mount func(*storageRig, *storageGate)
	}{
		"confirming a push": {push, func(s *storageRig, gate *storageGate) { s.mountDest(holdingAt(gate, faultfs.OpRead)) }},
		"confirming a pull": {pull, func(s *storageRig, gate *storageGate) {
			s.mountSource(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
				if _, err := os.Stat(s.dest + "/" + storageVictim); err == nil && op == faultfs.OpRead && path == storageVictim {
					gate.hold()
				}
				return 0
			}})
		}},
		"removing": {pull, holdRemoval},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, gate := newRetryRig(t, c.route)
			want := snapshot(t, s.source, false)
			c.mount(s, gate)
			got := s.restartAt(gate, func(l *link) []string { return []string{"sync", l.from, l.to, "--remove-source-files", "-v"} })
			got.want(0)
			if got.Files != retriedFiles {
				t.Errorf("%d files count as copied", got.Files)
			}
			wantSnapshot(t, snapshot(t, s.dest, false), want)
			top, _ := os.ReadDir(s.source)
			below, _ := os.ReadDir(s.source + "/" + storageVictimDir)
			if len(top) != 1 || len(below) != 0 {
				t.Errorf("the source still holds %v and %v", top, below)
			}
		})
	}
}

func TestAJobThatOnlyComparesOutlivesItsServer(t *testing.T) {
	t.Parallel()
	for _, command := range [][]string{{"verify"}, {"sync", "--dry-run", "--checksum"}} {
		t.Run(command[0], func(t *testing.T) {
			t.Parallel()
			s, gate := newRetryRig(t, push)
			s.put(s.dest, storageVictim, storageOld())
			s.mountDest(holdingAt(gate, faultfs.OpRead))
			got := s.restartAt(gate, func(l *link) []string { return append(command, l.from, l.to) })
			if differing := max(got.Differing, got.Files); differing != retriedFiles-1 {
				t.Errorf("the summary is %+v", got.line)
			}
		})
	}
}
