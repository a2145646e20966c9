package posix

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// This file deals with the directories and files that groups have left behind.
// The methods of the group in it take nil for a job that is in none.

func (g *group) isContributor() bool { return g != nil && g.role == storage.Contributor }

// succeeds reports whether this member carries on the work of a process.
func (g *group) succeeds(owner staging.Owner) bool { return g != nil && g.predecessors[owner] }

// inheritsFrom reports whether this member may remove all that a process has staged.
func (g *group) inheritsFrom(owner staging.Owner) bool { return g.succeeds(owner) && g.inherits }

// owns reports whether a leftover is the groups directory and holds no live group but this one, which will remove it.
func (g *group) owns(l inspected) bool {
	return g != nil && l.dir == "." && l.info.Kind == job.Dir && l.owner.IsGroup() && !anyGroupIsLive(g.groupsFD, g.dirName)
}

// noteSplitFile remembers a file that an earlier group was writing, so that OpenPart can carry on with it.
func (g *group) noteSplitFile(dir, name string, size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// An empty one is just being made by another member, and has yet to get its size.
	if staging.IsSplitFile(name) && size > 0 && len(g.splitFiles) < maxSplitFiles {
		g.splitFiles[job.Join(dir, staging.WithoutSerial(name))] = name
	}
}

// sweepGroupName is sweep for a name that belongs to a group.
func (ls *leftovers) sweepGroupName(dir *directory, found leftover, info *storage.Info, remember bool) {
	g := ls.group
	if !isMine(info) {
		return
	}
	if g.isContributor() {
		g.noteSplitFile(dir.path, found.name, info.Size)
		return
	}
	if g == nil && dir.path == "." && found.name == groupsDirName(dir.id) {
		if err := removeDeadGroups(dir, groupPrefix(ls.tree)); err == nil {
			ls.tree.dirty.Store(true)
			return
		}
	}
	switch {
	case remember:
		ls.table.add(found)
	case g == nil || g.abandoned.Load():
		if now, exists := ls.inspect(found); exists {
			ls.dropGroupLeftover(now)
		}
	}
}

// dropGroupLeftover removes a groups directory or a group's file, unless a live group may need it. It reports whether it did.
func (ls *leftovers) dropGroupLeftover(l inspected) bool {
	switch {
	case l.info.Kind == job.Dir:
		ls.tree.dirty.Store(true)
		return ls.tree.dirs.with(l.dir, func(dir *directory) error { return removeDeadGroups(dir, "") }) == nil
	case l.info.Kind != job.File || ls.heldByLiveGroup(l):
		return false
	default:
		ls.drop(l.leftover)
		return true
	}
}

// heldByLiveGroup reports whether a leftover may belong to another group that has a live member.
func (ls *leftovers) heldByLiveGroup(l inspected) (live bool) {
	if !l.owner.IsGroup() {
		return false
	}
	own := ""
	if ls.group != nil {
		own = ls.group.dirName
	}
	_ = ls.tree.dirs.with(l.dir, func(dir *directory) error {
		live = ls.tree.export.liveGroupAbove(dir.fd, own)
		return nil
	})
	return live
}

// groupLeftover is leftover for what this user's groups have left.
func (s *scanner) groupLeftover(dir *directory, name string, info *storage.Info) (err error) {
	isGroupsDir := name == groupsDirName(dir.id)
	switch {
	case isGroupsDir && liveGroupIn(dir.fd, dir.id, ""):
		if !s.spec.DryRun {
			_ = removeDeadGroups(dir, "") // This fails, since the live group keeps the directory.
		}
	case !isGroupsDir && (info.Kind != job.File || s.export.liveGroupAbove(dir.fd, "")):
	case s.spec.DryRun:
		info.Leftover = job.Abandoned
	case isGroupsDir:
		info.Leftover, err = job.Abandoned, removeDeadGroups(dir, "")
	default:
		info.Leftover, err = job.Abandoned, removeHidden(dir.fd, name)
	}
	return err
}

// groupIsLive reports whether any member of a group may be running.
func groupIsLive(groupsFD int, name string) bool {
	fd, err := openSubdir(groupsFD, name)
	if err != nil {
		return !isErrno(err, unix.ENOENT)
	}
	defer closeQuietly(fd)
	names, err := namesIn(fd)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		_, _, isMember := parseMemberName(name)
		return isMember && memberLiveness(fd, name) < silent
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
func (e *Export) liveGroupAbove(dir int, except string) bool {
	for fd, id := range ancestors(dir) {
		if liveGroupIn(fd, id, except) {
			return true
		}
		if e.confined && id == e.id {
			break
		}
	}
	return false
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
	return preservingDir(dir.fd, func() error { return unlinkAt(dir.fd, groupsDirName(dir.id), unix.AT_REMOVEDIR) })
}
