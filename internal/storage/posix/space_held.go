package posix

import (
	"context"

	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// maxFutileRequests for one step show that the room which held files give up goes elsewhere.
const maxFutileRequests = 16

// offeredTo returns how much space the job's held files would give up for a file. The caller holds none of this package's locks.
func (s *space) offeredTo(path string) int64 {
	holder := s.holder.Load()
	if holder == nil {
		return 0
	}
	return (*holder).Offers(path)
}

// retryWithHeldRoom repeats a step that has found no space, for as long as held files can give up all that a path needs.
// No step of a commit may use it, since the holder's own lock may be held then.
func (s *space) retryWithHeldRoom(path string, needed int64, err error, step func() error) error {
	for range maxFutileRequests {
		holder := s.holder.Load()
		if !isFull(err) || holder == nil || (*holder).Offers(path) < max(needed, 1) {
			return err
		}
		(*holder).GiveUp(min(needed, trimSize) + nameSpace)
		err = step()
	}
	if isFull(err) {
		s.holder.Store(nil)
	}
	return err
}

func (c *spaceChecker) UseHolder(holder storage.RoomHolder) {
	c.stager.tree.space.holder.Store(&holder)
}

func (c *spaceChecker) Shorten(_ context.Context, file storage.Staged, size int64) error {
	if !staging.IsData(file.Name) {
		return errSharedFile
	}
	return c.stager.tree.at(file.Path, func(dir *directory, _ string) error {
		fd, err := openAt(dir.fd, file.Name, forWriting, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		return truncate(fd, size)
	})
}
