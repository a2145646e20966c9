package posix

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

func TestSetsAndDownloadsLeaveAColdFileOutOfTheCache(t *testing.T) {
	const size = 2 * largeFile
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "file"))
	check.Must(t, err)
	defer file.Close()
	fd := int(file.Fd())
	if classify(fd) != localStorage {
		t.Skip("the temporary directory is not on a local disk")
	}
	_, err = file.Write(make([]byte, size))
	check.Must(t, err)
	check.Must(t, file.Sync())
	export, err := OpenExport(dir)
	check.Must(t, err)
	defer export.Close()
	trees := export.OpenTree(t.Context(), storage.TreeOptions{})
	defer trees.Close()
	member, err := trees.In("").Stat("file", job.Preserve{})
	check.Must(t, err)

	for name, open := range map[string]func() (storage.Reader, error){
		"a set's member": func() (storage.Reader, error) { return trees.In("").Read(member) },
		"a download":     func() (storage.Reader, error) { return export.Download(t.Context(), "file") },
	} {
		const rounds = 10
		var cached int
		for range rounds {
			_, err := file.ReadAt(make([]byte, size), 0) // A page that is being read cannot be dropped.
			check.Must(t, err)
			dropCached(fd)
			reader, err := open()
			check.Must(t, err)
			_, err = reader.ReadAt(make([]byte, size), 0)
			check.Must(t, err)
			reader.Close()
			if !isCold(fd, fileSystemOf(fd).maps, size/2) {
				cached++
			}
		}
		if cached > rounds/2 { // Dropping is only advice.
			t.Errorf("%s stayed cached %d of %d times", name, cached, rounds)
		}
	}
}
