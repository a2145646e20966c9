package posix

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// These bound the wait for asynchronous writes, from the file's last change. A device may never be idle.
const (
	// seenWriterPatience holds if a lease shows a writer, and the device shows its writes.
	seenWriterPatience = 10 * time.Second
	blindPatience      = time.Second
)

// A device counts as idle once it has shown no write in idlePolls polls in a row. One
// is not enough, since it does not show the writes that wait in the kernel's scheduler.
const (
	idlePolls          = 100
	devicePollInterval = time.Millisecond
)

// awaitWriteCalls returns when the write calls that were under way on a local file have ended.
//
// Each holds the inode's lock, but a direct one only shares it. Of the calls that a reader may make, removing an attribute
// waits to have that lock alone, before it checks anything. No file can have an attribute of this name, so the call then fails.
func awaitWriteCalls(fd int) {
	err := unix.Fremovexattr(fd, "haul-awaits-writers")
	if isErrno(err, unix.EROFS, unix.ENOSYS) {
		_, _ = unix.Seek(fd, 0, unix.SEEK_DATA) // This shares the lock, and so waits for cached writes.
	}
}

// awaitAsyncWrites waits for the direct writes whose calls have returned, as with AIO and io_uring. Reading twice would
// not show one, since the cache keeps what the first read has found until the write ends. Nothing tells which file a
// device is writing, so this waits until it writes none, or the file has no writer any more, or has changed anyway.
// It fails if ctx ends first, and the file must then not be read.
func awaitAsyncWrites(ctx context.Context, fd int, file *storage.Info, seenWriter bool) error {
	age := func() time.Duration { return time.Since(file.ChangeTime.Std()).Abs() }
	patience := blindPatience
	if seenWriter {
		patience = seenWriterPatience
	}
	if age() >= patience {
		return nil
	}
	// A direct write first drops its range from the cache. So a busy log, which is all cached, is not kept waiting.
	if seenWriter && isAllCached(fd, file.Size) {
		return nil
	}
	for idle := 0; idle < idlePolls && age() < patience; time.Sleep(devicePollInterval) {
		now, err := statCached(fd)
		if err != nil || !file.SameVersion(&now) || tryLease(fd) == nil {
			break
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		writing, known := isWriting(file.ID.Device)
		switch {
		case !known:
			patience = blindPatience
		case writing:
			idle = 0
		default:
			idle++
		}
	}
	return nil
}

// isAllCached serves only a file's owner and root. To others mincore shows every page as cached.
func isAllCached(fd int, size int64) bool {
	const window = 256 << 20
	page := os.Getpagesize()
	for offset := int64(0); offset < size; offset += window {
		mapped, err := unix.Mmap(fd, offset, int(min(window, size-offset)), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return false
		}
		pages := make([]byte, (len(mapped)+page-1)/page)
		_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0])))
		_ = unix.Munmap(mapped) // It fails only on a wrong argument.
		if errno != 0 || slices.ContainsFunc(pages, func(state byte) bool { return state&1 == 0 }) {
			return false
		}
	}
	return true
}

// isWriting reports whether a block device has writes in flight.
func isWriting(device uint64) (writing, known bool) {
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/inflight", unix.Major(device), unix.Minor(device)))
	counts := strings.Fields(string(text))
	if err != nil || len(counts) != 2 {
		return false, false
	}
	return counts[1] != "0", true
}
