package posix

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// fileReader is the storage.Reader of every file. After each read it checks that the file still has the version
// that it was opened for, so all that it returns is of that one version.
type fileReader struct {
	fd      int
	version *storage.Info
	// staged marks a file that this job is writing. It may change while it is read, so its version is not checked.
	staged bool
	end    string
	// cold is nil unless the file is large and was not in the page cache.
	cold *coldFile
	// direct serves ReadBatch.
	direct directFile

	// ctx is the one that it was opened with. Its end stops the wait for a writer, since the reads have no context.
	ctx context.Context
	// isSource says that the reader looks for hidden writers. How it does so depends on maps.
	isSource bool
	maps     mapTracking

	// exposed sets writer, guard and snapshot, or else errExposing. The snapshot is nil if the file's times can be trusted.
	exposed     sync.Once
	errExposing error
	writer      hiddenWriter
	guard       writerGuard
	snapshot    *snapshot
	// isPrefix says that the file may grow, and that the snapshot alone proves what is read.
	isPrefix bool

	current sharedStat
}

// newFileReader takes over fd, which is open on storage of that class. The reader leaves the page cache as it
// has found it. Its errors name the end, which is "source", "destination" or "server".
func newFileReader(ctx context.Context, fd int, version *storage.Info, class storageClass, end string) *fileReader {
	r := &fileReader{ctx: ctx, fd: fd, version: version, end: end}
	if class != memoryStorage {
		r.cold = watchCache(fd, version.Size, version.Sparse)
	}
	return r
}

// sourceReaders makes the readers of all files that other programs may be writing: those of jobs, of sets and
// of downloads. The zero value is ready, and it is safe for concurrent use.
type sourceReaders struct {
	// fileSystems maps a device to its fileSystem, so that a file costs no question to its storage.
	fileSystems sync.Map
	// choosers maps a device to the modeChooser for its reads.
	choosers sync.Map
}

// open takes over fd, and returns a reader that fails unless the file stays at that version.
func (s *sourceReaders) open(ctx context.Context, fd int, version *storage.Info, end string) *fileReader {
	awaitTick(version.ChangeTime)
	fs, known := s.fileSystemAt(version.ID.Device)
	if !known {
		fs = fileSystemOf(fd)
		s.fileSystems.Store(version.ID.Device, fs)
	}
	r := newFileReader(ctx, fd, version, fs.class, end)
	r.isSource, r.maps = true, fs.maps
	if version.Growing {
		proof, isPrefix := version.Attachment.(prefix)
		r.snapshot, r.isPrefix = proof.snapshot, isPrefix
	}
	if fs.class != memoryStorage && version.Size >= largeFile {
		chooser, _ := s.choosers.LoadOrStore(version.ID.Device, new(modeChooser))
		r.direct.chooser = chooser.(*modeChooser)
	}
	return r
}

func (s *sourceReaders) fileSystemAt(device uint64) (fs fileSystem, known bool) {
	value, _ := s.fileSystems.Load(device)
	fs, known = value.(fileSystem)
	return fs, known
}

// awaitTick waits until the file system's clock has moved on from a file's last
// change. Before that, another change would leave the times as they are.
func awaitTick(changed job.Time) {
	tick := storage.ClockTick(changed)
	if age := time.Since(changed.Std()); age > -tick && age < tick {
		time.Sleep(tick - age)
	}
}

func (r *fileReader) ReadAt(p []byte, offset int64) (int, error) {
	if r.staged {
		return r.read(p, offset, statCached)
	}
	return r.read(p, offset, r.current.stat)
}

// ReadQuickly checks the version against the kernel's cached attributes, whereas ReadAt has a network file system ask its server.
func (r *fileReader) ReadQuickly(p []byte, offset int64) (int, error) {
	return r.read(p, offset, statCached)
}

// read fills p, and then compares the file's version with what stat says.
func (r *fileReader) read(p []byte, offset int64, stat func(fd int) (storage.Info, error)) (int, error) {
	if err := r.exposeWrites(int64(len(p))); err != nil {
		return 0, err
	}
	r.cold.reading(offset, int64(len(p)))
	if err := r.checkVersion(r.fill(p, offset), stat); err != nil {
		return 0, err
	}
	return len(p), nil
}

// checkVersion follows a read that has ended with err, and returns the error for the caller.
func (r *fileReader) checkVersion(err error, stat func(fd int) (storage.Info, error)) error {
	now, statErr := stat(r.fd)
	if isChange(err) || isErrno(statErr, unix.ESTALE) || (statErr == nil && !r.accepts(&now)) {
		return storage.ErrChanged
	}
	if err := errors.Join(err, statErr); err != nil {
		return explain(r.end, r.version.Path, "read", err)
	}
	return nil
}

// accepts reports whether the file, as it is now, still holds what the reader was opened for.
func (r *fileReader) accepts(now *storage.Info) bool {
	if r.isPrefix {
		return now.ID == r.version.ID && now.Size >= r.version.Size
	}
	return r.staged || r.version.SameVersion(now)
}

// exposeWrites runs once, right before the first read, which is of that length. After it, whatever
// a writer does either moves the file's change time, or is caught by the guard or a snapshot.
// If it has been cut short, it fails for each read.
func (r *fileReader) exposeWrites(length int64) error {
	r.exposed.Do(func() {
		if r.isPrefix {
			r.errExposing = r.exposeWritesToPrefix()
			return
		}
		if r.isSource {
			r.writer = r.findWriter(length)
			r.snapshot = snapshotOf(r.version, r.writer != noHiddenWriter)
		}
		// On untracked storage, the lease has just shown whether there is a write call to wait for.
		isQuiet := r.maps == mapsUntracked && r.writer == noHiddenWriter
		if !r.staged && !isQuiet && r.version.MayBeUnsynced() {
			r.errExposing = exposeHiddenWrites(r.ctx, r.fd, r.version)
		}
	})
	return r.errExposing
}

func (r *fileReader) findWriter(length int64) hiddenWriter {
	if r.maps == mapsUntracked {
		return r.guard.begin(r.fd, r.version, length)
	}
	return findHiddenWriter(r.fd, r.version, r.maps)
}

// sharedStat lets the concurrent readers of one file share one stat call, which on network storage is a round trip.
type sharedStat struct {
	begun atomic.Uint64

	mu   sync.Mutex
	info storage.Info
	err  error
}

// stat returns the result of a statOpen that began after this call did.
func (s *sharedStat) stat(fd int) (storage.Info, error) {
	before := s.begun.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	isFirst := s.begun.CompareAndSwap(before, before+1)
	if isFirst {
		s.info, s.err = statOpen(fd)
	}
	return s.info, s.err
}

func (r *fileReader) Close() error {
	r.cold.close()
	r.direct.close()
	closeQuietly(r.fd)
	return nil
}

const streamBufferSize = 256 << 10

var streamBuffers = sync.Pool{New: func() any { return new([streamBufferSize]byte) }}
