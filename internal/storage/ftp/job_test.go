package ftp_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/ftp"
	"haul/internal/storage/posix"
	"haul/internal/storage/storagetest"
	"haul/internal/transport"
	"haul/pipeline"
)

// newJob returns a sync between a local directory and a server, and the directories in which its source and its destination lie.
func newJob(t *testing.T, upload bool) (_ enginetest.Job, from, to string) {
	served, login := serve(t)
	return jobWith(t, served, login, upload)
}

// jobWith is newJob for a server that runs already.
func jobWith(t *testing.T, served string, login ftp.Options, upload bool) (_ enginetest.Job, from, to string) {
	client, err := ftp.Dial(t.Context(), login)
	check.Must(t, err)
	t.Cleanup(client.Close)
	local := t.TempDir()
	spec := &job.Spec{ID: 1, Mode: job.Sync, Recursive: true, NoFsync: true, Operands: []job.Operand{{Path: "/", Name: "."}}, Dest: local}
	var source, dest storage.Backend = client, posix.Local()
	from, to = served, local
	if upload {
		source, dest, from, to = dest, source, to, from
		spec.Operands[0].Path, spec.Dest = local, "/"
	}
	j := enginetest.Job{Spec: spec, Dest: engine.Destination{Publisher: engine.NewPlain}}
	j.Source, err = source.OpenSource(t.Context(), spec, nil)
	check.Must(t, err)
	t.Cleanup(j.Source.Close)
	j.Dest.FS, err = dest.OpenDest(t.Context(), spec, false)
	check.Must(t, err)
	t.Cleanup(j.Dest.FS.Close)
	return j, from, to
}

// dyingLane loses its first block, and ends.
type dyingLane struct {
	transport.Lane
	died atomic.Bool
}

func (l *dyingLane) Send(slot *pipeline.Slot) error {
	slot.Release()
	l.died.Store(true)
	return errors.Join(io.ErrClosedPipe, l.Close())
}

// The lost block comes again behind later ones, and a download has to read it a second time.
func TestAJobOutlivesALaneThatLosesABlock(t *testing.T) {
	for name, upload := range map[string]bool{"upload": true, "download": false} {
		t.Run(name, func(t *testing.T) {
			j, from, to := newJob(t, upload)
			data := storagetest.Random(1, 20<<20+1)
			check.Must(t, os.WriteFile(filepath.Join(from, "field"), data, 0o644))
			var lane dyingLane
			j.RTT = 10 * time.Millisecond
			j.FirstLane = func(sound transport.Lane) transport.Lane {
				lane.Lane = sound
				return &lane
			}
			summary, err := j.Run(t)
			check.Must(t, err)
			got, err := os.ReadFile(filepath.Join(to, "field"))
			if err != nil || !bytes.Equal(got, data) || !summary.Verified || !lane.died.Load() {
				t.Errorf("%d bytes have arrived, the lane has died: %v, the summary is %+v: %v", len(got), lane.died.Load(), summary, err)
			}
		})
	}
}

// brittleDest stages files whose checkpoints fail.
type brittleDest struct{ storage.WriteFS }

func (d brittleDest) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	w, err := d.WriteFS.Create(ctx, e)
	return brittleFile{w}, err
}

type brittleFile struct{ storage.Writer }

func (brittleFile) Checkpoint() error { return errors.New("the disk has failed") }

func TestAFileThatFailsDuringItsDownloadFailsOnce(t *testing.T) {
	j, from, to := newJob(t, false)
	check.Must(t, os.WriteFile(filepath.Join(from, "field"), storagetest.Random(1, 8<<20), 0o644))
	j.Dest.FS, j.Spec.BytesPerSecond = brittleDest{j.Dest.FS}, 100_000
	summary, err := j.Run(t)
	check.Must(t, err)
	left, err := filepath.Glob(filepath.Join(to, "*.part"))
	if summary.Failed != 1 || summary.Files != 0 || len(left) != 0 || err != nil {
		t.Errorf("%+v, and the destination holds %v: %v", summary, left, err)
	}
}
