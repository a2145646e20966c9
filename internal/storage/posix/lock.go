package posix

import (
	"context"
	"encoding/hex"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// LockName is the name of an empty directory by which jobs that write one set take turns.
// It is a staging name, so it is hidden like one, and swept away once its job is dead.
//
// File locks would not do: FTP has none, and most network file systems keep those on a directory to one host.
type LockName string

// NewForeignLockName returns one of this process's for a server that runs no haul.
func NewForeignLockName(kind storage.LockKind) LockName {
	return LockName(NewForeignName(&job.Entry{Path: string(kind)}))
}

// IsLockName reports whether a name is a LockName. The other methods need that. It ignores the
// directory's inode number, since jobs must see each other's locks through any mount or protocol.
func IsLockName(name string) bool {
	return len(name) == stagingNameLen && strings.HasPrefix(name, stagingPrefix) && (LockName(name).Is(storage.LockHeld) || LockName(name).Is(storage.LockTicket))
}

var lockHashes = map[storage.LockKind]string{storage.LockHeld: nameHashOf(storage.LockHeld), storage.LockTicket: nameHashOf(storage.LockTicket)}

func nameHashOf(kind storage.LockKind) string {
	return nameHashIn(ownedName(storage.FileID{}, &job.Entry{Path: string(kind)}, stagingOwner{}, 0, linkSuffix))
}

// Is reports whether the name is of a kind.
func (n LockName) Is(kind storage.LockKind) bool { return nameHashIn(string(n)) == lockHashes[kind] }

// Describe reads the kind and the owner from the name.
func (n LockName) Describe() storage.Lock {
	lock := storage.Lock{Name: string(n), Kind: storage.LockHeld, Owner: string(n[len(stagingPrefix):][2*ownerStart : 2*ownerEnd])}
	if n.Is(storage.LockTicket) {
		lock.Kind = storage.LockTicket
	}
	var owner stagingOwner
	_, _ = hex.Decode(owner[:], []byte(lock.Owner)) // What is malformed belongs to no host.
	_, givenUp := forsaken.Load(lock.Name)
	lock.Local, lock.Dead = owner.local(), givenUp || owner.dead()
	return lock
}

// NewLockName returns a name for a directory that no other job has.
func (d *Dest) NewLockName(ctx context.Context, dir string, kind storage.LockKind) (name string, err error) {
	err = d.dirs.with(dir, func(dir *directory) error {
		name = stagingName(dir.id, &job.Entry{Path: string(kind)}, linkSuffix)
		return nil
	})
	return name, err
}

// MakeLock gives a directory a name, and reports whether it had that already.
func (d *Dest) MakeLock(ctx context.Context, dir string, name string) (existed bool, err error) {
	d.changed.Store(true)
	err = d.change(job.Join(dir, name), func(dir *directory, name string) error { return makeDir(dir.fd, name, ownerRWX) })
	if isAny(err, unix.EEXIST) {
		return true, nil
	}
	return false, err
}

// RemoveLock removes a name from a directory, or else leaves that to the next job.
func (d *Dest) RemoveLock(ctx context.Context, dir string, name string) {
	noteForsaken(name, d.dirs.with(dir, func(dir *directory) error {
		return unnoticed(dir.fd, func() error { return unlinkAt(dir.fd, name, unix.AT_REMOVEDIR) })
	}))
}

// Locks returns all the lock names that a directory has now.
func (d *Dest) Locks(ctx context.Context, dir string) (locks []storage.Lock, err error) {
	err = d.dirs.with(dir, func(dir *directory) error {
		return eachName(dir.fd, func(name string) {
			if IsLockName(name) {
				locks = append(locks, LockName(name).Describe())
			}
		})
	})
	return locks, err
}
