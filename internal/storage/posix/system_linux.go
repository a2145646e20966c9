package posix

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/ranges"
)

const (
	// searchOnly opens a directory without needing to list it.
	searchOnly  = unix.O_PATH | unix.O_DIRECTORY
	errNoAttr   = unix.ENODATA
	keepTime    = unix.UTIME_OMIT
	currentTime = unix.UTIME_NOW
)

// canSyncfs reports whether syncfs returns write errors, as it has since Linux 5.8.
var canSyncfs = sync.OnceValue(func() bool {
	var name unix.Utsname
	var major, minor int
	if err := unix.Uname(&name); err != nil {
		return false
	}
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	return major > 5 || (major == 5 && minor >= 8)
})

func syncfs(fd int) error { return ignoringEINTR(func() error { return unix.Syncfs(fd) }) }

func fsync(fd int) error { return ignoringEINTR(func() error { return unix.Fsync(fd) }) }

// startWriteback is a hint. Its errors come again with the sync.
func startWriteback(fd int) { _ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

// chmodAt changes the mode of a name that may not be readable, never following it.
func chmodAt(dir int, name string, mode uint32) error {
	fd, err := openAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	return ignoringEINTR(func() error { return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode) })
}

// kernelID is the same wherever device and inode numbers mean the same.
var kernelID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return cmp.Or(string(id), hostname())
})

// internalAttrs are patterns for what file systems keep about a file's layout, identity and
// state on tape. Setting or removing one restripes the file, or confuses it with another.
var internalAttrs = regexp.MustCompile(`^trusted\.(` + strings.Join([]string{
	`(lov|lmv|dmv|lma|link|hsm|som|fid|version|dataver|projid|pin|lfsck_\w+)(\..*)?`, // Lustre
	`(glusterfs|afr|ec|bit-rot|pgfid|gfid2path)\..*|gfid`,                            // GlusterFS
	`SGI_(ACL|DMI)_.*`, // XFS's form of an ACL, and DMF's state
}, "|") + `)$`)

// attrClass sorts an extended attribute by its namespace.
func attrClass(name string) attrKind {
	if internalAttrs.MatchString(name) {
		return systemAttr
	}
	switch namespace, _, _ := strings.Cut(name, "."); namespace {
	case "user":
		return plainAttr
	case "trusted", "security":
		return privilegedAttr
	}
	return systemAttr
}

// dropCached makes the next reads of a synced file go to storage.
func dropCached(fd int) { dropCachedRange(fd, 0, 0) }

func dropCachedRange(fd int, offset, length int64) {
	_ = unix.Fadvise(fd, offset, length, unix.FADV_DONTNEED)
}

// cachedBytes counts what the cache holds of a range. The kernel tells since Linux 6.5, and only to who owns the file or may write it.
func cachedBytes(fd int, maps mapTracking, offset, length int64) (cached int64, known bool) {
	if maps == mapsBelow { // The pages belong to the file below, and the kernel would count none.
		return 0, false
	}
	var pages unix.Cachestat_t
	err := unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &pages, 0)
	return int64(pages.Cache) * int64(os.Getpagesize()), err == nil
}

// reopenDirect opens a file again, for direct I/O.
func reopenDirect(fd, access int) (int, error) { return reopen(fd, access|unix.O_DIRECT) }

// directUnit returns the alignment that direct I/O on a file needs. Many file systems do not tell, and none does before Linux 6.1.
func directUnit(fd int) (unit int, isOffered bool) {
	var x unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_DIOALIGN, &x)
	if err != nil || x.Mask&unix.STATX_DIOALIGN == 0 {
		return os.Getpagesize(), true
	}
	unit = max(os.Getpagesize(), int(x.Dio_offset_align))
	return unit, x.Dio_offset_align != 0 && unit <= maxUnit && x.Dio_mem_align <= pageSize
}

// awaitWriteback returns when the storage has a file's cached writes. It does not make them durable.
func awaitWriteback(fd int) error {
	return ignoringEINTR(func() error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) })
}

// readAhead asks in pieces, as the kernel cuts each request to the device's own limit.
func readAhead(fd int, offset, length int64) {
	const piece = 1 << 20
	for end := offset + length; offset < end; offset += piece {
		_ = unix.Fadvise(fd, offset, piece, unix.FADV_WILLNEED)
	}
}

// isCold reports whether the page at an offset is known not to be cached.
func isCold(fd int, maps mapTracking, offset int64) bool {
	if cached, known := cachedBytes(fd, maps, offset, 1); known {
		return cached == 0
	}
	// A read that may not wait tells any reader, but few network file systems offer one.
	// It sets the disk going, and a fast one answers in time. The thread's count of reads shows that.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := blocksRead()
	if _, err := unix.Preadv2(fd, [][]byte{{0}}, offset, unix.RWF_NOWAIT); err == nil || isErrno(err, unix.EAGAIN) {
		return err != nil || blocksRead() > before
	}
	// mincore tells only a file's owner, and who may write it. To others every page is cached.
	size := os.Getpagesize()
	page, err := unix.Mmap(fd, offset&^int64(size-1), size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }()
	var resident byte
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&page[0])), uintptr(size), uintptr(unsafe.Pointer(&resident)))
	return errno == 0 && resident&1 == 0
}

func blocksRead() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage) // it fails only on a wrong argument
	return usage.Inblock
}

func allocate(fd int, size int64) error {
	return ignoringEINTR(func() error { return unix.Fallocate(fd, 0, 0, size) })
}

// allocateAhead is allocate, but leaves the file's size as it is.
func allocateAhead(fd int, size int64) error {
	return ignoringEINTR(func() error { return unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size) })
}

func punchHole(fd int, r ranges.Range) error {
	return unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, r.Start, r.Len())
}

// cloneFile makes an empty file share all the blocks of another.
func cloneFile(from, to int) error {
	return ignoringEINTR(func() error { return unix.IoctlFileClone(to, from) })
}

// copyRange copies to the same offset in another file, within storage.
func copyRange(from, to int, offset int64, length int) error {
	fromAt, toAt := offset, offset
	n, err := unix.CopyFileRange(from, &fromAt, to, &toAt, length, 0)
	if err == nil && n < length {
		return io.ErrShortWrite
	}
	return err
}

const hasMknodat = true

func mknodAt(dir int, name string, mode uint32, device uint64) error {
	if device > math.MaxUint32 { // The kernel would cut the number short, and make another device.
		return unix.EOVERFLOW
	}
	return ignoringEINTR(func() error { return unix.Mknodat(dir, name, mode, int(device)) })
}
