package posix

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// setVolume says where the file lies, and so whether it may be written by direct I/O.
func (f *stagedFile) setVolume(v *volume) {
	f.volume = v
	if v.class != memoryStorage && !v.cachesToCompress && f.entry.Size >= largeFile {
		f.direct.chooser = &v.writes
	}
}

// WriteBatch writes to a large file by direct I/O, unless the cache has proved faster.
func (f *stagedFile) WriteBatch(parts [][]byte, offset int64) error {
	chooser := f.direct.chooser
	if chooser == nil || !isAligned(parts, offset) || f.entry.Sparse && hasZeroPage(parts) {
		return storage.EachPart(parts, offset, f.WriteAt)
	}
	mode := chooser.begin()
	err := f.writeIn(mode, parts, offset)
	trialEnded := chooser.end(mode, lengthOf(parts))
	if !trialEnded {
		return err
	}
	defer chooser.judgeTrial()
	if err != nil {
		return err
	}
	return f.awaitWriteback()
}

func (f *stagedFile) writeIn(mode ioMode, parts [][]byte, offset int64) error {
	if mode == cachedIO {
		return storage.EachPart(parts, offset, f.WriteAt)
	}
	whole, tail := splitTail(parts)
	length := lengthOf(whole)
	isWritten := false
	err := f.writing(directIO, func() error {
		if !f.keepsOpen || !f.direct.open(f.fd, unix.O_WRONLY) {
			return nil
		}
		err := f.direct.write(slices.Clone(whole), offset)
		if errors.Is(err, errNoDirectIO) {
			return nil
		}
		isWritten = err == nil
		if isWritten {
			f.noteDirectData(offset, length)
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case !isWritten:
		return storage.EachPart(parts, offset, f.WriteAt)
	case len(tail) > 0:
		_, err = f.WriteAt(tail, offset+length)
	}
	return err
}

// awaitWriteback fails the file if a cached write has not reached storage, since a later sync would not report that again.
func (f *stagedFile) awaitWriteback() error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.fd < 0 {
		return nil
	}
	err := awaitWriteback(f.fd)
	if isRefusal(err) {
		return nil
	}
	err = f.tree.fail(f.entry.Path, "flush", err)
	f.tree.space.noteIfFull(f, err)
	f.journal.mu.Lock()
	defer f.journal.mu.Unlock()
	f.journal.err = cmp.Or(f.journal.err, err) // No checkpoint may vouch for the lost pages.
	return err
}

func hasZeroPage(parts [][]byte) bool {
	for _, part := range parts {
		for page := range slices.Chunk(part, pageSize) {
			if storage.IsZero(page) {
				return true
			}
		}
	}
	return false
}
