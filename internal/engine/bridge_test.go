package engine

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/store"
)

// brittleDest stages files whose checkpoints fail.
type brittleDest struct{ *store.Dest }

func (d brittleDest) Stage(e *job.Entry) (store.Staged, error) {
	staged, err := d.Dest.Stage(e)
	return brittleFile{staged, make(chan struct{})}, err
}

type brittleFile struct {
	store.Staged
	discarded chan struct{}
}

func (brittleFile) Checkpoint() error { return errStorage }

func (f brittleFile) Discard() {
	f.Staged.Discard()
	close(f.discarded)
}

// lateCarrier finishes a brittleFile once the receiver has given it up.
type lateCarrier struct{ Carrier }

func (lateCarrier) Parallelism() int { return 1 }

func (lateCarrier) Carry(ctx context.Context, l *Load) error {
	l.Moved(ctx, int(l.Item.Size))
	if f, ok := l.Staged.(brittleFile); ok {
		<-f.discarded
	}
	return nil
}

func TestAFileThatFailsWhileItIsCarriedFailsOnce(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(from, "field"), []byte("values"), 0o644))

	summary, err := mirror{from: from, to: to, bridge: NewBridge(lateCarrier{}), dest: func(d *store.Dest) Destination { return brittleDest{d} }}.run(t)
	check.Must(t, err)
	left, err := os.ReadDir(to)
	check.Must(t, err)
	if summary.Failed != 1 || summary.Files != 0 || len(left) != 0 {
		t.Errorf("%+v, and the destination holds %v", summary, left)
	}
}
