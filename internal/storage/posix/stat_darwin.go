package posix

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

func fileSystemOf(fd int) fileSystem {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(fd, &fs); err != nil {
		return fileSystem{}
	}
	name := unix.ByteSliceToString(fs.Fstypename[:])
	known := fileSystem{inventsInodes: name != "apfs" && name != "hfs" && name != "nfs", transferSize: int(fs.Iosize)}
	if fs.Flags&unix.MNT_LOCAL != 0 {
		known.class = localStorage
	} else {
		known.cachesAttributes = true
	}
	return known
}

// isMountRoot cannot tell here.
func isMountRoot(int) bool { return false }

// freshStat is fstatat, or fstat for an empty name, but has a network file system ask its server.
func freshStat(dir int, name string, flags int, st *unix.Stat_t) error {
	return statByOpening(dir, name, flags, st)
}

// fileSystemOfName returns the type of storage that a file lies on. Only directories are mounted here, so that is its directory's.
func fileSystemOfName(dir int, _ string, _ int, _ *unix.Stat_t) fileSystem { return fileSystemOf(dir) }

// pathOfOpen returns a path by which an open file can be opened again. Opening /dev/fd/N would only duplicate the descriptor.
func pathOfOpen(fd int) (string, error) {
	path := new([unix.PathMax]byte)
	var pinner runtime.Pinner
	pinner.Pin(path) // The call takes the address as an integer, so the buffer must not move.
	defer pinner.Unpin()
	_, err := unix.FcntlInt(uintptr(fd), unix.F_GETPATH, int(uintptr(unsafe.Pointer(path))))
	return unix.ByteSliceToString(path[:]), err
}

// revalidate has nothing left to do, as the NFS client here asks its server at each open.
func revalidate(int) {}

// statFromCache is fstatat, or fstat for an empty name. A network file system may answer from its cache.
func statFromCache(dir int, name string, flags int, st *unix.Stat_t) error {
	if name == "" {
		return unix.Fstat(dir, st)
	}
	return unix.Fstatat(dir, name, st, flags)
}

// isOffline goes by the flag that macOS sets on a file whose contents are in a cloud.
func isOffline(_ int, _ string, _ int, st *unix.Stat_t) bool { return st.Flags&unix.SF_DATALESS != 0 }

// setModTimeOfOpen goes by the name, since x/sys has no futimens.
func setModTimeOfOpen(dir int, name string, _ int, t job.Time) error { return setModTime(dir, name, t) }
