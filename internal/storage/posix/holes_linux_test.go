package posix

import (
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
