package posix

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// exportWithFile exports a directory, in which it writes the old version of "f".
func exportWithFile(t *testing.T, dir string) (*Export, *storage.Info) {
	check.Must(t, os.WriteFile(filepath.Join(dir, "f"), []byte("old"), 0o644))
	export, err := OpenExport(dir)
	check.Must(t, err)
	t.Cleanup(func() { export.Close() })
	old, err := lookAt(export.fd, "f")
	check.Must(t, err)
	return export, old
}

func cutReplacement(t *testing.T, export *Export) {
	upload, err := export.Upload(t.Context(), "f", storage.UploadSpec{Kind: storage.UploadReplace, Stream: true})
	check.Must(t, err)
	check.Must(t, upload.WriteBatch([][]byte{[]byte("newer")}, 0))
	upload.Close(nil)
}

func TestAStreamThatCannotBeNotedDoesNotBeginToReplace(t *testing.T) {
	for _, failing := range []faultfs.Op{faultfs.OpCreate, faultfs.OpRename} {
		var full atomic.Bool
		dir := faultfs.Mount(t, t.TempDir(), faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
			if full.Load() && op == failing && filepath.Ext(path) == staging.JournalSuffix {
				return syscall.EDQUOT
			}
			return 0
		}})
		export, old := exportWithFile(t, dir)
		cutReplacement(t, export)
		before, _ := filepath.Glob(dir + "/*")
		full.Store(true)
		upload, err := export.Upload(t.Context(), "f", storage.UploadSpec{Kind: storage.UploadReplace, Stream: true})
		if err == nil {
			upload.Close(nil)
		}
		if after, _ := filepath.Glob(dir + "/*"); err == nil || !slices.Equal(before, after) || !export.BeingReplaced(t.Context(), "f", old) {
			t.Errorf("%s: got %v, and the directory went from %v to %v", failing, err, before, after)
		}
	}
}

func TestANoteThatCannotBeReadStillGuardsItsFile(t *testing.T) {
	export, old := exportWithFile(t, faultfs.Mount(t, t.TempDir(), faultfs.Faults{Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpOpen && filepath.Ext(path) == staging.JournalSuffix {
			return syscall.EIO
		}
		return 0
	}}))
	cutReplacement(t, export)
	if !export.BeingReplaced(t.Context(), "f", old) {
		t.Error("a client may resume on the old version")
	}
}

func TestARefusedRestartStillGuardsItsFile(t *testing.T) {
	dir := t.TempDir()
	export, old := exportWithFile(t, dir)
	cutReplacement(t, export)
	staged, _ := filepath.Glob(filepath.Join(dir, staging.Prefix+"*"+staging.DataSuffix))
	if len(staged) != 1 {
		t.Fatalf("staged: %v", staged)
	}
	check.Must(t, os.Truncate(staged[0], 1))

	_, err := export.Upload(t.Context(), "f", storage.UploadSpec{Kind: storage.UploadRestart, Stream: true, Have: ranges.Whole(5)})
	if guarded := export.BeingReplaced(t.Context(), "f", old); !errors.Is(err, storage.ErrCannotResume) || !guarded {
		t.Errorf("got %v, and guarded is %v", err, guarded)
	}
}

func TestCleaningKeepsANoteWhileItGuardsItsFile(t *testing.T) {
	dir := t.TempDir()
	export, old := exportWithFile(t, dir)
	clean := func() (left []string) {
		source, err := export.newSource(&job.Spec{Mode: job.List, Clean: true, Recursive: true, Operands: []job.Operand{{Path: "."}}}, nil)
		check.Must(t, err)
		defer source.Close()
		check.Must(t, source.Scan(t.Context(), func(*storage.Info) error { return nil }))
		left, err = filepath.Glob(filepath.Join(dir, staging.Prefix+"*"))
		check.Must(t, err)
		return left
	}
	cutReplacement(t, export)
	if left := clean(); len(left) != 1 || !export.BeingReplaced(t.Context(), "f", old) {
		t.Errorf("want the note alone, and %q are left", left)
	}
	check.Must(t, os.Remove(filepath.Join(dir, "f")))
	if left := clean(); len(left) > 0 {
		t.Errorf("without the file, %q are left", left)
	}
}

func TestEachAccountHasItsOwnNote(t *testing.T) {
	lab.NeedRoot(t)
	dir := t.TempDir()
	check.Must(t, os.Chmod(filepath.Dir(dir), 0o755))
	check.Must(t, os.Chmod(dir, 0o777))
	export, old := exportWithFile(t, dir)
	cutReplacement(t, export)

	check.Must(t, syscall.Seteuid(lab.Nobody))
	defer func() { check.Must(t, syscall.Seteuid(0)) }()
	if export.BeingReplaced(t.Context(), "f", old) {
		t.Error("another account's upload hides the file's size")
	}
	cutReplacement(t, export)
	if !export.BeingReplaced(t.Context(), "f", old) {
		t.Error("the second account may resume on the old version")
	}
}

// A note is stored under its Go field names, which released servers read and write too.
func TestANoteHasTheKeysOfTheRelease(t *testing.T) {
	stored := new(uploadNote).encode()
	var fields map[string]cbor.RawMessage
	check.Must(t, cbor.Unmarshal(stored[:len(stored)-8], &fields))
	want := []string{"Client", "Flushed", "Replaces", "Size", "Staged", "Stream"}
	if got := slices.Sorted(maps.Keys(fields)); !slices.Equal(got, want) {
		t.Errorf("the keys are %q", got)
	}
}
