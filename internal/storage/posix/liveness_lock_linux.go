package posix

import (
	"fmt"
	"os"
	"slices"
	"strings"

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
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // Without the table no lock counts as shared.
	return mountSharesLocks(string(mounts), fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device)))
}

// mountSharesLocks looks a device up in the format of /proc/PID/mountinfo.
func mountSharesLocks(mounts, device string) bool {
	for line := range strings.Lines(mounts) {
		mount, super, _ := strings.Cut(line, " - ")
		ofMount, ofSuper := strings.Fields(mount), strings.Fields(super)
		if len(ofMount) < 3 || ofMount[2] != device || len(ofSuper) < 3 {
			continue
		}
		options := strings.Split(ofSuper[2], ",")
		switch ofSuper[0] {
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
	return false
}
