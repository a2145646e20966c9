package posix

import (
	"bytes"
	"cmp"

	"haul/internal/ranges"
	"haul/internal/storage"
)

func (f *stagedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.writing(cachedIO, func() error { return f.write(p, offset) }); err != nil {
		return 0, err
	}
	return len(p), nil
}

// writing calls write while the descriptor is open, and again if space can be made for it.
func (f *stagedFile) writing(mode ioMode, write func() error) error {
	space := &f.tree.space
	f.writes.Add(1)
	if space.short.Load() {
		space.freeAhead(spaceNeeded(f), min(f.entry.Size, writeSpace))
	}
	space.small.count(f, 1)
	writeErr, err := f.writeOnce(mode, write)
	if writeErr != nil {
		writeErr = space.retryIfFull(f, writeErr, func() error {
			// The error may be that of an earlier write, as on NFS, which reports it only once.
			if f.volume.class == sharedStorage && f.writes.Load() > 1 {
				err = writeErr
				return nil
			}
			writeErr, err = f.writeOnce(mode, write)
			return writeErr
		})
	}
	if !isFull(writeErr) {
		space.small.count(f, -1)
	}
	err = cmp.Or(writeErr, err)
	if err == nil {
		space.noteSuccess()
		return nil
	}
	err = f.tree.fail(f.entry.Path, "write", err)
	space.noteIfFull(f, err)
	return err
}

// writeOnce returns the error of write apart from any other.
func (f *stagedFile) writeOnce(mode ioMode, write func() error) (writeErr, err error) {
	isShared := f.mu.share(mode, f.volume.class)
	if isShared {
		if f.keepsOpen && f.progress.err() == nil {
			defer f.mu.RUnlock()
			return write(), nil
		}
		f.mu.RUnlock()
	}
	f.mu.exclude(mode)
	defer f.mu.Unlock()
	if err := cmp.Or(f.progress.err(), f.reopen()); err != nil {
		return nil, err
	}
	if err := write(); err != nil {
		return err, nil
	}
	if !f.keepsOpen && f.written.Load() < f.entry.Size {
		return nil, f.closeEarly()
	}
	return nil, nil
}

func (f *stagedFile) write(p []byte, offset int64) (err error) {
	if f.entry.Sparse && !f.resumed {
		err = writeSparsely(f.fd, p, offset)
	} else {
		err = writeFull(f.fd, p, offset)
	}
	if err == nil {
		f.noteData(offset, int64(len(p)))
	}
	return err
}

// noteData counts data that has been written, and starts writing it back from time to time.
func (f *stagedFile) noteData(offset, size int64) {
	f.noteFilled(ranges.Range{Start: offset, End: offset + size})
	f.stager.written.Add(size)
	total := f.written.Add(size)
	if total/writebackEvery != (total-size)/writebackEvery && f.volume.needsSync {
		f.limitCache()
		startWriteback(f.fd)
	}
}

// noteDirectData counts data that has been written round the cache.
func (f *stagedFile) noteDirectData(offset, size int64) {
	f.noteFilled(ranges.Range{Start: offset, End: offset + size})
	f.written.Add(size)
}

// noteFilled takes a range that now has its contents, be they data or a hole.
func (f *stagedFile) noteFilled(r ranges.Range) {
	if f.isResumable() {
		f.progress.update(func(unwritten *ranges.Set) { unwritten.Remove(r) })
	}
}

// Zero costs nothing in a new file, which Seal brings to its size.
func (f *stagedFile) Zero(r ranges.Range) error {
	f.progress.noteHole(r)
	if !f.resumed {
		f.needsExtending.Store(true)
		f.noteFilled(r)
		return nil
	}
	return f.writing(cachedIO, func() error {
		err := punchHole(f.fd, r)
		if err != nil {
			err = f.writeZeros(r)
		}
		if err == nil {
			f.noteFilled(r)
		}
		return err
	})
}

// writeZeros skips what is zero already, as that may be a hole that storage does not report.
func (f *stagedFile) writeZeros(r ranges.Range) error {
	for _, stale := range dataIn(f.fd, r, sentGap) {
		for at := stale.Start; at < stale.End; at += int64(len(zeros)) {
			p := zeros[:min(stale.End-at, int64(len(zeros)))]
			if holdsBytes(f.fd, p, at) {
				continue
			}
			if err := f.write(p, at); err != nil {
				return err
			}
		}
	}
	return nil
}

// CopyFrom shares the blocks where storage can. It reads them back, as the old
// version may have been written to since p was read, in a way that its times do not show.
func (f *stagedFile) CopyFrom(basis storage.Reader, p []byte, offset int64) error {
	if storage.IsZero(p) {
		return f.Zero(ranges.Range{Start: offset, End: offset + int64(len(p))})
	}
	old, isFile := basis.(*fileReader)
	return f.writing(cachedIO, func() error {
		if isFile && !f.entry.Sparse {
			if err := copyRange(old.fd, f.fd, offset, len(p)); err == nil && holdsBytes(f.fd, p, offset) {
				f.noteData(offset, int64(len(p)))
				return nil
			}
		}
		return f.write(p, offset)
	})
}

// writeSparsely leaves out the pages of zeros, so that a file's small holes stay holes too.
func writeSparsely(fd int, p []byte, offset int64) error {
	for pages, at := range storage.NonZeroRuns(p, offset, pageSize) {
		if err := writeFull(fd, pages, at); err != nil {
			return err
		}
	}
	return nil
}

// holdsBytes reports whether a file has p at an offset.
func holdsBytes(fd int, p []byte, offset int64) bool {
	buf := streamBuffers.Get().(*[streamBufferSize]byte)
	defer streamBuffers.Put(buf)
	there := buf[:min(len(p), len(buf))]
	return readFull(fd, there, offset) == nil && bytes.Equal(there, p)
}
