package posix

import "golang.org/x/sys/unix"

// A record lock on macOS belongs to the whole process, and one job's look at it would
// release another's. So a job there shows only its heartbeat.

func lockWhole(int) error { return unix.ENOTSUP }

func isLocked(int) (bool, error) { return false, unix.ENOTSUP }

func locksReachStorage(int, uint64) bool { return false }
