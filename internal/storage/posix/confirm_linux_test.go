package posix

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestACopyIsNotConfirmedWhileAnotherJobIsAboutToReplaceIt(t *testing.T) {
	dir := t.TempDir()
	confirm := func(name string) error {
		d := beginDest(t, dir)
		have, err := d.Stat(t.Context(), name)
		check.Must(t, err)
		return d.Optional().Confirmer.Confirm(t.Context(), &job.Entry{Path: name, SourceVersion: new(job.SourceVersion)}, have)
	}
	// The other job has looked at the name before the copy came, and has yet to rename its file.
	staged := stageWritten(t, beginDest(t, dir), &job.Entry{Path: "file", Size: 2 * minResumable})
	for _, name := range []string{"file", "neighbour"} {
		check.Must(t, os.WriteFile(filepath.Join(dir, name), []byte("the only copy"), 0o644))
	}
	if err := confirm("file"); !errors.Is(err, errBeingReplaced) {
		t.Errorf("beside a live job's file, got %v", err)
	}
	check.Must(t, confirm("neighbour"))
	staged.KeepForResume()
	check.Must(t, confirm("file"))
}
