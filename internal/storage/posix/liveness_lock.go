package posix

import (
	"strconv"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/storage/staging"
)

// lockScope stands for all the processes that see each other's locks on a file.
type lockScope uint32

const (
	// noScope is for storage that has no locks.
	noScope lockScope = iota
	// storageScope is for locks that the storage itself keeps, so that every host sees them.
	storageScope
)

// scopeOf returns storageScope if all hosts see the locks on a file, and else a hash of this kernel's mount of its file system.
func scopeOf(fd int) lockScope {
	id, err := identify(fd)
	if err != nil {
		return noScope
	}
	if locksReachStorage(fd, id.Device) {
		return storageScope
	}
	return lockScope(xxh3.HashString(kernelID()+strconv.FormatUint(id.Device, 10))) | 1<<31
}

// livenessLock is a file that a process keeps locked. The system unlocks it when the process
// dies, but not when that is only stopped or slow. So it proves death to those who cannot
// see the process, as a heartbeat never could. Its name says who can see the lock. It is
// empty, and so proves nothing, whenever its live owner does not hold the lock.
type livenessLock struct {
	name string
	fd   int // -1 without a lock
}

// holdLivenessLock creates the file, also where it cannot be locked.
func holdLivenessLock(dir int, nameFor func(lockScope) string) (livenessLock, error) {
	name := nameFor(scopeOf(dir))
	fd, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return livenessLock{fd: -1}, err
	}
	err = lockWhole(fd)
	if err == nil {
		err = unix.Ftruncate(fd, 1) // Setting the size takes no block, and reaches a server at once.
	}
	if err != nil {
		closeQuietly(fd)
		fd = -1
	}
	return livenessLock{name: name, fd: fd}, nil
}

// unlock empties and unlocks the file. If the file cannot be emptied, the lock has to last as long as the process.
func (l *livenessLock) unlock() {
	if l.name == "" || l.fd < 0 {
		return
	}
	if err := unix.Ftruncate(l.fd, 0); err == nil {
		closeQuietly(l.fd)
		l.fd = -1
	}
}

// release unlocks the file and then has it removed. It closes the file first, since on NFS an open file would stay under another name.
func (l *livenessLock) release(remove func(name string) error) {
	if l.name == "" {
		return
	}
	l.unlock()
	err := remove(l.name)
	if l.fd >= 0 && (err == nil || isErrno(err, unix.ENOENT, unix.ESTALE)) {
		closeQuietly(l.fd)
	}
	staging.NoteRemoval(l.name, err)
	*l = livenessLock{fd: -1}
}

// testLivenessLock returns alive, dead or livenessUnknown for the process that made a file with that scope.
func testLivenessLock(dir int, name string, scope lockScope) liveness {
	if scope == noScope || !claimsLock(dir, name) {
		return livenessUnknown
	}
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return livenessUnknown
	}
	held, err := isLocked(fd)
	closeQuietly(fd)
	switch {
	case err != nil:
		return livenessUnknown
	case held:
		return alive
	case scopeOf(dir) == scope && claimsLock(dir, name): // Its owner may have unlocked it meanwhile.
		return dead
	default:
		return livenessUnknown
	}
}

// claimsLock reports whether the file's size says that its owner holds the lock.
// It opens the file, which gets past the caches of NFS.
func claimsLock(dir int, name string) bool {
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer closeQuietly(fd)
	info, err := statOpen(fd)
	return err == nil && info.Size > 0
}
