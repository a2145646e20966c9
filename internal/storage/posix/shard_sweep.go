package posix

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Spend says that what is left of the shards' files is of no more use.
func (s *Shards) Spend() { s.spent.Store(true) }

// sweepForShards is sweep for what shards have left.
func (d *Dest) sweepForShards(dir *directory, found leftover, item *storage.Info, note bool) {
	s := d.shards
	switch isShelf := found.name == shelfName(dir.id); {
	case !isMine(item):
	case d.spec.Shard.Brings():
		s.mu.Lock()
		defer s.mu.Unlock()
		// An empty one is just being made by another shard, and has yet to get its size.
		if isSplitName(found.name) && item.Size > 0 && len(s.splitFiles) < maxSplitFiles {
			s.splitFiles[job.Join(dir.path, withoutSerial(found.name))] = found.name
		}
	case isShelf && s == nil && dir.path == "." && d.sweepEarlierAttempts(dir) == nil:
		d.changed.Store(true)
	case note:
		d.leftovers.add(found)
	case s == nil || s.spent.Load():
		if now, there := d.inspect(found); there {
			d.dropOfShards(now)
		}
	}
}

// dropOfShards removes a shelf or a file, unless its job may be running. It reports whether it did.
func (d *Dest) dropOfShards(l inspected) bool {
	switch {
	case l.item.Kind == job.Dir:
		d.changed.Store(true)
		return d.dirs.with(l.dir, func(dir *directory) error { return sweepShelf(dir, anyJob) }) == nil // a live job keeps it
	case l.item.Kind != job.File || d.heldByLiveShards(l):
		return false
	default:
		d.dropLeftover(l.leftover, l.item)
		return true
	}
}

// heldByLiveShards reports whether a leftover may belong to another job in shards that still runs.
func (d *Dest) heldByLiveShards(l inspected) (live bool) {
	if !l.owner.ofShards() {
		return false
	}
	own := ""
	if d.shards != nil {
		own = d.shards.name
	}
	_ = d.dirs.with(l.dir, func(dir *directory) error {
		live = d.export.shardsAtWork(dir.fd, own)
		return nil
	})
	return live
}

// succeeds reports whether this pass carries on the work of a process. A nil one does not.
func (s *Shards) succeeds(owner stagingOwner) bool { return s != nil && s.predecessors[owner] }

// inheritsFrom reports whether this pass may clear up all that a process has staged.
func (s *Shards) inheritsFrom(owner stagingOwner) bool { return s.succeeds(owner) && s.inherits }

// owns reports whether a leftover is the shelf, and holds no job but this one, which will clear it away.
func (s *Shards) owns(l inspected) bool {
	if s == nil || l.dir != "." || l.item.Kind != job.Dir || !l.owner.ofShards() {
		return false
	}
	jobs, _ := namesIn(s.shelf)
	return !slices.ContainsFunc(jobs, func(name string) bool { return name != s.name && jobIsLive(s.shelf, name) })
}

// shardLeftover is leftover for what this user's shards have left.
func (s *scanner) shardLeftover(dir *directory, name string, item *storage.Info) (err error) {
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
		_, _, isPresence := parsePresence(name)
		return isPresence && presenceFate(fd, name) < silent
	})
}

// shardsAtWork reports whether a job of this user's, but for the one named, may be running in a directory or above it.
func (e *Export) shardsAtWork(dir int, except string) (found bool) {
	var below storage.FileID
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
