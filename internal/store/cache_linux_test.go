package store

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAFileThatWasCachedIsLeftSo(t *testing.T) {
	const size = 2 * largeFile
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err == nil {
		defer f.Close()
		_, err = f.Write(make([]byte, size))
	}
	if err != nil || f.Sync() != nil {
		t.Fatal(err)
	}
	fd := int(f.Fd())
	if watchCache(fd, size) != nil {
		t.Error("a file that has just been written counts as cold")
	}
	if dropCached(fd); classify(fd) == localStorage && watchCache(fd, size) == nil {
		t.Error("a file that has been dropped counts as cached")
	}
}
