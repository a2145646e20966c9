package posix

import (
	"slices"

	"haul/internal/ranges"
)

// oversizedFile is a staged file that does not fit, and may give back its space. It is guarded by space.trimming.
type oversizedFile struct {
	file *stagedFile
	// data is what takes up space in it, once measured.
	data     ranges.Set
	measured bool
}

// allocated returns how much space the file could give back.
func (o *oversizedFile) allocated() int64 {
	if o.measured {
		return o.data.Len()
	}
	f := o.file
	// Taking the lock waits for the writes that are under way, and no further one is allowed.
	f.mu.Lock()
	defer f.mu.Unlock()
	o.measured = true
	_ = o.open(func(_ *directory, fd int) error { // A file that cannot be opened has nothing to give.
		o.data = dataIn(fd, ranges.Range{End: f.entry.Size}, sentGap)
		return nil
	})
	for _, gap := range f.progress.written(f.entry.Size).Complement(f.entry.Size) {
		o.data.Remove(gap)
	}
	return o.data.Len()
}

func (o *oversizedFile) open(use func(dir *directory, fd int) error) error {
	return o.file.inDir(func(dir *directory) error {
		fd, err := openAt(dir.fd, o.file.name, forWriting, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		return use(dir, fd)
	})
}

// trim takes up to so much data off the file's end, and returns how much that was.
func (o *oversizedFile) trim(amount int64) (freed int64) {
	if o.allocated() == 0 {
		return 0
	}
	f := o.file
	tail := ranges.Range{End: f.entry.Size}
	for _, extent := range slices.Backward(o.data) {
		tail.Start = max(extent.Start, extent.End-amount)
		amount -= extent.End - tail.Start
		if amount == 0 {
			break
		}
	}
	err := o.open(func(dir *directory, fd int) error {
		if err := f.dropFromJournal(dir, tail.Start); err != nil {
			return err
		}
		return truncate(fd, tail.Start)
	})
	if err != nil {
		o.data = nil
		return 0
	}
	f.progress.update(func(unwritten *ranges.Set) { unwritten.Add(tail) })
	return o.data.Remove(tail)
}
