package posix

import (
	"slices"
	"strings"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// liveness is what is known of the job that owns a staged file. Only the file of one that has ended
// may be written to. Any other may be read, since nothing that is kept is trusted.
type liveness int

const (
	livenessUnknown liveness = iota
	alive
	// silent has shown no sign of life for staging.AdoptAfter, on storage whose locks prove nothing.
	silent
	dead
)

const (
	// maxLeaseHolders bounds the processes whose leases a job keeps in mind.
	maxLeaseHolders = 4 * job.MaxShards
	// leaseCheckLasts is how long a look at a lease serves for all its owner's files.
	leaseCheckLasts = time.Second
)

// owners judges the owners of staged files by the leases that it has been shown. It is safe for concurrent use.
type owners struct {
	mu      sync.Mutex
	holders map[staging.Owner]*leaseHolder
}

// leaseHolder is a process that has leases, and what they last showed.
type leaseHolder struct {
	leases   []string
	liveness liveness
	found    bool
	checked  time.Time
}

// noteLease takes in a staging name, and reports whether it is a lease's.
func (o *owners) noteLease(dir *directory, name string) bool {
	if !staging.IsLease(name) {
		return false
	}
	owner := staging.OwnerOf(name)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.holders == nil {
		o.holders = make(map[staging.Owner]*leaseHolder)
	}
	if o.holders[owner] == nil && len(o.holders) < maxLeaseHolders {
		o.holders[owner] = new(leaseHolder)
	}
	path := job.Join(dir.path, name)
	if holder := o.holders[owner]; holder != nil && !slices.Contains(holder.leases, path) {
		holder.leases, holder.checked = append(holder.leases, path), time.Time{}
	}
	return true
}

// forgetChecks makes the next judgement of each owner a fresh one.
func (o *owners) forgetChecks() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, holder := range o.holders {
		holder.checked = time.Time{}
	}
}

// pathOpener calls use with the directory that holds a path.
type pathOpener func(path string, use func(dir *directory, name string) error) error

// byLease reports whether an owner has a lease, and what that shows.
func (o *owners) byLease(at pathOpener, owner staging.Owner) (_ liveness, found bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	holder := o.holders[owner]
	if holder == nil {
		return livenessUnknown, false
	}
	if holder.liveness != dead && time.Since(holder.checked) > leaseCheckLasts {
		holder.check(at)
	}
	return holder.liveness, holder.found
}

// check goes by the liveliest of a process's leases.
func (h *leaseHolder) check(at pathOpener) {
	var fates []liveness
	for _, path := range h.leases {
		_, name := job.Split(path)
		_ = at(path, func(dir *directory, _ string) error { // a lease that has gone says nothing
			item, err := lookAt(dir.fd, name)
			if err == nil && mayRemove(item) {
				lease, _ := staging.ParseLease(name)
				fates = append(fates, orByIdleness(testLivenessLock(dir.fd, name, lockScope(lease.Scope)), item))
			}
			return err
		})
	}
	h.checked, h.found, h.liveness = time.Now(), len(fates) > 0, livenessUnknown
	if slices.Contains(fates, alive) {
		h.liveness = alive
	} else if h.found {
		h.liveness = slices.Min(fates)
	}
}

// orByIdleness judges by a file's change time where a lock has shown nothing.
func orByIdleness(byLock liveness, item *storage.Info) liveness {
	idle := time.Since(item.ChangeTime.Std())
	switch {
	case byLock != livenessUnknown:
		return byLock
	case idle > staging.RemoveAfter:
		return dead
	case idle > staging.AdoptAfter:
		return silent
	default:
		return livenessUnknown
	}
}

// livenessOf is unknown for a file that this user may not remove, unless its job is seen to run.
func (o *owners) livenessOf(at pathOpener, name string, item *storage.Info) liveness {
	result := o.livenessOfOwner(at, name, item)
	if result != alive && !isRemovable(name, item) {
		return livenessUnknown
	}
	return result
}

func (o *owners) livenessOfOwner(at pathOpener, name string, item *storage.Info) liveness {
	if staging.IsReleased(name) || item.ModTime == staging.ReleaseTime(name) {
		return dead
	}
	owner := staging.OwnerOf(name)
	leased, hasLease := o.byLease(at, owner)
	switch {
	case leased == alive: // even if another host has this one's name
		return alive
	case owner.Local() && owner.Dead():
		return dead
	case owner.Local():
		return alive
	case hasLease:
		return leased
	}
	// A live job leaves a finished file alone for as long as its set takes.
	result := orByIdleness(livenessUnknown, item)
	if result == silent && !isUnfinished(name, item) {
		return livenessUnknown
	}
	return result
}

// isUnfinished reports whether the last thing that happened to a staged file was a write.
func isUnfinished(name string, item *storage.Info) bool {
	return strings.HasSuffix(name, staging.DataSuffix) && item.ModTime == item.ChangeTime
}
