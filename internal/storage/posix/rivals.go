package posix

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// StagedByLiveJob reports whether a job that is known to run has staged a file for an entry's name.
func (d *Dest) StagedByLiveJob(ctx context.Context, e *job.Entry) bool {
	return slices.ContainsFunc(d.leftoversOf(e), func(l leftover) bool {
		now, there := d.inspect(l)
		return there && now.fate == running
	})
}

func (f *stagedFile) ID() storage.FileID {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var item storage.Info
	var err error
	if f.fd >= 0 {
		item, err = statCached(f.fd)
	} else {
		err = f.dest.at(f.entry.Path, func(dir *directory, _ string) (err error) {
			item, err = describe(dir.fd, f.name, unix.AT_SYMLINK_NOFOLLOW)
			return err
		})
	}
	if err != nil {
		return storage.FileID{}
	}
	return item.ID
}

// isAboutToBeReplaced reports whether a job that may be running has staged a file for an entry's name.
//
// Such a job looks at the name, backs up what it finds, and renames its file. If it is held up before the rename,
// it replaces a version that came meanwhile without a backup. So that version must not count as a copy yet.
// A job that stages its file after this call finds the version, and one listing of each directory is enough.
func (d *Dest) isAboutToBeReplaced(e *job.Entry) bool {
	d.stagedNames(".") // The leases lie there.
	dir, _ := job.Split(e.Path)
	nameHash := nameHashIn(stagingName(storage.FileID{}, d.stagedAs(e), dataSuffix))
	return slices.ContainsFunc(d.stagedNames(dir)[nameHash], func(name string) bool {
		now, there := d.inspect(leftover{dir: dir, name: name})
		return there && (now.fate == running || now.fate == unknown && time.Since(now.item.ChangeTime.Std()) < adoptionPatience)
	})
}

// stagedNames returns the staging names that a directory had at the first call, by the hash of their final names.
func (d *Dest) stagedNames(path string) map[string][]string {
	list, _ := d.stagedIn.LoadOrStore(path, sync.OnceValue(func() map[string][]string {
		byHash := make(map[string][]string)
		_ = d.dirs.with(path, func(dir *directory) error { // A drop box cannot be listed.
			return eachName(dir.fd, func(name string) {
				owner, staged := parseStagingName(dir.id, name)
				if staged && !d.owners.noteLease(dir, name, owner) {
					byHash[nameHashIn(name)] = append(byHash[nameHashIn(name)], name)
				}
			})
		})
		return byHash
	}))
	return list.(func() map[string][]string)()
}
