package store

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

func TestAFileThatWasCachedIsLeftSo(t *testing.T) {
	const size = 2 * largeFile
	for _, who := range []string{"its owner", "a mere reader"} {
		t.Run(who, func(t *testing.T) {
			f, err := os.Create(filepath.Join(t.TempDir(), "file"))
			if err == nil {
				defer f.Close()
				_, err = f.Write(make([]byte, size))
			}
			if err != nil || f.Chmod(0o644) != nil || f.Sync() != nil {
				t.Fatal(err)
			}
			if who != "its owner" {
				defer actAsNobody(t)()
			}
			fd := int(f.Fd())
			if watchCache(fd, size) != nil {
				t.Error("a file that has just been written counts as cold")
			}
			// Asking starts a read, which a fast disk now and then ends before the answer.
			for range 5 {
				if dropCached(fd); classify(fd) != localStorage || watchCache(fd, size) != nil {
					return
				}
			}
			t.Error("a file that has been dropped counts as cached")
		})
	}
}

// actAsNobody takes root's rights over files from the calling goroutine.
func actAsNobody(t *testing.T) (undo func()) {
	lab.NeedRoot(t)
	runtime.LockOSThread() // for good, so that the thread ends with the test
	become := func(uid int) {
		if err := unix.Setfsuid(uid); err != nil {
			t.Fatal(err)
		}
	}
	become(lab.Nobody)
	return func() { become(0) }
}
