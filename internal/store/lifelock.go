package store

import (
	"strconv"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"
)

// lockScope stands for all the processes that see each other's locks on a file.
type lockScope uint32

const (
	// noScope is for storage that has no locks.
	noScope lockScope = iota
	// storageScope is for locks that the storage itself keeps, so that every host sees them.
	storageScope
)

// scopeOf is storageScope, or else stands for this kernel's mount of the file system.
func scopeOf(fd int) lockScope {
	id, err := identify(fd)
	if err != nil {
		return noScope
	}
	if locksReachStorage(fd, id.device) {
		return storageScope
	}
	return lockScope(xxh3.HashString(kernelID()+strconv.FormatUint(id.device, 10))) | 1<<31
}

// lifeLock is an empty file that a process keeps locked. The system unlocks it when the
// process dies, but not when that is only stopped or slow. So it proves death to
// those who cannot see the process, as a heartbeat never could.
type lifeLock struct {
	name string
	fd   int // -1 without a lock
}

// holdLifeLock creates the file. Its name says who can see the lock, and says so only once the lock is held.
func holdLifeLock(dir int, nameFor func(lockScope) string) (lifeLock, error) {
	lock := lifeLock{name: nameFor(noScope), fd: -1}
	fd, err := openAt(dir, lock.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return lifeLock{fd: -1}, err
	}
	locked := nameFor(scopeOf(fd))
	if lockWhole(fd) != nil || renameAt(dir, lock.name, locked) != nil {
		closeQuietly(fd)
		return lock, nil
	}
	return lifeLock{name: locked, fd: fd}, nil
}

// release removes the file before it unlocks it, so that nobody takes a live process for a dead one.
func (l *lifeLock) release(remove func(name string) error) {
	if l.name == "" {
		return
	}
	err := remove(l.name)
	if l.fd >= 0 && (err == nil || isAny(err, unix.ENOENT, unix.ESTALE)) {
		closeQuietly(l.fd) // otherwise the lock has to last as long as the process
	}
	*l = lifeLock{fd: -1}
}

// unlock keeps the file, under a name that promises no lock.
func (l *lifeLock) unlock(dir int, unlocked string) {
	if l.name != "" && l.fd >= 0 && renameAt(dir, l.name, unlocked) == nil {
		closeQuietly(l.fd)
		*l = lifeLock{name: unlocked, fd: -1}
	}
}

// testLifeLock returns running, ended or unknown for the process that made a file with that scope.
func testLifeLock(dir int, name string, scope lockScope) fate {
	if scope == noScope {
		return unknown
	}
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return unknown
	}
	defer closeQuietly(fd)
	held, err := isLocked(fd)
	if err != nil {
		return unknown
	} else if held {
		return running
	}
	// A file that has lost its name meanwhile was released in good order.
	if _, err := lookAt(dir, name); err != nil || scopeOf(fd) != scope {
		return unknown
	}
	return ended
}
