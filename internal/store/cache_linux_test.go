package store

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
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
	dropCached(fd)
	if _, err := unix.Preadv2(fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT); err != nil && !isAny(err, unix.EAGAIN) || classify(fd) != localStorage {
		return // this storage does not tell
	}
	if watchCache(fd, size) == nil {
		t.Error("a file that has been dropped counts as cached")
	}
}
