package posix

import (
	"errors"
	"os"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

var appending = storage.UploadSpec{Kind: storage.UploadAppend, Stream: true}

// Two mounts of one directory stand for two hosts that do not see each other's locks.
func TestAppendsTakeTurnsWithoutSharedLocks(t *testing.T) {
	backing := t.TempDir()
	here, there := faultfs.Mount(t, backing, faultfs.Faults{}), faultfs.Mount(t, backing, faultfs.Faults{})
	export, err := OpenExport(there)
	check.Must(t, err)
	t.Cleanup(export.Close)

	first := beginUpload(t, here, appending)
	second, err := export.Upload(t.Context(), "file", appending)
	if !errors.Is(err, storage.ErrBusy) {
		t.Errorf("a second append gets %v", err)
	}
	if err == nil {
		second.Close(nil)
	}
	neighbour, err := export.Upload(t.Context(), "neighbour", appending)
	check.Must(t, err)
	neighbour.Close(nil)
	finishUpload(t, first, []byte("one"))

	dead := beginUpload(t, here, appending)
	staging.Release(dead.(*upload).claim)
	finishUpload(t, beginUpload(t, there, appending), []byte("onetwo"))
	if _, err := dead.Checkpoint(); !errors.Is(err, errClaimLost) {
		t.Errorf("an append that has lost its turn gets %v", err)
	}
	dead.Close(nil)
	wantContents(t, backing+"/file", []byte("onetwo"))
	if names, err := os.ReadDir(backing); len(names) != 2 {
		t.Errorf("the directory holds %v: %v", names, err)
	}
}

func TestAnAppendKeepsWhatAProgramAppendsMeanwhile(t *testing.T) {
	dir := t.TempDir()
	u := beginUpload(t, dir, appending)
	check.Must(t, os.WriteFile(dir+"/file", []byte("local "), 0o644))
	finishUpload(t, u, []byte("remote"))
	wantContents(t, dir+"/file", []byte("local remote"))
}

func TestAnUploadLeavesTheOtherNamesOfAFileAlone(t *testing.T) {
	dir, old := t.TempDir(), []byte("old")
	check.Must(t, os.WriteFile(dir+"/file", old, 0o644))
	check.Must(t, os.Link(dir+"/file", dir+"/snapshot"))
	export, err := OpenExport(dir)
	check.Must(t, err)
	t.Cleanup(export.Close)
	for _, kind := range []storage.UploadKind{storage.UploadAppend, storage.UploadPatch, storage.UploadRestart} {
		u, err := export.Upload(t.Context(), "file", storage.UploadSpec{Kind: kind, Have: ranges.Whole(1), Stream: true})
		if !errors.Is(err, storage.ErrCannotResume) {
			t.Errorf("an upload of kind %d gets %v", kind, err)
		}
		if err == nil {
			u.Close(nil)
		}
	}
	finishUpload(t, beginUpload(t, dir, storage.UploadSpec{Stream: true}), []byte("new"))
	finishUpload(t, beginUpload(t, dir, appending), []byte("newer"))
	wantContents(t, dir+"/file", []byte("newer"))
	wantContents(t, dir+"/snapshot", old)
}
