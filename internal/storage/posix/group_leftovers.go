package posix

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file deals with the directories and files that groups have left behind.
// The methods of the group in it take nil for a job that is in none.

func (g *Shards) isContributor() bool { return g != nil && g.role == storage.Contributor }

// succeeds reports whether this member carries on the work of a process.
func (g *Shards) succeeds(owner stagingOwner) bool { return g != nil && g.predecessors[owner] }

// inheritsFrom reports whether this member may remove all that a process has staged.
func (g *Shards) inheritsFrom(owner stagingOwner) bool { return g.succeeds(owner) && g.inherits }

// owns reports whether a leftover is the groups directory and holds no live group but this one, which will remove it.
func (g *Shards) owns(l inspected) bool {
	return g != nil && l.dir == "." && l.item.Kind == job.Dir && l.owner.ofShards() && !anyGroupIsLive(g.groupsFD, g.dirName)
}

// noteSplitFile remembers a file that an earlier group was writing, so that OpenPart can carry on with it.
func (g *Shards) noteSplitFile(dir, name string, size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// An empty one is just being made by another member, and has yet to get its size.
	if isSplitName(name) && size > 0 && len(g.splitFiles) < maxSplitFiles {
		g.splitFiles[job.Join(dir, withoutSerial(name))] = name
	}
}

// sweepForShards is sweep for a name that belongs to a group.
func (d *Dest) sweepForShards(dir *directory, found leftover, item *storage.Info, note bool) {
	g := d.shards
	if !isMine(item) {
		return
	}
	if g.isContributor() {
		g.noteSplitFile(dir.path, found.name, item.Size)
		return
	}
	if g == nil && dir.path == "." && found.name == groupsDirName(dir.id) {
		if err := d.removeEarlierGroups(dir); err == nil {
			d.changed.Store(true)
			return
		}
	}
	switch {
	case note:
		d.leftovers.add(found)
	case g == nil || g.abandoned.Load():
		if now, there := d.inspect(found); there {
			d.dropOfShards(now)
		}
	}
}

// dropOfShards removes a groups directory or a group's file, unless a live group may need it. It reports whether it did.
func (d *Dest) dropOfShards(l inspected) bool {
	switch {
	case l.item.Kind == job.Dir:
		d.changed.Store(true)
		return d.dirs.with(l.dir, func(dir *directory) error { return removeDeadGroups(dir, "") }) == nil
	case l.item.Kind != job.File || d.heldByLiveShards(l):
		return false
	default:
		d.dropLeftover(l.leftover, l.item)
		return true
	}
}

// heldByLiveShards reports whether a leftover may belong to another group that has a live member.
func (d *Dest) heldByLiveShards(l inspected) (live bool) {
	if !l.owner.ofShards() {
		return false
	}
	own := ""
	if d.shards != nil {
		own = d.shards.dirName
	}
	_ = d.dirs.with(l.dir, func(dir *directory) error {
		live = d.export.liveGroupAbove(dir.fd, own)
		return nil
	})
	return live
}

// shardLeftover is leftover for what this user's groups have left.
func (s *scanner) shardLeftover(dir *directory, name string, item *storage.Info) (err error) {
	isGroupsDir := name == groupsDirName(dir.id)
	switch {
	case isGroupsDir && liveGroupIn(dir.fd, dir.id, ""):
		if !s.spec.DryRun {
			_ = removeDeadGroups(dir, "") // This fails, since the live group keeps the directory.
		}
	case !isGroupsDir && (item.Kind != job.File || s.export.liveGroupAbove(dir.fd, "")):
	case s.spec.DryRun:
		item.Leftover = job.Abandoned
	case isGroupsDir:
		item.Leftover, err = job.Abandoned, removeDeadGroups(dir, "")
	default:
		item.Leftover, err = job.Abandoned, removeUnnoticed(dir.fd, name)
	}
	return err
}

// groupIsLive reports whether any member of a group may be running.
func groupIsLive(groupsFD int, name string) bool {
	fd, err := openSubdir(groupsFD, name)
	if err != nil {
		return !isAny(err, unix.ENOENT)
	}
	defer closeQuietly(fd)
	names, err := namesIn(fd)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		_, _, isMember := parseMemberName(name)
		return isMember && memberFate(fd, name) < silent
	})
}

func anyGroupIsLive(groupsFD int, except string) bool {
	names, _ := namesIn(groupsFD)
	return slices.ContainsFunc(names, func(name string) bool { return name != except && groupIsLive(groupsFD, name) })
}

// liveGroupIn reports whether a directory is the top of a live group of this user's, other than the one named.
func liveGroupIn(dir int, id storage.FileID, except string) bool {
	groupsFD, err := openSubdir(dir, groupsDirName(id))
	if err != nil {
		return false
	}
	defer closeQuietly(groupsFD)
	return anyGroupIsLive(groupsFD, except)
}

// liveGroupAbove is liveGroupIn for a directory and all those above it in the export.
func (e *Export) liveGroupAbove(dir int, except string) (found bool) {
	var below storage.FileID
	for fd, err := openAt(dir, ".", searchOnly, 0); err == nil; {
		current := fd
		err = os.ErrNotExist
		if id, idErr := identify(current); idErr == nil && id != below {
			found, below = liveGroupIn(current, id, except), id
			if !found && (!e.confined || id != e.id) {
				fd, err = openAt(current, "..", searchOnly, 0)
			}
		}
		closeQuietly(current)
	}
	return found
}

// removeEarlierGroups is removeDeadGroups for those that wrote the same names as this job.
func (d *Dest) removeEarlierGroups(top *directory) error {
	return removeDeadGroups(top, d.groupPrefix())
}

// removeDeadGroups removes the groups without a live member whose names have a prefix.
// It then removes the groups directory, and fails if that is not empty.
func removeDeadGroups(dir *directory, prefix string) error {
	groupsFD, err := openSubdir(dir.fd, groupsDirName(dir.id))
	if err != nil {
		return err
	}
	defer closeQuietly(groupsFD)
	names, _ := namesIn(groupsFD)
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && !groupIsLive(groupsFD, name) {
			_ = removeGroupDir(groupsFD, name) // A failure shows below.
		}
	}
	return unnoticed(dir.fd, func() error { return unlinkAt(dir.fd, groupsDirName(dir.id), unix.AT_REMOVEDIR) })
}
