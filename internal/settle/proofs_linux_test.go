package settle

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage/posix"
)

func TestAFileWhoseWriterLeavesNoTraceIsNotProvenByItsVersion(t *testing.T) {
	dir, err := os.MkdirTemp("/dev/shm", "haul-test") //nolint:usetesting // It must be on tmpfs.
	if err != nil {
		t.Skip("there is no tmpfs:", err)
	}
	t.Cleanup(func() { check.Must(t, os.RemoveAll(dir)) })
	writer, err := os.Create(filepath.Join(dir, "file"))
	check.Must(t, err)
	spec := &job.Spec{Confirm: true, Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}}
	source, err := posix.Local().OpenSource(t.Context(), spec, nil)
	check.Must(t, err)
	source = WithVersions(source)
	defer source.Close()
	if got := source.Stat(t.Context(), "file").SourceVersion.Version; got != versionInUse {
		t.Errorf("with a writer, the entry has the version %d", got)
	}
	check.Must(t, writer.Close())
	if item := source.Stat(t.Context(), "file"); item.SourceVersion.Version != item.Version() {
		t.Errorf("without a writer, the entry has the version %d", item.SourceVersion.Version)
	}
}
