package engine

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/session"
	"haul/internal/store"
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

// mirror is a sync between two directories, over two lanes. Its other fields are faults, and may be nil.
type mirror struct {
	from, to string
	lane     *faultyLane
	dest     func(*store.Dest) Destination
	bridge   *Bridge
	source   func(*store.Source) Source
	// options adjusts the job.
	options func(*job.Spec)
	// rtt is what both ends take the round trip to be.
	rtt time.Duration
}

// run returns the sender's summary.
func (m mirror) run(t *testing.T) (job.Summary, error) {
	spec := &job.Spec{ID: 1, Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: m.from, Name: "."}}, Dest: m.to}
	spec.NoFsync = m.dest == nil
	if m.options != nil {
		m.options(spec)
	}
	files, err := store.Local().OpenSource(spec, nil)
	check.Must(t, err)
	defer files.Close()
	var source Source = files
	if m.source != nil {
		source = m.source(files)
	}
	local := store.Local().NewDest(spec, false)
	defer local.Close()
	var dest Destination = local
	if m.dest != nil {
		dest = m.dest(local)
	}
	pool, err := pipeline.NewPool(32 << 20)
	check.Must(t, err)
	defer pool.Close()

	left, right := net.Pipe()
	sending, receiving := session.New(left, m.rtt), session.New(right, m.rtt)
	for id := range uint32(2) {
		near, far := transport.Pipe()
		if id == 0 && m.lane != nil {
			m.lane.Lane, near = near, m.lane
		}
		sending.Attach("tcp", "", id+1, near)
		receiving.Attach("tcp", "", id+1, far)
	}
	var summary job.Summary
	var ends errgroup.Group
	ends.Go(func() error {
		return sending.Run(t.Context(), func(ctx context.Context) error {
			summary = Send(ctx, Job{Spec: spec, Session: sending, Pool: pool, Bridge: m.bridge}, source)
			return nil
		})
	})
	ends.Go(func() error {
		return receiving.Run(t.Context(), func(ctx context.Context) error {
			Receive(ctx, Job{Spec: spec, Session: receiving, Pool: pool, Bridge: m.bridge}, dest, nil)
			return nil
		})
	})
	err = ends.Wait()
	return summary, err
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
