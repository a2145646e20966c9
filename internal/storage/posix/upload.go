package posix

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// errIncomplete is an upload that has ended without all of its bytes.
var errIncomplete = errors.New("the upload is incomplete")

// upload is a storage.Upload.
type upload struct {
	offset   int64
	class    storageClass
	requests storage.Requests

	path       string
	spec       storage.UploadSpec
	dir        *directory
	name       string
	old        *storage.Info // It is nil if nothing had the name.
	staged     string        // It is empty for an upload in place, and once it is published.
	fd, noteFD int
	// claim, if not empty, is the name that keeps other appends out.
	claim string

	// isReserved says that the staged file has blocks beyond its end.
	isReserved bool
	direct     directFile
	writing    writeLock

	mu     sync.Mutex
	stored ranges.Set
	// cached counts the bytes that have been written through the cache.
	cached atomic.Int64

	// syncing is held during a sync, and guards failure while data arrives.
	syncing sync.Mutex
	// failure ends the upload. It is kept, since the kernel reports a failed sync only once.
	failure error
}

func (u *upload) Offset() int64              { return u.offset }
func (u *upload) Requests() storage.Requests { return u.requests }

func (u *upload) end() int64 {
	if len(u.stored) == 0 {
		return 0
	}
	return u.stored[len(u.stored)-1].End
}

func (u *upload) sync() error {
	u.syncing.Lock()
	defer u.syncing.Unlock()
	if u.failure == nil {
		_, err := syncData(u.fd)
		u.failure = filesError(u.path, "flush", err)
	}
	return u.failure
}

func (u *upload) Checkpoint() (kept ranges.Set, err error) {
	if err := u.renewClaim(); err != nil {
		return nil, err
	}
	u.mu.Lock()
	kept = slices.Clone(u.stored)
	u.mu.Unlock()
	if err := u.sync(); err != nil || u.staged == "" {
		return nil, err
	}
	noted := u.writeNote(kept)
	if !noted {
		return nil, nil
	}
	return kept, nil
}

func (u *upload) Publish(confirm func() error) error {
	size := max(u.end(), u.spec.Size)
	if gaps := u.stored.Complement(size); len(gaps) > 0 {
		return fmt.Errorf("%w: %d of %d bytes are missing, from byte %d on; send it again", errIncomplete, gaps.Len(), size, gaps[0].Start)
	}
	replaces := u.staged != "" && u.old != nil
	if replaces {
		u.inheritAccess()
	}
	if err := u.sync(); err != nil {
		return err
	}
	if replaces {
		if err := confirm(); err != nil {
			_ = unix.Fchmod(u.fd, 0o600) // A restart must be able to write.
			return err
		}
	}
	if u.staged != "" && !u.hasNoForeignData() {
		u.failure = fmt.Errorf("%w: another session has written to it; send it again", errIncomplete)
		return u.failure
	}
	err := u.closeData()
	if err == nil && u.staged != "" {
		err = renameAt(u.dir.fd, u.staged, u.name)
		if err == nil {
			u.staged = ""
			u.removeNote()
		}
	}
	if err == nil {
		err = syncEntry(u.dir.fd, u.name)
	}
	u.failure = filesError(u.path, "put it in place", err)
	return u.failure
}

// hasNoForeignData is false if the file is longer than what this upload has stored, because of a
// failed write or of the session that this one took over from.
func (u *upload) hasNoForeignData() bool {
	file, err := statOpen(u.fd)
	return err == nil && file.Kind == job.File && file.Size == u.end()
}

// closeData reports errors, as network file systems write back and check quotas here.
func (u *upload) closeData() error {
	if u.fd < 0 {
		return nil
	}
	u.direct.close()
	fd := u.fd
	u.fd = -1
	if u.spec.Kind == storage.UploadAppend {
		_ = unix.Flock(fd, unix.LOCK_UN) // A child between fork and exec would keep the lock.
	}
	return unix.Close(fd)
}

func (u *upload) Close(failure error) (kept ranges.Set) {
	defer u.closeAll()
	if u.staged == "" {
		return nil
	}
	if u.failure != nil || len(u.stored) == 0 || storage.IsFatal(failure) {
		u.discard()
		return nil
	}
	u.unreserve()
	if u.spec.Stream && u.old == nil {
		// Unlike a rename, a link cannot replace what another upload has put there meanwhile.
		if err := u.sync(); err == nil && u.hasNoForeignData() && len(u.stored.Complement(u.end())) == 0 {
			_ = linkAt(u.dir.fd, u.staged, u.dir.fd, u.name) // If this fails, the client begins again.
		}
		u.discard()
		return nil
	}
	// The file is released, so that it can be cleaned away while this process lives.
	released := staging.WithoutOwner(u.dir.id, u.staged)
	if err := renameAt(u.dir.fd, u.staged, released); err == nil {
		u.staged = released
		kept, _ = u.Checkpoint() // If this fails, nothing is kept.
	}
	if kept == nil {
		u.discard()
	}
	return kept
}

// discard removes the data. It leaves the note of a stream that was to replace a file,
// because that note keeps the client from resuming on the old version.
func (u *upload) discard() {
	_ = unlinkAt(u.dir.fd, u.staged, 0) // What stays is for `haul clean`.
	if !u.spec.Stream || u.old == nil {
		u.removeNote()
	}
}

func (u *upload) closeAll() {
	_ = u.closeData()
	u.releaseClaim()
	for _, fd := range []int{u.noteFD, u.dir.fd} {
		if fd >= 0 {
			closeQuietly(fd)
		}
	}
}
