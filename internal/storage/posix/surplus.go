package posix

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
)

// surplus is a staged file that does not fit, and may give back its room. The room's giving guards it.
type surplus struct {
	file *stagedFile
	// data is what takes up room in it, once measured.
	data     ranges.Set
	measured bool
}

// held returns how much it could give back.
func (s *surplus) held() int64 {
	if s.measured {
		return s.data.Len()
	}
	f := s.file
	// Taking the lock waits for the writes that are under way, and no further one is allowed.
	f.mu.Lock()
	defer f.mu.Unlock()
	s.measured = true
	_ = s.use(func(_ *directory, fd int) error { // one that cannot be opened has nothing to give
		s.data = dataIn(fd, ranges.Range{End: f.entry.Size}, sentGap)
		return nil
	})
	for _, gap := range f.writtenRanges().Complement(f.entry.Size) {
		s.data.Remove(gap)
	}
	return s.data.Len()
}

func (s *surplus) use(do func(dir *directory, fd int) error) error {
	f := s.file
	return f.dest.at(f.entry.Path, func(dir *directory, _ string) error {
		fd, err := openAt(dir.fd, f.name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		return do(dir, fd)
	})
}

// cut takes up to so much data off the file's end, and returns how much that was.
func (s *surplus) cut(amount int64) (freed int64) {
	if s.held() == 0 {
		return 0
	}
	f := s.file
	tail := ranges.Range{End: f.entry.Size}
	for _, extent := range slices.Backward(s.data) {
		tail.Start = max(extent.Start, extent.End-amount)
		if amount -= extent.End - tail.Start; amount == 0 {
			break
		}
	}
	err := s.use(func(dir *directory, fd int) error {
		if err := f.dropFromJournal(dir, tail.Start); err != nil {
			return err
		}
		return uninterrupted(func() error { return unix.Ftruncate(fd, tail.Start) })
	})
	if err != nil {
		s.data = nil
		return 0
	}
	f.tracking.Lock()
	defer f.tracking.Unlock()
	f.unwritten.Add(tail)
	return s.data.Remove(tail)
}

// needs is the room that a file has yet to get, or more.
func (f *stagedFile) needs() int64 {
	if f.entry.Size < resumable {
		return f.entry.Size
	}
	f.tracking.Lock()
	defer f.tracking.Unlock()
	return f.unwritten.Len()
}

func (f *stagedFile) overflowed() error {
	f.tracking.Lock()
	defer f.tracking.Unlock()
	return f.overflow
}

// noteOverflow takes a worded error, and does nothing unless that says that storage is full.
func (f *stagedFile) noteOverflow(err error) {
	if err == nil || !isFull(err) {
		return
	}
	f.tracking.Lock()
	f.overflow = cmp.Or(f.overflow, err)
	f.tracking.Unlock()
	f.dest.room.overflow(f)
}

// tryGrowing finds out whether a file too is out of room, by writing zeros where its data is yet to
// come. It may have room of its own, or lie under another quota. Any failure is the file's.
func (f *stagedFile) tryGrowing() {
	f.mu.Lock()
	defer f.mu.Unlock()
	gaps := f.writtenRanges().Complement(f.entry.Size)
	if len(gaps) == 0 || f.reopen() != nil {
		return
	}
	var err error
	end := min(gaps[0].End, gaps[0].Start+writeRoom)
	for at := gaps[0].Start; at < end && err == nil; at += int64(len(zeros)) {
		err = writeFull(f.fd, zeros[:min(end-at, int64(len(zeros)))], at)
	}
	if err == nil && !f.held {
		err = f.flushAndClose()
	}
	if err == nil {
		return
	}
	err = f.dest.fail(f.entry.Path, "write", err)
	f.tracking.Lock()
	f.overflow = cmp.Or(f.overflow, err)
	f.tracking.Unlock()
	f.noteOverflow(err)
}

// letGo leaves what remains of a file that did not fit to a rerun.
func (f *stagedFile) letGo() {
	held := f.writtenRanges().Len()
	if held == 0 {
		_ = f.endJournal(true)
	}
	f.dest.KeepForResume(context.TODO(), storage.Staged{Path: f.entry.Path, Name: f.name}, held)
}
