package store

import (
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// StagedByLiveJob reports whether a job that is known to run has staged a file for an entry's name.
func (d *Dest) StagedByLiveJob(e *job.Entry) bool {
	return slices.ContainsFunc(d.leftoversOf(e), func(l leftover) bool {
		now, there := d.inspect(l)
		return there && now.fate == running
	})
}

// Identity is what Item.Identity will be once the file has its name. It is empty if storage does not say.
func (f *stagedFile) Identity() string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var item Item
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
		return ""
	}
	return item.Identity()
}
