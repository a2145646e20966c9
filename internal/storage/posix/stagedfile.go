package posix

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	// largeFile is the least size that is worth a sync of its own.
	largeFile = 1 << 20
	// minResumable is the least of an unfinished file that is worth checking instead of sending again.
	minResumable = 1 << 20
	// writebackEvery starts the disk on a large file as it arrives, so that the sync at its end has little left to do.
	writebackEvery = 8 << 20
)

// spareDescriptors are those that all jobs together may keep open on staged
// files. Without one, a file is opened again for each write.
var spareDescriptors = sync.OnceValue(func() *semaphore.Weighted {
	return semaphore.NewWeighted(int64(descriptorShare()))
})

var errDiscarded = errors.New("the staged file was discarded")

// stagedFile is a storage.Writer and a storage.Resumed. Its locks are taken in the order mu, journal.mu, progress.mu.
type stagedFile struct {
	stager *stager
	tree   *destTree
	entry  *job.Entry
	volume *volume
	name   string

	// resumed says that the file was adopted, and so may hold anything where this job has not written.
	resumed bool
	// basis, if set, names another job's file beside this one, from which this one is filled.
	basis string
	// written counts bytes, and writes counts the calls that have been begun.
	written, writes atomic.Int64
	sealed          atomic.Bool
	// needsExtending says that the file may be shorter than its entry, as when zeros were left unwritten.
	needsExtending atomic.Bool

	progress progress
	journal  journalState

	mu writeLock
	// fd is -1 while the file is closed.
	fd int
	// keepsOpen says that fd is one of the spareDescriptors, and need not be closed between writes.
	keepsOpen bool
	discarded bool
	// direct is open only while keepsOpen is set.
	direct directFile
}

// progress is how far a staged file has got. It is safe for concurrent use.
type progress struct {
	mu sync.Mutex
	// unwritten is kept up only for a file that is large enough to be resumed.
	unwritten ranges.Set
	// holes are the large ones among the ranges that have been written.
	holes ranges.Set
	// failure says why the file does not fit. It can then never be finished, as it may be truncated for other files.
	failure error
}

func (p *progress) written(size int64) ranges.Set {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unwritten.Complement(size)
}

// worthChecking is what has been written, without the holes. A rerun has those named again faster than it could compare them.
func (p *progress) worthChecking(size int64) ranges.Set {
	p.mu.Lock()
	defer p.mu.Unlock()
	data := p.unwritten.Complement(size)
	for _, hole := range p.holes {
		data.Remove(hole)
	}
	return data
}

func (p *progress) noteHole(r ranges.Range) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.Len() > keptGap && len(p.holes) < maxExtents {
		p.holes.Add(r)
	}
}

func (p *progress) update(change func(unwritten *ranges.Set)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.unwritten)
}

func (p *progress) err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failure
}

func (p *progress) fail(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.failure = cmp.Or(p.failure, err)
}

func (f *stagedFile) isResumable() bool { return f.entry.Size >= minResumable && !f.entry.Unsized }

// isLarge takes a stream for a large file.
func (f *stagedFile) isLarge() bool { return f.entry.Unsized || f.entry.Size >= largeFile }

func (f *stagedFile) staged() storage.Staged { return storage.Staged{Path: f.entry.Path, Name: f.name} }

// inDir calls use with the directory that holds the file.
func (f *stagedFile) inDir(use func(dir *directory) error) error {
	return f.tree.at(f.entry.Path, func(dir *directory, _ string) error { return use(dir) })
}

func (f *stagedFile) Open() (storage.Reader, error) { return f.openBeside(f.name) }

func (f *stagedFile) openBeside(name string) (storage.Reader, error) {
	r := &fileReader{version: &storage.Info{Entry: *f.entry}, staged: true, end: "destination"}
	err := f.inDir(func(dir *directory) (err error) {
		r.fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (f *stagedFile) Contents(use func(fileset.Contents)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.extend(); err == nil { // Seal reports a failure.
		use(&openFile{f.fd, &storage.Info{Entry: *f.entry}})
	}
}

func (f *stagedFile) ID() storage.FileID {
	f.mu.RLock()
	defer f.mu.RUnlock()
	var info storage.Info
	var err error
	if f.fd >= 0 {
		info, err = statCached(f.fd)
	} else {
		err = f.inDir(func(dir *directory) (err error) {
			info, err = describe(dir.fd, f.name, unix.AT_SYMLINK_NOFOLLOW)
			return err
		})
	}
	if err != nil {
		return storage.FileID{}
	}
	return info.ID
}

// reopen opens the file if it is closed. The caller holds mu, or has the file to itself, as for all uses of fd.
func (f *stagedFile) reopen() error {
	if f.discarded {
		return errDiscarded
	}
	if f.fd >= 0 {
		return nil
	}
	err := f.inDir(func(dir *directory) (err error) {
		f.fd, err = openAt(dir.fd, f.name, unix.O_RDWR|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		return err
	})
	f.keepsOpen = err == nil && spareDescriptors().TryAcquire(1)
	return err
}

// closeEarly gives up the descriptor before the file's turn to be synced. An error in writing the file
// back might then go unseen, so it is synced now, unless a sync of its whole volume would report that error.
func (f *stagedFile) closeEarly() error {
	if f.volume.fd >= 0 || !f.volume.needsSync {
		f.volume.pending.Store(f.volume.needsSync)
		return f.close()
	}
	return errors.Join(f.sync(), f.close())
}

func (f *stagedFile) sync() error {
	err := f.stager.syncer.syncFile(f.fd, f.entry.Path)
	f.limitCache()
	return err
}

// limitCache drops the pages that have reached storage, once the job has had its share of the page cache.
func (f *stagedFile) limitCache() {
	if f.volume.class != memoryStorage && f.isLarge() && f.stager.written.Load() > cacheShare {
		dropCached(f.fd)
	}
}

// syncAndDropCache prepares a file that another job has written for being checked. The cache
// may hold pages that failed to reach storage, and that no later sync would write again.
func (f *stagedFile) syncAndDropCache() error {
	if !f.volume.needsSync {
		return nil
	}
	defer dropCached(f.fd)
	return f.sync()
}

// close reports errors, as network file systems write back and check quotas here.
func (f *stagedFile) close() error {
	if f.fd < 0 {
		return nil
	}
	f.direct.close()
	if f.keepsOpen {
		spareDescriptors().Release(1)
	}
	fd := f.fd
	f.fd, f.keepsOpen = -1, false
	return unix.Close(fd)
}

// extend opens the file, and gives it its size if it ends in zeros. The caller holds mu.
func (f *stagedFile) extend() error {
	if err := f.reopen(); err != nil || !f.entry.Sparse && !f.needsExtending.Load() {
		return err
	}
	return truncate(f.fd, f.entry.Size)
}

func (f *stagedFile) Seal() error {
	f.tree.space.stopGrowing(f)
	if err := cmp.Or(f.progress.err(), f.endJournal(true)); err != nil {
		return err
	}
	err := f.seal()
	f.sealed.Store(err == nil)
	return err
}

func (f *stagedFile) seal() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.direct.close()
	if f.entry.Kind == job.File {
		if err := f.extend(); err != nil {
			return f.tree.fail(f.entry.Path, "write", err)
		}
	}
	err := f.inDir(func(dir *directory) error { return f.stager.metadata.setOnStaged(dir, f.name, f.fd, f.entry) })
	if err != nil || f.fd < 0 {
		return f.tree.fail(f.entry.Path, "set its metadata", err)
	}
	syncsSingly := f.keepsOpen && f.volume.needsSync && (f.isLarge() || f.volume.claimSingleSync())
	if syncsSingly {
		return nil // Stage syncs and closes it.
	}
	return f.tree.fail(f.entry.Path, "write", f.closeEarly())
}

func (f *stagedFile) Discard() {
	first := f.stopWrites()
	if !first {
		return
	}
	f.tree.space.untrack(f)
	_ = f.endJournal(true)
	f.tree.discard(f.staged())
	f.tree.space.small.forget(f)
}

// stopWrites closes the file for good, and reports whether this call was the first.
func (f *stagedFile) stopWrites() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	first := !f.discarded
	f.discarded = true
	_ = f.close() // The file is removed, or else a rerun checks what is there.
	return first
}

// KeepForResume is Discard, unless the file is whole or holds enough for a rerun to carry on.
func (f *stagedFile) KeepForResume() {
	if !f.isWorthKeeping() {
		f.Discard()
		return
	}
	defer f.tree.space.small.forget(f)
	_ = f.Checkpoint() // A rerun checks what is there.
	_ = f.endJournal(false)
	first := f.stopWrites()
	if !first {
		return
	}
	held := f.tree.space.holdUntilEnd(f)
	if !held {
		f.stager.keepForResume(f.staged(), f.entry.Size)
	}
}

func (f *stagedFile) isWorthKeeping() bool {
	if !f.isResumable() {
		return f.entry.Kind == job.File && !f.entry.Unsized && (f.resumed || f.sealed.Load())
	}
	return f.resumed || f.progress.written(f.entry.Size).Len() >= minResumable
}

// abandon ends a file that storage has refused. What it holds is kept if the fault is not the file's own.
func (f *stagedFile) abandon(cause error) {
	f.sealed.Store(false)
	if !storage.IsNoRoom(cause) && !storage.IsFatal(cause) {
		f.Discard()
		return
	}
	f.tree.space.track(f)
	f.tree.space.noteIfFull(f, cause)
	f.KeepForResume()
}
