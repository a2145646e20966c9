package posix

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	searchOnly  = unix.O_RDONLY | unix.O_DIRECTORY
	errNoAttr   = unix.ENOATTR
	keepTime    = -2 // UTIME_OMIT
	currentTime = -1 // UTIME_NOW
)

// macOS has no call that syncs one volume and reports errors.
func canSyncfs() bool  { return false }
func syncfs(int) error { return unix.ENOTSUP }

// fsync empties the drive's cache too, which a plain fsync does not on macOS.
func fsync(fd int) error {
	return ignoringEINTR(func() error {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_FULLFSYNC, 0)
		if isRefusal(err) {
			return unix.Fsync(fd)
		}
		return err
	})
}

func startWriteback(int) {}

func chmodAt(dir int, name string, mode uint32) error {
	return ignoringEINTR(func() error { return unix.Fchmodat(dir, name, mode, unix.AT_SYMLINK_NOFOLLOW) })
}

// kernelID is read once, as a Mac's name changes with its network.
var kernelID = sync.OnceValue(func() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return cmp.Or(id, hostname())
})

// attrClass treats all of macOS's attributes as the user's own, but for those
// that the system guards.
func attrClass(name string) attrKind {
	if strings.HasPrefix(name, "com.apple.system.") || strings.HasPrefix(name, "system.") {
		return systemAttr
	}
	return plainAttr
}

// dropCached cannot drop what is cached here.
func dropCached(int) {}

// These have other ways here, and their callers do without.
func allocate(int, int64) error            { return unix.ENOTSUP }
func allocateAhead(int, int64) error       { return unix.ENOTSUP }
func punchHole(int, ranges.Range) error    { return unix.ENOTSUP }
func cloneFile(int, int) error             { return unix.ENOTSUP }
func copyRange(int, int, int64, int) error { return unix.ENOTSUP }

// writerState cannot tell here.
func writerState(int) (open, known bool) { return false, false }

// findHiddenWriter cannot see writers here, and so suspects each file that has changed of late.
func findHiddenWriter(_ int, file *storage.Info, _ mapTracking) hiddenWriter {
	if file.MayBeUnsynced() {
		return possibleHiddenWriter
	}
	return noHiddenWriter
}

// exposeHiddenWrites has no means here.
func exposeHiddenWrites(context.Context, int, *storage.Info) error { return nil }

// writerWatch and leases serve only storage that macOS lacks.
type writerWatch struct{}

func watchWriters(int) *writerWatch     { return nil }
func (*writerWatch) sawWriter(int) bool { return false }
func takeLease(int) error               { return unix.ENOTSUP }
func dropLease(int)                     {}

func dropCachedRange(int, int64, int64)                        {}
func cachedBytes(int, mapTracking, int64, int64) (int64, bool) { return 0, false }
func directUnit(int) (int, bool)                               { return 0, false }
func reopenDirect(int, int) (int, error)                       { return -1, unix.ENOTSUP }
func awaitWriteback(int) error                                 { return nil }
func readAhead(int, int64, int64)                              {}
func isCold(int, mapTracking, int64) bool                      { return false }

// hasMknodat is false, as x/sys has no call that makes a special file in an open directory here.
const hasMknodat = false

func mknodAt(int, string, uint32, uint64) error { return unix.ENOTSUP }
