package posix

import (
	"slices"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// liveness is what is known of the job that owns a staged file. Only a dead job's file may be written to.
// Any file may be read, since nothing that is kept is trusted. From silent on, a job counts as probably dead.
type liveness int

const (
	livenessUnknown liveness = iota
	alive
	// silent has shown no sign of life for staging.AdoptAfter, on storage whose locks prove nothing.
	silent
	dead
)

const (
	// maxLeaseHolders bounds the processes whose leases a job remembers.
	maxLeaseHolders = 4 * job.MaxShards
	// leaseCheckLasts is how long one check of a lease serves for all its owner's files.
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

// noteLease remembers a staging name if it is a lease's.
func (o *owners) noteLease(dir *directory, name string) {
	if !staging.IsLease(name) {
		return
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

// check looks at all leases of the process, and goes by the one that shows the most life.
func (h *leaseHolder) check(at pathOpener) {
	var shown []liveness
	for _, path := range h.leases {
		_, name := job.Split(path)
		_ = at(path, func(dir *directory, _ string) error { // A lease that has gone says nothing.
			info, err := lookAt(dir.fd, name)
			if err == nil && mayRemove(info) {
				lease, _ := staging.ParseLease(name)
				shown = append(shown, orByIdleness(testLivenessLock(dir.fd, name, lockScope(lease.Scope)), info))
			}
			return err
		})
	}
	h.checked, h.found, h.liveness = time.Now(), len(shown) > 0, livenessUnknown
	if slices.Contains(shown, alive) {
		h.liveness = alive
	} else if h.found {
		h.liveness = slices.Min(shown)
	}
}

// orByIdleness judges by a file's change time where a lock has shown nothing.
func orByIdleness(byLock liveness, info *storage.Info) liveness {
	idle := time.Since(info.ChangeTime.Std())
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

// livenessOf judges the job that owns a staged file. Unless that job is seen to run,
// nothing counts as known about a file that this user may not remove.
func (o *owners) livenessOf(at pathOpener, name string, info *storage.Info) liveness {
	result := o.livenessOfOwner(at, name, info)
	if result != alive && !isRemovable(name, info) {
		return livenessUnknown
	}
	return result
}

func (o *owners) livenessOfOwner(at pathOpener, name string, info *storage.Info) liveness {
	if staging.IsReleased(name) || info.ModTime == staging.ReleaseTime(name) {
		return dead
	}
	owner := staging.OwnerOf(name)
	leased, hasLease := o.byLease(at, owner)
	switch {
	case leased == alive: // This comes first, since another host may have the name of this one.
		return alive
	case owner.Local() && owner.Dead():
		return dead
	case owner.Local():
		return alive
	case hasLease:
		return leased
	}
	// A live job leaves a finished file alone for as long as its set takes.
	result := orByIdleness(livenessUnknown, info)
	if result == silent && !isUnfinished(name, info) {
		return livenessUnknown
	}
	return result
}

// isUnfinished reports whether the last thing that happened to a staged file was a write.
func isUnfinished(name string, info *storage.Info) bool {
	return staging.IsData(name) && info.ModTime == info.ChangeTime
}
