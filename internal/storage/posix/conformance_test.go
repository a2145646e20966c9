package posix_test

import (
	"path/filepath"
	"testing"

	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/storage/storagetest"
)

func TestConformance(t *testing.T) {
	storagetest.Run(t, func(t *testing.T) storagetest.Place {
		dir := filepath.Join(t.TempDir(), "top")
		return storagetest.Place{
			Dir:   dir,
			Open:  func() storage.Backend { return posix.Local() },
			Paths: storagetest.PathsOnDisk(t, dir),
		}
	})
}
