package integration

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/lab/faultfs"
)

// storageRival is a job that is held in the middle of writing its version of the victim.
type storageRival struct {
	data []byte
	gate *storageGate
	job  *process
}

// startRivals starts the second job while the first has a staged file, which it
// must neither share nor take for abandoned.
func (s *storageRig) startRivals() (first, second *storageRival) {
	rivals := map[byte]*storageRival{'a': {}, 'b': {}}
	var starting atomic.Pointer[storageGate]
	var gates sync.Map
	s.mountDest(faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpWrite {
			if gate, begun := gates.LoadOrStore(path, starting.Load()); begun {
				gate.(*storageGate).hold()
			}
		}
		return 0
	}})
	s.connect(direct)
	for _, name := range []byte("ab") {
		r := rivals[name]
		// Their sizes and times are the same, and staging names are made from those.
		r.data, r.gate = randomBytes(name, storageSize), newStorageGate(s.t)
		s.put(s.source, string(name)+"/victim", r.data)
		starting.Store(r.gate)
		r.job = start(s.t, s.launch("cp", s.from+string(name)+"/victim", s.to+storageVictim, "--json"))
		r.gate.await(r.job)
	}
	if staged := s.staged(); len(staged) != 2 {
		s.t.Fatalf("want a staged file for each job, got %q", staged)
	}
	s.wantFile(storageVictim, storageOld())
	return rivals['a'], rivals['b']
}

func TestStorageTwoJobsAtOnceLeaveOneVersionWhole(t *testing.T) {
	eachStorageRig(t, func(t *testing.T, s *storageRig) {
		first, second := s.startRivals()
		first.gate.open()
		second.gate.open()
		first.job.wait().want(0)
		second.job.wait().want(0)
		got, err := os.ReadFile(filepath.Join(s.dest, storageVictim))
		if !bytes.Equal(got, first.data) && !bytes.Equal(got, second.data) {
			t.Errorf("the file holds %d bytes that are neither job's (%v)", len(got), err)
		}
		s.wantNothingStaged()
	})
}

func TestStorageJobThatIsOvertakenStillWinsWhole(t *testing.T) {
	eachStorageRig(t, func(_ *testing.T, s *storageRig) {
		first, second := s.startRivals()
		for _, r := range []*storageRival{second, first} {
			r.gate.open()
			r.job.wait().want(0)
			s.wantFile(storageVictim, r.data)
		}
		s.wantNothingStaged()
	})
}

func TestStorageKilledReceiverLeavesOldFilesWhole(t *testing.T) {
	// The receiver dies at the victim's nth request of a kind.
	for op, nth := range map[faultfs.Op]int32{faultfs.OpWrite: 2, faultfs.OpFsync: 1} {
		t.Run(string(op), func(t *testing.T) {
			eachStorageRig(t, func(t *testing.T, s *storageRig) {
				s.put(s.dest, "other/second", storageOld())
				s.put(s.dest, "extra", nil)
				before := snapshot(t, s.dest, false)
				gate := newStorageGate(t)
				var requests atomic.Int32
				s.mountDest(faultfs.Faults{Before: func(asked faultfs.Op, path string) syscall.Errno {
					if asked == op && storageAimed(path) && requests.Add(1) >= nth {
						gate.hold()
					}
					return 0
				}})
				s.connect(direct)
				job := s.startSync("--delete", "--retry-for=0")
				gate.await(job)
				receiver := job
				if s.route == push {
					receiver = s.server.process
				}
				receiver.killAtOnce()
				gate.open() // a process cannot end while its storage owes it an answer
				<-receiver.exited
				if s.route == push {
					job.wait().want(4, "again")
					s.connect(direct)
				}

				s.wantFile(storageVictim, storageOld())
				if len(s.staged()) == 0 {
					t.Fatal("the job left nothing for a rerun to remove")
				}
				after := snapshot(t, s.dest, false)
				maps.DeleteFunc(after, func(name, _ string) bool { return storageIsStaged(name) })
				s.wantOldOrNew(before, after)

				s.sync("--delete").want(0)
				s.wantNothingStaged()
				wantMirror(t, s.source, s.dest)
			})
		})
	}
}
