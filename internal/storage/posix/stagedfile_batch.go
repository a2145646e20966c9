package posix

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// setVolume says where the file lies, and so whether it may be written by direct I/O.
func (f *stagedFile) setVolume(v *volume) {
	f.volume = v
	if v.writesDirectly() && f.isLarge() {
		f.direct.chooser = &v.writes
	}
}

// WriteBatch leaves a sparse file's pages of zeros to WriteAt, which skips them. It does
// the same with all data once the disk is short of space, which is then freed for one block at a time.
func (f *stagedFile) WriteBatch(parts [][]byte, offset int64) error {
	if f.tree.space.short.Load() || f.entry.Sparse && hasZeroPage(parts) {
		return storage.EachPart(parts, offset, f.WriteAt)
	}
	return f.direct.writeBatch(f, parts, offset)
}

func (f *stagedFile) opensDirect() bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.keepsOpen && f.direct.open(f.fd, unix.O_WRONLY)
}

func (f *stagedFile) writeDirect(parts [][]byte, offset int64) (stored int64, err error) {
	err = f.writing(directIO, func() (err error) {
		if !f.keepsOpen {
			return nil
		}
		stored, err = f.direct.write(f.fd, parts, offset)
		if err == nil && stored > 0 {
			f.noteDirectData(offset, stored)
		}
		return err
	})
	return stored, err
}

// awaitWriteback fails the file if a cached write has not reached storage, since a later sync would not report that again.
func (f *stagedFile) awaitWriteback() error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.fd < 0 {
		return nil
	}
	err := awaitWriteback(f.fd)
	if err == nil || isErrno(err, unix.EINVAL, unix.ENOSYS, unix.ESPIPE) { // NFS may fail a write with any other refusal.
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
