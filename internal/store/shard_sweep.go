package store

import (
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// Spend says that what is left of the shards' files is of no more use.
func (s *Shards) Spend() { s.spent.Store(true) }

// sweepForShards is sweep for what shards have left, and reports whether that is what it was.
func (d *Dest) sweepForShards(dir *directory, name string, owner stagingOwner, item *Item, note bool) bool {
	s, own := d.shards, ""
	if s != nil {
		own = s.name
	}
	switch isShelf := name == shelfName(dir.id); {
	case !owner.ofShards() && (s == nil || !s.predecessors[owner]):
		return false
	case !owner.ofShards() && s.inherits:
		forsaken.Store(name, true)
		return false
	case !owner.ofShards():
		return d.leftovers.keeps(dir.path, name, note && !strings.HasSuffix(name, journalSuffix))
	case !item.mine():
		return false
	case d.spec.Shard.Brings():
		s.mu.Lock()
		defer s.mu.Unlock()
		if isSplitName(name) && len(s.splitFiles) < maxSplitFiles {
			s.splitFiles[job.Join(dir.path, withoutSerial(name))] = name
		}
	case isShelf && s == nil && dir.path == "." && d.sweepEarlierAttempts(dir) == nil:
		d.changed.Store(true)
	case !isShelf && d.export.shardsAtWork(dir.fd, own):
	case d.leftovers.keeps(dir.path, name, note) || s != nil && !s.spent.Load():
	case isShelf:
		d.changed.Store(true)
		_ = sweepShelf(dir, anyJob) // a live job keeps it
	case item.Kind == job.File && !d.leftovers.isTaken(name):
		d.dropLeftover(job.Join(dir.path, name), name)
	}
	return true
}

// shardLeftover is leftover for what this user's shards have left.
func (s *scanner) shardLeftover(dir *directory, name string, item *Item) (err error) {
	switch isShelf := name == shelfName(dir.id); {
	case isShelf && shelfIsLive(dir.fd, name, ""):
		if !s.spec.DryRun {
			_ = sweepShelf(dir, anyJob) // the live job keeps it
		}
	case !isShelf && (item.Kind != job.File || s.export.shardsAtWork(dir.fd, "")):
	case s.spec.DryRun:
		item.Leftover = job.Abandoned
	case isShelf:
		item.Leftover, err = job.Abandoned, sweepShelf(dir, anyJob)
	default:
		item.Leftover, err = job.Abandoned, removeUnnoticed(dir.fd, name)
	}
	return err
}

// jobIsLive reports whether any shard of a job may be running.
func jobIsLive(shelf int, name string) bool {
	fd, err := openSubdir(shelf, name)
	if err != nil {
		return !isAny(err, unix.ENOENT)
	}
	defer closeQuietly(fd)
	names, err := namesIn(fd)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		_, owner, ok := parsePresence(name)
		if !ok || owner.local() {
			return ok && !owner.dead()
		}
		presence, err := lookAt(fd, name)
		return err == nil && time.Since(presence.ChangeTime.Std()) < adoptionPatience
	})
}

// shardsAtWork reports whether a job of this user's, but for the one named, may be running in a directory or above it.
func (e *Export) shardsAtWork(dir int, except string) (found bool) {
	var below fileID
	for fd, err := openAt(dir, ".", searchOnly, 0); err == nil; {
		current := fd
		err = os.ErrNotExist
		if id, idErr := identify(current); idErr == nil && id != below {
			if found, below = shelfIsLive(current, shelfName(id), except), id; !found && (!e.confined || id != e.id) {
				fd, err = openAt(current, "..", searchOnly, 0)
			}
		}
		closeQuietly(current)
	}
	return found
}

func shelfIsLive(dir int, name, except string) bool {
	shelf, err := openSubdir(dir, name)
	if err != nil {
		return false
	}
	defer closeQuietly(shelf)
	jobs, _ := namesIn(shelf)
	return slices.ContainsFunc(jobs, func(name string) bool { return name != except && jobIsLive(shelf, name) })
}

func (d *Dest) sweepEarlierAttempts(top *directory) error {
	target := d.target()
	return sweepShelf(top, func(name string) bool {
		key, ok := parseJobKey(name)
		return ok && key.target == target
	})
}

func anyJob(string) bool { return true }

// sweepShelf removes the chosen jobs that no shard attends, and then the shelf if it can.
func sweepShelf(dir *directory, chosen func(name string) bool) error {
	shelf, err := openSubdir(dir.fd, shelfName(dir.id))
	if err != nil {
		return err
	}
	defer closeQuietly(shelf)
	jobs, _ := namesIn(shelf)
	for _, name := range jobs {
		if chosen(name) && !jobIsLive(shelf, name) {
			_ = removeJob(shelf, name) // the shelf's removal tells
		}
	}
	return unnoticed(dir.fd, func() error { return unlinkAt(dir.fd, shelfName(dir.id), unix.AT_REMOVEDIR) })
}
