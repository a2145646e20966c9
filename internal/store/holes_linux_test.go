package store

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
)

// asOnMacOS turns off what only Linux has.
func asOnMacOS(t *testing.T, has *bool) {
	*has = false
	t.Cleanup(func() { *has = true })
}

func TestWhereSeekingIsNotTrustedAllIsData(t *testing.T) {
	asOnMacOS(t, &seeksHoles)
	f, err := os.Create(filepath.Join(t.TempDir(), "hole"))
	check.Must(t, err)
	defer f.Close()
	check.Must(t, f.Truncate(8*sentGap))
	part := ranges.Range{Start: sentGap, End: 7 * sentGap}
	if data := dataIn(int(f.Fd()), part, sentGap); !slices.Equal(data, ranges.Set{part}) {
		t.Errorf("the data is %v", data)
	}
	if data := dataIn(int(f.Fd()), ranges.Range{}, sentGap); len(data) > 0 {
		t.Errorf("an empty range has the data %v", data)
	}
}

func TestZerosAreWrittenOnlyOverStaleData(t *testing.T) {
	asOnMacOS(t, &seeksHoles)
	dir, e := t.TempDir(), &job.Entry{Path: "file", Size: 4 * resumable, Sparse: true}
	stageWritten(t, beginDest(t, dir), e).Leave()
	rerun := beginDest(t, dir)
	rerun.Sweep(".")
	staged, _ := rerun.Resume(e)
	defer staged.Discard()
	f, got := staged.(*stagedFile), make([]byte, e.Size)
	check.Must(t, f.writing(func() error { return f.writeZeros(ranges.Range{End: e.Size}) }))
	check.Must(t, readFull(f.fd, got, 0))
	if !IsZero(got) || f.written.Load() != resumable {
		t.Errorf("it wrote %d bytes, and all being zero is %v", f.written.Load(), IsZero(got))
	}
}
