package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// leftover describes a staged file for `haul clean`, and removes it if its job is dead.
func (s *scanner) leftover(dir *directory, name string) *storage.Info {
	path := job.Join(dir.path, name)
	info, err := lookAt(dir.fd, name)
	if err != nil {
		return nil // Its job has just committed it.
	}
	s.findLeases(dir)
	info.Path, info.Leftover = path, job.InUse
	if staging.OwnerOf(name).IsGroup() && isMine(info) {
		err = s.groupLeftover(dir, name, info)
	} else if s.owners.livenessOf(s.at, name, info) == dead && !guardsOldVersion(dir, name) {
		info.Leftover = job.Abandoned
		if !s.spec.DryRun {
			err = removeHidden(dir.fd, name)
		}
		if info.Kind == job.Dir {
			err = nil // It may hold the records of another user's shards.
		}
	}
	if err != nil && !isErrno(err, unix.ENOENT) {
		return unreadable(path, "remove it", err)
	}
	if staging.IsLease(name) {
		return nil // A lease is no unfinished file.
	}
	return info
}

// findLeases lists a directory once more, since a lease may come after its owner's files.
func (s *scanner) findLeases(dir *directory) {
	s.findingLeases.Lock()
	defer s.findingLeases.Unlock()
	if s.leasesFoundIn == dir.id {
		return
	}
	s.leasesFoundIn = dir.id
	_ = eachStagingName(dir, func(name string) { s.owners.noteLease(dir, name) }) // Without its lease a job is not taken for dead.
}
