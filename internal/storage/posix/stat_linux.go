package posix

import (
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// The types that x/sys has no name for.
const (
	gpfsMagic   = 0x47504653
	lustreMagic = 0x0bd00bd0
	zfsMagic    = 0x2fc12fc1
)

func fileSystemOf(fd int) fileSystem {
	var fs unix.Statfs_t
	err := ignoringEINTR(func() error { return unix.Fstatfs(fd, &fs) })
	if err != nil {
		return fileSystem{}
	}
	known := fileSystemOfType(&fs)
	known.transferSize = max(known.transferSize, int(fs.Bsize))
	return known
}

func fileSystemOfType(fs *unix.Statfs_t) fileSystem {
	switch fs.Type {
	case unix.TMPFS_MAGIC:
		return fileSystem{class: memoryStorage, reportsHoles: true, alwaysOnline: true, showsWriters: true, datesNames: true, maps: mapsUntracked}
	case unix.RAMFS_MAGIC:
		return fileSystem{class: memoryStorage, alwaysOnline: true, showsWriters: true, maps: mapsUntracked}
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC:
		isBtrfs := fs.Type == unix.BTRFS_SUPER_MAGIC
		return fileSystem{
			class: localStorage, reportsHoles: true, alwaysOnline: true, showsWriters: true, readsThroughCache: true,
			datesNames: true, cachesToCompress: isBtrfs, clones: isBtrfs || fs.Type == unix.XFS_SUPER_MAGIC,
		}
	case zfsMagic, unix.BCACHEFS_SUPER_MAGIC:
		return fileSystem{compresses: true, alwaysOnline: true, showsWriters: true, datesNames: true}
	case unix.OVERLAYFS_SUPER_MAGIC:
		return fileSystem{alwaysOnline: true, showsWriters: true, inventsInodes: true, maps: mapsBelow, readsThroughCache: true}
	case unix.SQUASHFS_MAGIC, unix.EROFS_SUPER_MAGIC_V1:
		return fileSystem{alwaysOnline: true, readsThroughCache: true}
	case unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return fileSystem{alwaysOnline: true, inventsInodes: true, readsThroughCache: true}
	case unix.FUSE_SUPER_MAGIC:
		return fileSystem{cachesListings: true, cachesAttributes: true, inventsInodes: true}
	case unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC:
		return fileSystem{cachesAttributes: true, inventsInodes: true}
	case unix.NFS_SUPER_MAGIC: // Only statx gets a directory's times from the server.
		return fileSystem{cachesAttributes: true, datesNames: !lacksStatx.Load(), inlineSize: pageSize, onlineInOneBlock: true, readsThroughCache: true}
	case lustreMagic: // Its directories state the smaller RPC of a metadata server.
		return fileSystem{writersSetTimes: true, transferSize: lustreRPC, hasLayouts: true, datesNames: true}
	case gpfsMagic:
		return fileSystem{writersSetTimes: true, inlineSize: pageSize, onlineInOneBlock: true}
	}
	return fileSystem{}
}

// isMountRoot reports whether a directory is the top of a mount. It is false before Linux 5.8.
func isMountRoot(fd int) bool {
	var x unix.Statx_t
	err := ignoringEINTR(func() error { return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &x) })
	return err == nil && x.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// lacksStatx is set where the kernel is older than 4.11, or a container forbids the call.
var lacksStatx atomic.Bool

// freshStat is fstatat, or fstat for an empty name, but has a network file system
// ask its server. On a local one it costs the same.
func freshStat(dir int, name string, flags int, st *unix.Stat_t) error {
	if name == "" {
		flags |= unix.AT_EMPTY_PATH
	}
	if lacksStatx.Load() {
		return statByOpening(dir, name, flags, st)
	}
	var x unix.Statx_t
	err := unix.Statx(dir, name, flags|unix.AT_STATX_FORCE_SYNC|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS&^unix.STATX_ATIME, &x)
	if isErrno(err, unix.ENOSYS, unix.EPERM) {
		err = statByOpening(dir, name, flags, st)
		lacksStatx.Store(err == nil)
		return err
	}
	st.Dev, st.Ino = unix.Mkdev(x.Dev_major, x.Dev_minor), x.Ino
	st.Rdev = unix.Mkdev(x.Rdev_major, x.Rdev_minor)
	st.Mode, st.Uid, st.Gid = uint32(x.Mode), x.Uid, x.Gid
	st.Size, st.Blocks = int64(x.Size), int64(x.Blocks)
	st.Mtim = unix.Timespec{Sec: x.Mtime.Sec, Nsec: int64(x.Mtime.Nsec)}
	st.Ctim = unix.Timespec{Sec: x.Ctime.Sec, Nsec: int64(x.Ctime.Nsec)}
	setCount(&st.Nlink, x.Nlink)
	return err
}

// statFromCache is fstatat, or fstat for an empty name. A network file system may answer from its cache.
func statFromCache(dir int, name string, flags int, st *unix.Stat_t) error {
	return unix.Fstatat(dir, name, st, flags)
}

// pathOfOpen returns a path by which an open file can be opened again.
func pathOfOpen(fd int) (string, error) { return "/proc/self/fd/" + strconv.Itoa(fd), nil }

// revalidate has the NFS client ask its server for a file's attributes. Opening the file does not always do that:
// not through /proc, not with the mount option nocto, and in NFSv4 not while the file is open already.
// But the client always asks when a descriptor that is in direct mode seeks to the end.
func revalidate(fd int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT) // Other file systems may refuse both calls.
	_, _ = unix.Seek(fd, 0, io.SeekEnd)
}

// setCount hides the size of a field, which differs between processors.
func setCount[T uint32 | uint64](field *T, n uint32) { *field = T(n) }

// isOffline judges the regular file that freshStat has just described.
// It makes no system call for a file that has blocks.
func isOffline(dir int, name string, flags int, st *unix.Stat_t) bool {
	unknown := fileSystem{}
	if !unknown.looksOffline(st.Size, st.Blocks) {
		return false
	}
	return fileSystemOfName(dir, name, flags, st).looksOffline(st.Size, st.Blocks)
}

// fileSystemOfName returns the type of storage that a file lies on, given what stat has said of it.
func fileSystemOfName(dir int, name string, flags int, st *unix.Stat_t) fileSystem {
	return deviceTypes.get(st.Dev, func() fileSystem {
		if name == "" {
			return fileSystemOf(dir)
		}
		openFlags := unix.O_PATH
		if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
			openFlags |= unix.O_NOFOLLOW
		}
		fd, err := openAt(dir, name, openFlags, 0)
		if err != nil { // it has just been removed
			return fileSystemOf(dir)
		}
		defer closeQuietly(fd)
		return fileSystemOf(fd)
	})
}

// deviceTypes spares a scan of an archive one statfs, which may go to a server, for each file.
var deviceTypes deviceCache

// deviceCache forgets everything each second, because a new mount may take over a device number.
type deviceCache struct {
	mu      sync.Mutex
	expires time.Time
	types   map[uint64]fileSystem
}

func (c *deviceCache) get(device uint64, ask func() fileSystem) fileSystem {
	c.mu.Lock()
	if time.Now().After(c.expires) {
		c.types, c.expires = make(map[uint64]fileSystem), time.Now().Add(time.Second)
	}
	fs, known := c.types[device]
	c.mu.Unlock()
	if known {
		return fs
	}
	fs = ask() // without the lock, so that one hung server holds up no other
	c.mu.Lock()
	defer c.mu.Unlock()
	c.types[device] = fs
	return fs
}

// setModTimeOfOpen is setModTime for a name that is open as fd, and spares its lookup. It is futimens, which x/sys lacks.
func setModTimeOfOpen(_ int, _ string, fd int, t job.Time) error {
	times := [2]unix.Timespec{{Nsec: keepTime}, {Sec: t.Sec, Nsec: t.Nsec}}
	return ignoringEINTR(func() error {
		_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
		if errno != 0 {
			return errno
		}
		return nil
	})
}
