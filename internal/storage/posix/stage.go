package posix

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	// A file of this size is worth a flush of its own.
	largeFile = 1 << 20
	// writebackEvery starts the disk on a large file as it arrives, so that the
	// flush at its end has little left to do.
	writebackEvery = 8 << 20
)

type stagedFile struct {
	dest   *Dest
	entry  *job.Entry
	volume *volume
	name   string

	// resumed holds anything where it has not been written.
	resumed bool
	// lender, if set, names another job's file beside it, from which it is filled.
	lender string
	// written counts bytes, and writes the calls that have been begun.
	written, writes atomic.Int64
	sealed          atomic.Bool
	// skipped says that zeros were left unwritten.
	skipped atomic.Bool

	tracking  sync.Mutex
	unwritten ranges.Set
	// overflow says why the file does not fit. It can then never be finished, as it may give back its room.
	overflow error

	journal                 sync.Mutex
	hasJournal, journalOver bool
	journalClaims           int64
	// checkpointErr is kept, since storage may report a lost write to one flush only.
	checkpointErr error

	mu sync.RWMutex
	fd int // -1 while closed
	// held says that fd is one of the spareDescriptors, and may stay open.
	held      bool
	discarded bool
}

var errDiscarded = errors.New("the staged file was discarded")

func refuseStagingName(dir *directory, name string) error {
	if _, staged := parseStagingName(dir.id, name); staged {
		return &job.Error{Code: job.ErrFailed, Cause: "haul keeps this name for its own unfinished files at the destination", Remedy: "rename it"}
	}
	return nil
}

// Create begins a new version of e, which must not change meanwhile.
func (d *Dest) Create(ctx context.Context, e *job.Entry) (storage.Writer, error) {
	f, err := d.stage(e)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *Dest) stage(e *job.Entry) (*stagedFile, error) {
	d.takeLease()
	d.room.provide(e.Size, nameRoom)
	f := &stagedFile{dest: d, entry: e, fd: -1}
	if e.Size >= resumable {
		f.unwritten = ranges.Whole(e.Size)
	}
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, name string) (err error) {
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		f.volume = d.volumeOf(dir)
		if e.Kind == job.Symlink {
			f.name = stagingName(dir.id, e, linkSuffix)
			return uninterrupted(func() error { return unix.Symlinkat(e.Target, dir.fd, f.name) })
		}
		f.name = stagingName(dir.id, d.stagedAs(e), dataSuffix)
		f.fd, err = openAt(dir.fd, f.name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600)
		return err
	})
	if err != nil {
		return nil, d.fail(e.Path, "create it", err)
	}
	f.held = f.fd >= 0 && spareDescriptors().TryAcquire(1)
	if err := f.reserve(); err != nil {
		f.Discard()
		return nil, d.fail(e.Path, "make room for it", err)
	}
	d.room.add(f)
	return f, nil
}

func (f *stagedFile) Open() (storage.Reader, error) { return f.openBeside(f.name) }

func (f *stagedFile) openBeside(name string) (storage.Reader, error) {
	r := &fileReader{version: &storage.Info{Entry: *f.entry}, staged: true, end: "destination"}
	err := f.dest.at(f.entry.Path, func(dir *directory, _ string) (err error) {
		r.fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (f *stagedFile) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.writeAt(p, offset); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (f *stagedFile) writeAt(p []byte, offset int64) error {
	return f.writing(func() error { return f.write(p, offset) })
}

// writing calls write while the descriptor is open, and again if room can be made for it.
func (f *stagedFile) writing(write func() error) error {
	room := &f.dest.room
	f.writes.Add(1)
	if room.isShort() {
		room.provide(f.needs(), min(f.entry.Size, writeRoom))
	}
	room.small.count(f, 1)
	refusal, err := f.writeOnce(write)
	if refusal != nil {
		refusal = room.persevere(f, refusal, func() error {
			if !f.mayWriteAgain() {
				err = refusal
				return nil
			}
			refusal, err = f.writeOnce(write)
			return refusal
		})
	}
	if !isFull(refusal) {
		room.small.count(f, -1)
	}
	err = cmp.Or(refusal, err)
	if err == nil {
		room.noteSuccess()
		return nil
	}
	err = f.dest.fail(f.entry.Path, "write", err)
	f.noteOverflow(err)
	return err
}

// writeOnce returns the error of write apart from any other.
func (f *stagedFile) writeOnce(write func() error) (refusal, err error) {
	// A local file system takes one write to a file at a time, and lets the
	// other writers spin for its lock.
	if f.volume.class == sharedStorage {
		f.mu.RLock()
		if f.held && f.overflowed() == nil {
			defer f.mu.RUnlock()
			return write(), nil
		}
		f.mu.RUnlock()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cmp.Or(f.overflowed(), f.reopen()); err != nil {
		return nil, err
	}
	if err := write(); err != nil {
		return err, nil
	}
	if !f.held && f.written.Load() < f.entry.Size {
		return nil, f.flushAndClose()
	}
	return nil, nil
}

// mayWriteAgain is false where a write's error may be that of an earlier one, as on NFS, which reports it only once.
func (f *stagedFile) mayWriteAgain() bool {
	return f.volume.class != sharedStorage || f.writes.Load() == 1
}

func (f *stagedFile) write(p []byte, offset int64) (err error) {
	if f.entry.Sparse && !f.resumed {
		err = f.writeSparsely(p, offset)
	} else {
		err = writeFull(f.fd, p, offset)
	}
	if err == nil {
		f.wrote(offset, len(p))
	}
	return err
}

func (f *stagedFile) wrote(offset int64, length int) {
	size := int64(length)
	f.noteWritten(ranges.Range{Start: offset, End: offset + size})
	f.dest.written.Add(size)
	if total := f.written.Add(size); total/writebackEvery != (total-size)/writebackEvery && f.dest.needsFlush(f.volume) {
		f.spareCache()
		startWriteback(f.fd)
	}
}

func (f *stagedFile) reopen() error {
	if f.discarded {
		return errDiscarded
	}
	if f.fd >= 0 {
		return nil
	}
	err := f.dest.at(f.entry.Path, func(dir *directory, _ string) (err error) {
		f.fd, err = openAt(dir.fd, f.name, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		return err
	})
	f.held = err == nil && spareDescriptors().TryAcquire(1)
	return err
}

// flushAndClose gives up the descriptor before the file's turn to be flushed.
// An error in writing it back might then go unseen, so it is flushed now,
// unless a flush of its whole volume would report that error.
func (f *stagedFile) flushAndClose() error {
	if f.volume.fd >= 0 || !f.dest.needsFlush(f.volume) {
		f.volume.owed.Store(f.dest.needsFlush(f.volume))
		return f.close()
	}
	return errors.Join(f.flush(), f.close())
}

func cannotFlush(err error) bool { return isAny(err, unix.EINVAL, unix.ENOTSUP, unix.ENOSYS) }

func (f *stagedFile) flush() error {
	err := flushFile(f.fd)
	if cannotFlush(err) {
		f.dest.notDurable.Store(true)
		f.dest.noticeOnce("flush", f.entry.Path, "the destination cannot flush files, so a crash there could lose the last of them")
		return nil
	}
	f.spareCache()
	return err
}

// close reports errors, as network file systems write back and check quotas here.
func (f *stagedFile) close() error {
	if f.fd < 0 {
		return nil
	}
	if f.held {
		spareDescriptors().Release(1)
	}
	fd := f.fd
	f.fd, f.held = -1, false
	return unix.Close(fd)
}

// extend gives a file that ends in zeros its size. The caller holds mu.
func (f *stagedFile) extend() error {
	if err := f.reopen(); err != nil || !f.entry.Sparse && !f.skipped.Load() {
		return err
	}
	return uninterrupted(func() error { return unix.Ftruncate(f.fd, f.entry.Size) })
}

func (f *stagedFile) Seal() error {
	f.dest.room.finish(f)
	if err := cmp.Or(f.overflowed(), f.endJournal(true)); err != nil {
		return err
	}
	err := f.seal()
	f.sealed.Store(err == nil)
	return err
}

func (f *stagedFile) seal() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.dest
	if f.entry.Kind == job.File {
		if err := f.extend(); err != nil {
			return d.fail(f.entry.Path, "write", err)
		}
	}
	err := d.at(f.entry.Path, func(dir *directory, _ string) error { return d.stamp(dir, f.name, f.fd, f.entry) })
	if err != nil || f.fd < 0 {
		return d.fail(f.entry.Path, "set its metadata", err)
	}
	if f.held && d.needsFlush(f.volume) && (f.entry.Size >= largeFile || !f.volume.flushedWhole()) {
		return nil // Publish flushes it
	}
	return d.fail(f.entry.Path, "write", f.flushAndClose())
}

func (f *stagedFile) Discard() {
	if !f.giveOver() {
		return
	}
	f.dest.room.remove(f)
	_ = f.endJournal(true)
	f.dest.discard(storage.Staged{Path: f.entry.Path, Name: f.name})
	f.dest.room.small.forget(f)
}

// giveOver allows no further writes, and reports whether this call was the first.
func (f *stagedFile) giveOver() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := !f.discarded
	f.discarded = true
	_ = f.close() // it is removed, or a rerun checks what is there
	return first
}

// removeUnnoticed leaves the directory's mode and time as they are, since a
// rerun may have finished it while the job that was cut still lingered.
func removeUnnoticed(dir int, name string) error {
	return unnoticed(dir, func() error { return unlinkAt(dir, name, 0) })
}

func unnoticed(dir int, remove func() error) error {
	before, err := statOpen(dir)
	if err != nil {
		return err
	}
	if err = remove(); isAny(err, unix.EACCES) && isMine(&before) {
		unlock(dir, ".", &before)
		err = errors.Join(remove(), chmodAt(dir, ".", before.Mode))
	}
	if err == nil {
		_ = setModTime(dir, ".", before.ModTime) // only its owner may
	}
	return err
}
