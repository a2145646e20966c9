package posix

import (
	"os"
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/storage"
)

func TestZerosAreWrittenOnlyOverStaleData(t *testing.T) {
	dir, e := t.TempDir(), &job.Entry{Path: "file", Size: 4 * minResumable, Sparse: true}
	stageWritten(t, beginDest(t, dir), e).KeepForResume()
	rerun := beginDest(t, dir)
	rerun.Optional().Resumer.FindLeftovers(t.Context(), ".")
	staged, _ := rerun.Optional().Resumer.Resume(t.Context(), e)
	defer staged.Discard()
	f, got := staged.(*stagedFile), make([]byte, e.Size)
	check.Must(t, f.writing(cachedIO, func() error { return f.writeZeros(ranges.Range{End: e.Size}) }))
	check.Must(t, readFull(f.fd, got, 0))
	if !storage.IsZero(got) || f.written.Load() != minResumable {
		t.Errorf("it wrote %d bytes, and all being zero is %v", f.written.Load(), storage.IsZero(got))
	}
}

func TestARerunIsNotAskedToCheckHoles(t *testing.T) {
	e := &job.Entry{Path: "file", Size: 1 << 40, Sparse: true}
	staged := stageWritten(t, beginDest(t, t.TempDir()), e)
	defer staged.Discard()
	check.Must(t, staged.Zero(ranges.Range{Start: minResumable, End: e.Size - 1}))
	check.Must(t, staged.Checkpoint())
	f := staged.(*stagedFile)
	if got := journalBeside(f, f.name); !slices.Equal(got, ranges.Whole(minResumable)) {
		t.Errorf("the journal has %v", got)
	}
}

func TestAPrefixIsComparedWhereEitherFileHasData(t *testing.T) {
	const size = 1 << 40
	withDataAt := func(offsets ...int64) int {
		file, err := os.CreateTemp(t.TempDir(), "")
		check.Must(t, err)
		t.Cleanup(func() { check.Must(t, file.Close()) })
		check.Must(t, file.Truncate(size))
		for _, offset := range offsets {
			_, err := file.WriteAt([]byte{1}, offset)
			check.Must(t, err)
		}
		return int(file.Fd())
	}
	prefix := withDataAt(1 << 30)
	if !fileSystemOf(prefix).reportsHoles {
		t.Skip("the temporary directory's file system is not trusted to report holes")
	}
	if !beginsWith(withDataAt(1<<30, size), prefix, size) {
		t.Error("a file that has only grown does not begin with its old version")
	}
	if beginsWith(withDataAt(1<<30, 1<<35), prefix, size) || beginsWith(withDataAt(size), prefix, size) {
		t.Error("data in one file's hole was missed")
	}
}
