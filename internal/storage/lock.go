package storage

import "context"

// Locker lets jobs take turns in a directory by making hidden names there, which all of
// them can list. File locks would not do: FTP has none, and most network file systems
// keep those on a directory to one host. Without a Locker, jobs do not take turns.
type Locker interface {
	// NewLockName returns a name for a directory that no other job has.
	NewLockName(ctx context.Context, dir string, kind LockKind) (string, error)
	// MakeLock gives a directory a name, and reports whether it had that name already.
	MakeLock(ctx context.Context, dir, name string) (existed bool, err error)
	// RemoveLock removes a name from a directory, or leaves that to a later job.
	RemoveLock(ctx context.Context, dir, name string)
	// Locks returns the lock names that a directory has now, of all jobs.
	Locks(ctx context.Context, dir string) ([]Lock, error)
}

// LockKind is what a lock name says about its job. The texts are hashed into the
// names, and no file can have them, so a new protocol takes new texts.
type LockKind string

const (
	// LockHeld says that the job has the directory's lock, or is trying to get it.
	LockHeld LockKind = "\x00lock 1"
	// LockTicket says that the job has had the lock, and no other job has had it since.
	LockTicket LockKind = "\x00ticket 1"
)

// Lock describes a lock name.
type Lock struct {
	Name string
	Kind LockKind
	// Owner is the same for all names of one process.
	Owner string
	// Local says that the process ran on this host, where its death would show.
	Local bool
	// Dead says that the name is known to belong to no running job.
	Dead bool
}
