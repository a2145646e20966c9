package staging

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// Owner identifies a process among those of all hosts. It has these fields:
//
//	4 bytes  a hash of the host and the container
//	4        the process id, or 0 in a name that its process has released
//	2        a hash of when the process started
type Owner [serialAt - ownerAt]byte

const pidAt, startTimeAt = 4, 8

// A process on another host cannot be seen, so its files are judged by how long they have lain untouched.
const (
	// AdoptAfter is how long that must be before a job that writes the same file takes one over.
	AdoptAfter = 5 * time.Minute
	// RemoveAfter is how long that must be before any job removes one.
	RemoveAfter = 24 * time.Hour
)

var (
	self     = sync.OnceValue(func() Owner { return newOwner(os.Getpid(), startTime(os.Getpid())) })
	hostHash = sync.OnceValue(func() uint32 {
		host, _ := os.Hostname() // Hosts without a name are told apart by their leases.
		return uint32(xxh3.HashString(host + pidNamespace()))
	})
)

// Self returns the Owner for this process.
func Self() Owner { return self() }

func newOwner(pid int, started string) (o Owner) {
	binary.BigEndian.PutUint32(o[:], hostHash())
	binary.BigEndian.PutUint32(o[pidAt:], uint32(pid))
	binary.BigEndian.PutUint16(o[startTimeAt:], uint16(xxh3.HashString(started)))
	return o
}

func (o Owner) pid() int { return int(binary.BigEndian.Uint32(o[pidAt:])) }

// Local reports whether the process ran on this host and in this container, where its death shows.
func (o Owner) Local() bool { return binary.BigEndian.Uint32(o[:]) == hostHash() }

// Dead reports whether the process is known to have ended. That is never known of one that is not Local.
func (o Owner) Dead() bool {
	if !o.Local() {
		return false
	}
	if started := startTime(o.pid()); started != "" {
		return newOwner(o.pid(), started) != o
	}
	// The process may only be hidden, as one worker is from another under hidepid.
	return unix.Kill(o.pid(), 0) != nil
}

// orphans has the names that this process no longer uses, and has failed to remove or
// to rename. A server may run for months, so a rerun cannot wait for the process to end.
var orphans sync.Map

// Release lets another job of this process adopt or remove a name.
func Release(name string) { orphans.Store(name, true) }

// NoteRemoval takes the outcome of removing or renaming a name. If the name may still be there, it is released.
func NoteRemoval(name string, err error) {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		orphans.Delete(name)
	} else {
		Release(name)
	}
}

func isOrphan(name string) bool {
	_, found := orphans.Load(name)
	return found
}

// IsReleased reports whether a name's job has given it up, by Release or by renaming it WithoutOwner.
func IsReleased(name string) bool { return isOrphan(name) || OwnerOf(name).pid() == 0 }

// ReleaseTime is the modification time by which a job releases a file that it cannot rename, as on
// a full disk. Setting a time takes no space. It is made from the name, so no source has it by chance.
func ReleaseTime(name string) job.Time {
	return job.Time{Sec: int64(xxh3.HashString(name)>>34) * 2}
}

// IsAbandoned reports whether no job uses a name any more, where there is no lease to tell.
// A file from another host must have lain untouched for the timeout, which is AdoptAfter or RemoveAfter.
func IsAbandoned(name string, touched job.Time, timeout time.Duration) bool {
	owner := OwnerOf(name)
	switch {
	case IsReleased(name):
		return true
	case owner.Local():
		return owner.Dead()
	default:
		return time.Since(touched.Std()) > timeout
	}
}
