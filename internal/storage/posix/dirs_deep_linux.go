package posix

import "golang.org/x/sys/unix"

// openBelow opens a directory by a valid path from dir. A symlink anywhere in it is an error.
func openBelow(dir int, path string) (fd int, err error) {
	how := &unix.OpenHow{Flags: searchOnly | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	err = ignoringEINTR(func() (err error) {
		fd, err = unix.Openat2(dir, path, how)
		return err
	})
	if isErrno(err, unix.ENOSYS, unix.EPERM) { // The kernel is older than 5.6, or a container's filter is.
		return openNameByName(dir, path)
	}
	return fd, err
}
