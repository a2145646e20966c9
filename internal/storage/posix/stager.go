package posix

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// stager creates and adopts a job's staged files, and releases those that a rerun can use. It is safe for concurrent use.
type stager struct {
	tree      *destTree
	syncer    *syncer
	metadata  *metadata
	leftovers *leftovers

	lease lease
	// written counts the bytes of all the job's files.
	written atomic.Int64
}

func (s *stager) newFile(e *job.Entry) *stagedFile {
	return &stagedFile{stager: s, tree: s.tree, entry: e, fd: -1}
}

// create makes a staged file, and reserves its space.
func (s *stager) create(e *job.Entry) (*stagedFile, error) {
	f, err := s.createEmpty(e)
	if err != nil {
		return nil, err
	}
	if err := s.tree.space.reserve(f); err != nil {
		f.Discard()
		return nil, s.tree.fail(e.Path, "make room for it", err)
	}
	s.tree.space.track(f)
	return f, nil
}

// createEmpty makes a staged file that takes no space yet. It is open if it is a regular file.
func (s *stager) createEmpty(e *job.Entry) (*stagedFile, error) {
	t := s.tree
	s.lease.take(t)
	t.space.freeAhead(e.Size, nameSpace)
	f := s.newFile(e)
	if f.isResumable() {
		f.progress.unwritten = ranges.Whole(e.Size)
	}
	makeName := func(dir *directory, name string) (err error) {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		f.setVolume(s.syncer.volumeOf(dir))
		if e.Kind == job.Symlink {
			f.name = staging.NewName(dir.id, e, staging.LinkSuffix)
			return ignoringEINTR(func() error { return unix.Symlinkat(e.Target, dir.fd, f.name) })
		}
		if e.Kind == job.Special {
			f.name = staging.NewName(dir.id, e, staging.LinkSuffix)
			return s.metadata.makeSpecial(dir, f.name, e)
		}
		f.name, f.fd, err = createStaged(dir, t.localEntry(e), unix.O_RDWR, 0o600)
		return err
	}
	create := func() error { return t.change(e.Path, makeName) }
	err := t.space.retryWithHeldRoom(e.Path, nameSpace, create(), create)
	if err != nil {
		return nil, t.fail(e.Path, "create it", err)
	}
	f.keepsOpen = f.fd >= 0 && spareDescriptors().TryAcquire(1)
	return f, nil
}

// adopt makes a staged file in the directory of e this job's, or else returns nil. The file is not open.
func (s *stager) adopt(e *job.Entry, nameIn func(*directory) string) *stagedFile {
	s.lease.take(s.tree)
	f := s.newFile(e)
	f.resumed = true
	err := s.tree.change(e.Path, func(dir *directory, _ string) (err error) {
		f.name, err = adoptStaged(dir, nameIn(dir), s.tree.localEntry(e))
		f.setVolume(s.syncer.volumeOf(dir))
		return err
	})
	if err != nil {
		return nil
	}
	return f
}

// keepForResume releases a staged file that holds so much data, or removes one that holds none.
func (s *stager) keepForResume(file storage.Staged, size int64) {
	if size == 0 {
		s.tree.discard(file)
	} else {
		s.release(file)
	}
}

// abandon ends a complete file that cannot be committed. It is kept for a rerun if only space was lacking.
func (s *stager) abandon(file storage.Staged, cause error) {
	if storage.IsNoRoom(cause) {
		s.release(file)
	} else {
		s.tree.discard(file)
	}
}

// release renames a staged file so that it belongs to no process, and a rerun need not wait for this one to end.
func (s *stager) release(file storage.Staged) {
	if !staging.IsData(file.Name) {
		s.tree.discard(file)
		return
	}
	s.tree.dirty.Store(true)
	err := s.tree.at(file.Path, func(dir *directory, _ string) error {
		released := staging.WithoutOwner(dir.id, file.Name)
		// This job's own sweeps must not take it for a dead job's.
		s.leftovers.table.add(leftover{dir.path, released, spared})
		s.leftovers.table.add(leftover{dir.path, file.Name, spared})
		return preservingDir(dir.fd, func() error {
			journal := staging.JournalName(file.Name)
			staging.NoteRemoval(journal, renameAt(dir.fd, journal, staging.JournalName(released)))
			err := renameAt(dir.fd, file.Name, released)
			if err != nil {
				_ = setModTime(dir.fd, file.Name, staging.ReleaseTime(file.Name)) // If this fails too, the file is free once this process ends.
			}
			return err
		})
	})
	staging.NoteRemoval(file.Name, err)
}

// end hands the files that did not fit over to a rerun, and ends the job's lease. It must not overlap with other calls.
func (s *stager) end() {
	for _, f := range s.tree.space.takeEnded() {
		written := f.progress.written(f.entry.Size).Len()
		if written == 0 {
			_ = f.endJournal(true)
		}
		s.keepForResume(f.staged(), written)
	}
	s.lease.end(s.tree, s.leftovers.sparesFilesBelowTop)
}
