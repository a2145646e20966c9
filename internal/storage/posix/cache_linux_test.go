package posix

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/lab/check"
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
			if watchCache(fd, size, false) != nil {
				t.Error("a file that has just been written counts as cold")
			}
			const drops = 50
			var cached int
			for range drops {
				if dropCached(fd); classify(fd) == localStorage && watchCache(fd, size, false) == nil {
					cached++
				}
				_, err := f.ReadAt(make([]byte, size), 0) // a page that is being read cannot be dropped
				check.Must(t, err)
			}
			if cached > drops/10 { // dropping is only advice
				t.Errorf("a file counts as cached after %d of %d drops", cached, drops)
			}
		})
	}
}

func TestASparseFileIsJudgedByItsData(t *testing.T) {
	const size, length = 16 * largeFile, 2 * maxUnit
	for _, offset := range []int64{0, size / 4, size - length} {
		for _, mode := range []int{0, unix.O_DIRECT} {
			f, err := os.OpenFile(dirWithDirectIO(t)+"/file", os.O_RDWR|os.O_CREATE|mode, 0o644)
			check.Must(t, err)
			defer f.Close()
			check.Must(t, f.Truncate(size))
			_, err = f.WriteAt(alignedNoise(t, length), offset)
			check.Must(t, err)
			r := openInSource(t, filepath.Dir(f.Name())).(*fileReader)
			if got, want := r.cold != nil, mode == unix.O_DIRECT; got != want {
				t.Errorf("with data at %d, the file counts as cold: %t, want %t", offset, got, want)
			}
		}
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
