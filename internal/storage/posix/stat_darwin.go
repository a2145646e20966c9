package posix

import "golang.org/x/sys/unix"

func fileSystemOf(fd int) fileSystem {
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil {
		return fileSystem{}
	}
	name := unix.ByteSliceToString(fs.Fstypename[:])
	known := fileSystem{inventsInodes: name != "apfs" && name != "hfs" && name != "nfs"}
	if fs.Flags&unix.MNT_LOCAL != 0 {
		known.class = localStorage
	}
	return known
}

// isMountRoot cannot tell here.
func isMountRoot(int) bool { return false }

// freshStat is fstatat, or fstat for an empty name. macOS has no way to bypass cached attributes.
func freshStat(dir int, name string, flags int, st *unix.Stat_t) error {
	if name == "" {
		return unix.Fstat(dir, st)
	}
	return unix.Fstatat(dir, name, st, flags)
}

// isOffline goes by the flag that macOS sets on a file whose contents are in a cloud.
func isOffline(_ int, _ string, _ int, st *unix.Stat_t) bool { return st.Flags&unix.SF_DATALESS != 0 }
