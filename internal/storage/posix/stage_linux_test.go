package posix

import (
	"bytes"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// failingOnce mounts a directory in which the first request of a kind for a staged file fails.
func failingOnce(t *testing.T, failing faultfs.Op) string {
	var struck atomic.Bool
	return faultfs.Mount(t, t.TempDir(), faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == failing && filepath.Ext(path) == staging.DataSuffix && !struck.Swap(true) {
			return syscall.EIO
		}
		return 0
	}})
}

func stageWritten(t *testing.T, d *Dest, e *job.Entry) storage.Writer {
	staged, err := d.Create(t.Context(), e)
	check.Must(t, err)
	_, err = staged.WriteAt(bytes.Repeat([]byte{1}, minResumable), 0)
	check.Must(t, err)
	return staged
}

func TestAFileWhoseCheckpointFailedCannotBeSealed(t *testing.T) {
	staged := stageWritten(t, beginDest(t, failingOnce(t, faultfs.OpFsync)), &job.Entry{Path: "file", Size: minJournalled})
	defer staged.Discard()
	if staged.Checkpoint() == nil || staged.Seal() == nil {
		t.Error("a failed flush was forgotten")
	}
}

func TestWhatAProcessCouldNotLetGoOfIsResumed(t *testing.T) {
	dir, e := failingOnce(t, faultfs.OpRename), &job.Entry{Path: "file", Size: 2 * minResumable}
	stageWritten(t, beginDest(t, dir), e).KeepForResume()
	rerun := beginDest(t, dir)
	rerun.Optional().Resumer.FindLeftovers(t.Context(), ".")
	staged, kept := rerun.Optional().Resumer.Resume(t.Context(), e)
	if staged == nil || kept.Len() != minResumable {
		t.Fatalf("%v was kept", kept)
	}
	staged.Discard()
}

func TestReadingADirectorySparesALeftoverThatMayBeAdopted(t *testing.T) {
	dir, e := t.TempDir(), &job.Entry{Path: "file", Size: minJournalled}
	stageWritten(t, beginDest(t, dir), e).KeepForResume()
	rerun := beginDest(t, dir)
	rerun.Optional().Resumer.FindLeftovers(t.Context(), ".")
	_ = rerun.List(t.Context(), ".", func(string) error { return nil })
	staged, _ := rerun.Optional().Resumer.Resume(t.Context(), e)
	if staged == nil || staged.(storage.Resumed).Synced(t.Context()).Len() != minResumable {
		t.Fatal("the staged file or its journal was removed")
	}
	staged.Discard()
}

func TestAChunkOfAnOldVersionIsCopiedAsItWasRead(t *testing.T) {
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, "file"), []byte("since changed"), 0o644))
	d, read := beginDest(t, dir), []byte("as it was, ok")
	have, err := d.Stat(t.Context(), "file")
	check.Must(t, err)
	old, err := d.Open(t.Context(), have)
	check.Must(t, err)
	defer old.Close()
	staged, err := d.Create(t.Context(), &have.Entry)
	check.Must(t, err)
	check.Must(t, staged.CopyFrom(old, read, 0))
	check.Must(t, staged.Seal())
	check.Must(t, storage.Publish(t.Context(), d, []storage.Writer{staged})[0])
	if got, err := os.ReadFile(filepath.Join(dir, "file")); !bytes.Equal(got, read) {
		t.Errorf("got %q: %v", got, err)
	}
}
