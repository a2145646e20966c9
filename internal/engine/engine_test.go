package engine_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/transport"
	"haul/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// faultyLane lets a test do anything to a lane's first block instead of sending it.
type faultyLane struct {
	transport.Lane
	fault  func(transport.Lane, *pipeline.Slot) error
	struck bool
}

func (l *faultyLane) Send(slot *pipeline.Slot) error {
	if l.struck {
		return l.Lane.Send(slot)
	}
	l.struck = true
	return l.fault(l.Lane, slot)
}

func TestNoFaultOfOneLaneCostsAByte(t *testing.T) {
	from, rng := t.TempDir(), rand.New(rand.NewPCG(1, 0))
	files := make(map[string][]byte)
	var total int64
	for i := range 60 {
		data := make([]byte, 1+rng.IntN(1<<(8+i%14)))
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
		files[fmt.Sprint(i)], total = data, total+int64(len(data))
		check.Must(t, os.WriteFile(filepath.Join(from, fmt.Sprint(i)), data, 0o644))
	}
	for name, fault := range map[string]func(transport.Lane, *pipeline.Slot) error{
		"it dies":             func(l transport.Lane, s *pipeline.Slot) error { l.Close(); return l.Send(s) },
		"it swallows a block": func(_ transport.Lane, s *pipeline.Slot) error { s.Release(); return nil },
		"it flips a bit":      func(l transport.Lane, s *pipeline.Slot) error { s.Body()[0] ^= 1; return l.Send(s) },
		"it cuts a block":     func(l transport.Lane, s *pipeline.Slot) error { s.Len--; return l.Send(s) },
	} {
		t.Run(name, func(t *testing.T) {
			to, lane := t.TempDir(), &faultyLane{fault: fault}
			summary, err := mirror{from: from, to: to, lane: lane}.run(t)
			check.Must(t, err)
			if !lane.struck || summary.Files != 60 || summary.BytesSent != total {
				t.Errorf("struck %v, %+v", lane.struck, summary)
			}
			for name, want := range files {
				if got, err := os.ReadFile(filepath.Join(to, name)); !bytes.Equal(got, want) {
					t.Errorf("%s differs: %v", name, err)
				}
			}
		})
	}
}

// mirror is a sync between two directories. Its other fields are faults, and may be nil.
type mirror struct {
	from, to string
	dest     func(*posix.Dest) storage.WriteFS
	lane     *faultyLane
}

// run returns the sender's summary.
func (m mirror) run(t *testing.T) (job.Summary, error) {
	spec := &job.Spec{ID: 1, Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: m.from, Name: "."}}, Dest: m.to}
	spec.NoFsync = m.dest == nil
	source, err := posix.Local().OpenSource(t.Context(), spec, nil)
	check.Must(t, err)
	defer source.Close()
	dest := posix.Local().NewDest(spec, false)
	defer dest.Close()
	j := enginetest.Job{Spec: spec, Source: source, Dest: engine.Destination{FS: dest, Publisher: engine.NewPlain}}
	if m.dest != nil {
		j.Dest.FS = m.dest(dest)
	}
	if m.lane != nil {
		j.FirstLane = func(lane transport.Lane) transport.Lane {
			m.lane.Lane = lane
			return m.lane
		}
	}
	return j.Run(t)
}
