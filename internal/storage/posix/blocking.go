package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Files are opened non-blocking, so that a pipe in a file's place cannot hang a job. Tape systems
// take that flag to mean "fail rather than wait for a recall". The flag is given up only after such
// a failure and only for a regular file, which costs all other files no system call.

// waysToBlock are tried in order. Some file systems heed only the flags that a file was opened with.
// Neither has errors of its own: the caller's next read or write fails instead.
var waysToBlock = [...]func(fd int){clearNonblocking, reopenBlocking}

func clearNonblocking(fd int) { _ = unix.SetNonblock(fd, false) }

func isRegular(fd int) bool {
	item, err := statCached(fd)
	return err == nil && item.Kind == job.File
}

// checkStillRegular returns ErrChanged if something else has taken the name of a file since it was listed.
// It comes before the open, because opening a device has effects and opening a pipe wakes its writer.
func checkStillRegular(dir int, name string, follow bool) error {
	flags := unix.AT_SYMLINK_NOFOLLOW
	if follow {
		flags = 0
	}
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return unix.Fstatat(dir, name, &st, flags) })
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		return storage.ErrChanged
	}
	return nil // the open reports any failure
}
