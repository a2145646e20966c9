package posix

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// lockWhole takes a record lock, which cluster file systems share more widely than they do flock.
// It belongs to the descriptor, so closing another for the same file does not release it.
func lockWhole(fd int) error {
	return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

func isLocked(fd int) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &lock)
	return lock.Type != unix.F_UNLCK, err
}

// locksReachStorage reports whether a file's locks are kept where every host that uses it sees them.
func locksReachStorage(fd int, device uint64) bool {
	if classify(fd) != sharedStorage {
		return true
	}
	return readMounts().sharesLocks(fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)))
}

// sharesLocks is false for a device that the table lacks.
func (t mountTable) sharesLocks(device string) bool {
	i := slices.IndexFunc(t, func(m mount) bool { return m.device == device })
	if i < 0 {
		return false
	}
	switch options := t[i].options; t[i].kind {
	case "nfs", "nfs4":
		return !slices.Contains(options, "nolock") && (slices.Contains(options, "local_lock=none") || slices.Contains(options, "local_lock=flock"))
	case "lustre":
		return slices.Contains(options, "flock")
	case "gpfs", "ceph", "zfs":
		return true
	default:
		return false
	}
}
