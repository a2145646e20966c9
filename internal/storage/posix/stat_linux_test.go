package posix

import (
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/lab/check"
	"haul/internal/lab/faultfs"
	"haul/internal/storage"
)

// cachedUntilOpened shows a directory as NFS does to a kernel without statx: only opening a file refreshes its attributes.
func cachedUntilOpened(t *testing.T, backing string) string {
	var view atomic.Pointer[string]
	mountpoint := faultfs.Mount(t, backing, faultfs.Faults{AttrCache: time.Hour, ReadOnly: true, Before: func(op faultfs.Op, path string) syscall.Errno {
		if op == faultfs.OpOpen { // A request for attributes has no hook and waits for no other request, so it is safe here.
			_ = unix.Statx(unix.AT_FDCWD, filepath.Join(*view.Load(), path), unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
		}
		return 0
	}})
	view.Store(&mountpoint)
	before := lacksStatx.Swap(true)
	t.Cleanup(func() { lacksStatx.Store(before) })
	return mountpoint
}

func TestWithoutStatxCachedAttributesHideNoChange(t *testing.T) {
	backing := t.TempDir()
	write := func(text string) { check.Must(t, os.WriteFile(filepath.Join(backing, "file"), []byte(text), 0o644)) }
	write("first")
	source := sourceIn(t, cachedUntilOpened(t, backing))
	reader, err := source.Open(t.Context(), source.Stat(t.Context(), "file"))
	check.Must(t, err)
	defer reader.Close()
	_, err = reader.ReadAt(make([]byte, 1), 0)
	check.Must(t, err)

	write("second")
	if _, err := reader.ReadAt(make([]byte, 1), 1); !errors.Is(err, storage.ErrChanged) {
		t.Errorf("the read after a rewrite gave %v", err)
	}
	const last = "the third version"
	write(last)
	if size := source.Stat(t.Context(), "file").Size; size != int64(len(last)) {
		t.Errorf("a lookup after a rewrite gave the size %d", size)
	}
}
