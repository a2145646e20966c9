package store

import (
	"encoding/hex"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// LockKind is what a LockName says about its job. The texts are hashed into the
// names, and no file can have them, so a new protocol takes new texts.
type LockKind string

const (
	// LockHeld says that the job has the directory's lock, or is trying to get it.
	LockHeld LockKind = "\x00lock 1"
	// LockTicket says that the job has had the lock, and no other job has had it since.
	LockTicket LockKind = "\x00ticket 1"
)

// LockName is the name of an empty directory by which jobs that write one set take turns.
// It is a staging name, so it is hidden like one, and swept away once its job is dead.
//
// File locks would not do: FTP has none, and most network file systems keep those on a directory to one host.
type LockName string

// NewForeignLockName returns one of this process's for a server that runs no haul.
func NewForeignLockName(kind LockKind) LockName {
	return LockName(NewForeignName(&job.Entry{Path: string(kind)}))
}

// IsLockName reports whether a name is a LockName. The other methods need that. It ignores the
// directory's inode number, since jobs must see each other's locks through any mount or protocol.
func IsLockName(name string) bool {
	return len(name) == stagingNameLen && strings.HasPrefix(name, stagingPrefix) && (LockName(name).Is(LockHeld) || LockName(name).Is(LockTicket))
}

var lockHashes = map[LockKind]string{LockHeld: nameHashOf(LockHeld), LockTicket: nameHashOf(LockTicket)}

func nameHashOf(kind LockKind) string {
	return nameHashIn(ownedName(fileID{}, &job.Entry{Path: string(kind)}, stagingOwner{}, 0, linkSuffix))
}

// Is reports whether the name is of a kind.
func (n LockName) Is(kind LockKind) bool { return nameHashIn(string(n)) == lockHashes[kind] }

// Owner is the same for all names of one process.
func (n LockName) Owner() string { return string(n[len(stagingPrefix):][2*ownerStart : 2*ownerEnd]) }

func (n LockName) owner() (owner stagingOwner) {
	_, _ = hex.Decode(owner[:], []byte(n.Owner())) // what is malformed belongs to no host
	return owner
}

// Local reports whether the name's process ran on this host, where Dead can tell.
func (n LockName) Local() bool { return n.owner().local() }

// Dead reports whether the name is known to belong to no running job.
func (n LockName) Dead() bool {
	_, givenUp := forsaken.Load(string(n))
	return givenUp || n.owner().dead()
}

// NewLockName returns a name for a directory that no other job has.
func (d *Dest) NewLockName(dir string, kind LockKind) (name LockName, err error) {
	err = d.dirs.with(dir, func(dir *directory) error {
		name = LockName(stagingName(dir.id, &job.Entry{Path: string(kind)}, linkSuffix))
		return nil
	})
	return name, err
}

// MakeLock gives a directory a name, and reports whether it had that already.
func (d *Dest) MakeLock(dir string, name LockName) (existed bool, err error) {
	d.changed.Store(true)
	err = d.change(job.Join(dir, string(name)), func(dir *directory, name string) error { return makeDir(dir.fd, name, ownerRWX) })
	if isAny(err, unix.EEXIST) {
		return true, nil
	}
	return false, err
}

// RemoveLock removes a name from a directory, or else leaves that to the next job.
func (d *Dest) RemoveLock(dir string, name LockName) {
	noteForsaken(string(name), d.dirs.with(dir, func(dir *directory) error {
		return unnoticed(dir.fd, func() error { return unlinkAt(dir.fd, string(name), unix.AT_REMOVEDIR) })
	}))
}

// Locks returns all the lock names that a directory has now.
func (d *Dest) Locks(dir string) (locks []LockName, err error) {
	err = d.dirs.with(dir, func(dir *directory) error {
		return eachName(dir.fd, func(name string) {
			if IsLockName(name) {
				locks = append(locks, LockName(name))
			}
		})
	})
	return locks, err
}
