package posix

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

var (
	errNoCopy = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it stays at the source, as the destination has that very file and no copy of it",
		Remedy: "choose a destination on other storage, or one without hard links to the source",
	}
	errBeingReplaced = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it stays at the source, as another job is about to replace its copy",
		Remedy: "run the same command again once that job has ended",
	}
	errCopyChanged = &job.Error{Code: job.ErrFailed, Cause: "it stays at the source, as its copy has just changed", Remedy: "run the same command again"}
	errCannotSync  = &job.Error{Code: job.ErrFailed, Cause: "it stays at the source, as the destination's storage cannot flush it", Remedy: "remove it yourself once you trust the copy"}
)

// confirmer is a storage.Confirmer. It syncs everything singly, and tolerates no storage that cannot sync a file.
type confirmer struct {
	tree      *destTree
	leftovers *leftovers

	// syncedDirs maps the Version of each directory that has been synced to the outcome.
	syncedDirs memo[uint64, struct{}]
	// syncedToTop has the Version of each directory that is durable together with all those above it.
	syncedToTop sync.Map
	// listings maps a directory to what stagedNames has found there.
	listings memo[string, map[string][]string]
}

// Confirm fails for the source's own file, which it may meet because two hosts can share storage.
func (c *confirmer) Confirm(_ context.Context, e *job.Entry, file *storage.Info) error {
	switch {
	case e.SourceVersion == nil:
		return job.Violation("it did not say which version of %q it has", e.Path)
	case e.SourceVersion.Inode == file.NewSourceVersion().Inode:
		return errNoCopy
	case c.isAboutToBeReplaced(e):
		return errBeingReplaced
	}
	err := c.tree.at(e.Path, func(dir *directory, name string) error {
		if file.Kind == job.File {
			if err := syncName(dir.fd, name); err != nil {
				return err
			}
		}
		now, err := lookAt(dir.fd, name)
		if err == nil && !file.SameVersion(now) {
			return errCopyChanged
		}
		return err
	})
	if err == nil {
		err = c.syncDirsAbove(e.Path)
	}
	if isRefusal(err) {
		return errCannotSync
	}
	return c.tree.fail(e.Path, "flush it", err)
}

// syncDirsAbove makes the names that lead to a path durable. It stops at a directory
// for which that has been done, so a deep tree is not climbed once for each file.
func (c *confirmer) syncDirsAbove(path string) error {
	var passed []uint64
	for done := false; !done && path != "."; {
		path, _ = job.Split(path)
		err := c.tree.dirs.with(path, func(dir *directory) error {
			info, err := statOpen(dir.fd)
			if err != nil {
				return err
			}
			_, done = c.syncedToTop.Load(info.Version())
			if done {
				return nil
			}
			passed = append(passed, info.Version())
			return c.syncDir(dir, &info)
		})
		if err != nil {
			return err
		}
	}
	for _, version := range passed {
		c.syncedToTop.Store(version, nil)
	}
	return nil
}

// syncDir syncs each version of a directory once, as a second sync would not report the first one's failure.
func (c *confirmer) syncDir(dir *directory, info *storage.Info) error {
	_, err := c.syncedDirs.get(info.Version(), math.MaxInt, func() (struct{}, error) {
		awaitTick(info.ChangeTime)
		return struct{}{}, syncName(dir.fd, ".")
	})
	if isErrno(err, unix.EINVAL) { // NFS and the like change directories synchronously.
		return nil
	}
	return err
}

// isAboutToBeReplaced reports whether a job that may be running has staged a file for an entry's name.
//
// Such a job looks at the name, backs up what it finds, and renames its file. If it is held up before the rename,
// it replaces a version that came meanwhile without a backup. So that version must not count as a copy yet.
// A job that stages its file after this call finds the version, and one listing of each directory is enough.
func (c *confirmer) isAboutToBeReplaced(e *job.Entry) bool {
	c.stagedNames(".") // The leases lie there.
	dir, _ := job.Split(e.Path)
	names := c.stagedNames(dir)[staging.FileHashOf(c.tree.localEntry(e))]
	return slices.ContainsFunc(names, func(name string) bool {
		now, exists := c.leftovers.inspect(leftover{dir: dir, name: name})
		return exists && (now.liveness == alive || now.liveness == livenessUnknown && time.Since(now.info.ChangeTime.Std()) < staging.AdoptAfter)
	})
}

// stagedNames returns the staging names that a directory had at the first call, by the hash of their final names.
func (c *confirmer) stagedNames(path string) map[string][]string {
	names, _ := c.listings.get(path, math.MaxInt, func() (map[string][]string, error) { // A drop box cannot be listed.
		byHash := make(map[string][]string)
		err := c.tree.dirs.with(path, func(dir *directory) error {
			return eachStagingName(dir, func(name string) {
				c.leftovers.owners.noteLease(dir, name)
				if !staging.IsLease(name) {
					hash := staging.FileHash(name)
					byHash[hash] = append(byHash[hash], name)
				}
			})
		})
		return byHash, err
	})
	return names
}
