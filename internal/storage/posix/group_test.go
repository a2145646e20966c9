package posix

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

// The name comes from a record, which may be damaged.
func TestAFinisherTakesNoFileButAGroups(t *testing.T) {
	dir := t.TempDir()
	check.Must(t, os.WriteFile(filepath.Join(dir, "other"), []byte("mine"), 0o644))
	group, err := beginDest(t, dir).Join(t.Context(), "job", 0, storage.Finisher)
	check.Must(t, err)
	defer group.Close()
	if group.Take(t.Context(), &job.Entry{Path: "file", Size: 4}, "other") != nil {
		t.Error("a user's file was taken")
	}
	_, err = os.Stat(filepath.Join(dir, "other"))
	check.Must(t, err)
}
