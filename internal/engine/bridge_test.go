package engine_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// brittleDest stages files whose checkpoints fail.
type brittleDest struct{ *posix.Dest }

func (d brittleDest) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	staged, err := d.Dest.Create(ctx, e)
	return brittleFile{staged, make(chan struct{})}, err
}

type brittleFile struct {
	storage.Writer
	discarded chan struct{}
}

func (brittleFile) Checkpoint() error { return errors.New("the disk has failed") }

func (f brittleFile) Discard() {
	f.Writer.Discard()
	close(f.discarded)
}

// lateCarrier finishes a brittleFile once the receiver has given it up.
type lateCarrier struct{ engine.Carrier }

func (lateCarrier) Parallelism() int { return 1 }

func (lateCarrier) Carry(ctx context.Context, l *engine.Load) error {
	l.Moved(ctx, int(l.Item.Size))
	if f, ok := l.Staged.(brittleFile); ok {
		<-f.discarded
	}
	return nil
}

func TestAFileThatFailsWhileItIsCarriedFailsOnce(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(from, "field"), []byte("values"), 0o644))

	summary, err := mirror{from: from, to: to, bridge: engine.NewBridge(lateCarrier{}), dest: func(d *posix.Dest) storage.WriteFS { return brittleDest{d} }}.run(t)
	check.Must(t, err)
	left, err := os.ReadDir(to)
	check.Must(t, err)
	if summary.Failed != 1 || summary.Files != 0 || len(left) != 0 {
		t.Errorf("%+v, and the destination holds %v", summary, left)
	}
}
