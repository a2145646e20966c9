package posix

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// maxFragments bounds the gaps that an upload may have at one time.
const maxFragments = 1 << 16

// ErrIncomplete is an upload that has ended without all of its bytes.
var ErrIncomplete = errors.New("the upload is incomplete")

// Upload is a file that a foreign client writes, staged or in place. It ends in Close, after Publish or without.
// WriteAt is safe for concurrent use, also with one call of Checkpoint.
type Upload struct {
	offset      int64
	parallelism int

	path       string
	spec       storage.UploadSpec
	dir        *directory
	name       string
	old        *storage.Info // nil if nothing had the name
	staged     string        // empty for an upload in place, and once it has ended
	fd, noteFD int

	mu      sync.Mutex
	stored  ranges.Set
	written int64
	// failure is a failure to flush, which the kernel reports only once.
	failure error
}

func (u *Upload) Offset() int64    { return u.offset }
func (u *Upload) Parallelism() int { return u.parallelism }

func (u *Upload) end() int64 {
	if len(u.stored) == 0 {
		return 0
	}
	return u.stored[len(u.stored)-1].End
}

// WriteAt stores a part, in any order.
func (u *Upload) WriteAt(p []byte, offset int64) error {
	if err := writeFull(u.fd, p, offset); err != nil {
		return singleError(u.path, "write", err)
	}
	size := int64(len(p))
	u.mu.Lock()
	u.stored.Add(ranges.Range{Start: offset, End: offset + size})
	u.written += size
	fragments, due := len(u.stored), u.written/writebackEvery != (u.written-size)/writebackEvery
	u.mu.Unlock()
	if fragments > maxFragments {
		return fmt.Errorf("%w: its blocks leave more than %d gaps; send them in order", ErrIncomplete, maxFragments)
	} else if due {
		startWriteback(u.fd)
	}
	return nil
}

func (u *Upload) sync() error {
	if u.failure == nil {
		_, err := syncData(u.fd)
		u.failure = singleError(u.path, "flush", err)
	}
	return u.failure
}

// Checkpoint flushes, and returns what a later session can then count on.
func (u *Upload) Checkpoint() (kept ranges.Set, err error) {
	u.mu.Lock()
	kept = slices.Clone(u.stored)
	u.mu.Unlock()
	if err := u.sync(); err != nil || u.staged == "" || !u.writeNote(kept) {
		return nil, err
	}
	return kept, nil
}

// Publish checks that no byte is missing, and makes the file durable under its name.
// Confirm has the last word before a file is replaced.
func (u *Upload) Publish(confirm func() error) error {
	size := max(u.end(), u.spec.Size)
	if gaps := u.stored.Complement(size); len(gaps) > 0 {
		return fmt.Errorf("%w: %d of %d bytes are missing, from byte %d on; send it again", ErrIncomplete, gaps.Len(), size, gaps[0].Start)
	}
	replaces := u.staged != "" && u.old != nil
	if replaces { // as far as the storage and the user's groups allow
		if inGroup(int(u.old.GID)) {
			_ = unix.Fchown(u.fd, keepID, int(u.old.GID))
		}
		_ = unix.Fchmod(u.fd, u.old.Mode&0o777)
	}
	if err := u.sync(); err != nil {
		return err
	}
	if replaces {
		if err := confirm(); err != nil {
			_ = unix.Fchmod(u.fd, 0o600) // a restart must be able to write
			return err
		}
	}
	if u.staged != "" && !u.hasNoForeignData() {
		u.failure = fmt.Errorf("%w: another session has written to it; send it again", ErrIncomplete)
		return u.failure
	}
	err := u.closeData()
	if err == nil && u.staged != "" {
		if err = renameAt(u.dir.fd, u.staged, u.name); err == nil {
			u.staged = ""
			u.removeNote()
		}
	}
	if err == nil {
		err = syncEntry(u.dir.fd, u.name)
	}
	u.failure = singleError(u.path, "put it in place", err)
	return u.failure
}

// hasNoForeignData is false if a failed write, or the session that this one took over from, has gone further.
func (u *Upload) hasNoForeignData() bool {
	file, err := statOpen(u.fd)
	return err == nil && file.Kind == job.File && file.Size == u.end()
}

// closeData reports errors, as network file systems write back and check quotas here.
func (u *Upload) closeData() error {
	if u.fd < 0 {
		return nil
	}
	fd := u.fd
	u.fd = -1
	if u.spec.Kind == storage.UploadAppend {
		_ = unix.Flock(fd, unix.LOCK_UN) // a child between fork and exec would keep it
	}
	return unix.Close(fd)
}

// Close leaves an upload that was not published where its client will look for it, unless
// failure says that the storage is full. It returns what a restart can count on.
func (u *Upload) Close(failure error) (kept ranges.Set) {
	defer u.release()
	if u.staged == "" {
		return nil
	}
	if u.failure != nil || len(u.stored) == 0 || storage.IsFatal(failure) {
		u.discard()
		return nil
	}
	if u.spec.Stream && u.old == nil {
		// Unlike a rename, a link cannot replace what another upload has put there meanwhile.
		if u.sync() == nil && u.hasNoForeignData() && len(u.stored.Complement(u.end())) == 0 {
			_ = unix.Linkat(u.dir.fd, u.staged, u.dir.fd, u.name, 0) // or else the client begins again
		}
		u.discard()
		return nil
	}
	// The file is let go, so that it can be cleaned away while this process lives.
	if ownerless := staging.WithoutOwner(u.dir.id, u.staged); renameAt(u.dir.fd, u.staged, ownerless) == nil {
		u.staged = ownerless
		kept, _ = u.Checkpoint() // then nothing is kept
	}
	if kept == nil {
		u.discard()
	}
	return kept
}

// discard leaves the note of a stream that was to replace a file, which keeps its client from resuming on that.
func (u *Upload) discard() {
	_ = unlinkAt(u.dir.fd, u.staged, 0) // what stays is for `haul clean`
	if !u.spec.Stream || u.old == nil {
		u.removeNote()
	}
}

func (u *Upload) release() {
	_ = u.closeData()
	for _, fd := range []int{u.noteFD, u.dir.fd} {
		if fd >= 0 {
			closeQuietly(fd)
		}
	}
}
