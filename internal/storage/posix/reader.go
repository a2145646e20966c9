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

type fileReader struct {
	fd      int
	version *storage.Info
	// staged is the job's own, and changes as it is read.
	staged bool
	end    string
	cold   *coldFile

	// isSource says that hidden writers are looked for, in the way that maps calls for.
	isSource bool
	maps     mapTracking

	// exposed sets writer and snapshot. The snapshot is nil if the file's times can be trusted.
	exposed  sync.Once
	writer   hiddenWriter
	snapshot *snapshot

	current sharedStat
}

// Open opens the version of a file that a scan found.
func (s *Source) Open(ctx context.Context, item *storage.Info) (storage.Reader, error) {
	awaitTick(item.ChangeTime)
	r := &fileReader{version: item, end: "source", isSource: true}
	err := s.at(item.Path, func(dir *directory, name string) (err error) {
		if err := checkStillRegular(dir.fd, name, s.spec.Follow); err != nil {
			return err
		}
		r.fd, err = s.openFile(dir, name)
		return err
	})
	if errors.Is(err, storage.ErrChanged) || isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ESTALE) {
		return nil, storage.ErrChanged
	} else if err != nil {
		return nil, sourceError(item.Path, "read", err)
	}
	r.maps = s.maps.of(r.fd, item)
	if s.class != memoryStorage {
		r.cold = watchCache(r.fd, item.Size)
	}
	return r, nil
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

// ReadQuickly takes the version from the cache, where ReadAt asks the server.
func (r *fileReader) ReadQuickly(p []byte, offset int64) (int, error) {
	return r.read(p, offset, statCached)
}

// read fills p, and then compares the file's version with what stat says.
func (r *fileReader) read(p []byte, offset int64, stat func(fd int) (storage.Info, error)) (int, error) {
	r.exposeWrites()
	r.cold.reading(offset)
	err := r.fill(p, offset)
	now, statErr := stat(r.fd)
	if isChange(err) || isAny(statErr, unix.ESTALE) || (statErr == nil && !r.staged && !r.version.SameVersion(&now)) {
		return 0, storage.ErrChanged
	}
	if err = errors.Join(err, statErr); err != nil {
		return 0, explain(r.end, r.version.Path, "read", err)
	}
	return len(p), nil
}

// exposeWrites sees to it, ahead of the first read, that whatever a writer does next moves the change time,
// or else is found by a snapshot.
func (r *fileReader) exposeWrites() {
	r.exposed.Do(func() {
		if r.isSource {
			r.writer = findHiddenWriter(r.fd, r.version, r.maps)
			r.snapshot = snapshotOf(r.version, r.writer != noHiddenWriter)
		}
		// On untracked storage, the lease has just shown whether there is a write call to wait for.
		isQuiet := r.maps == mapsUntracked && r.writer == noHiddenWriter
		if !r.staged && !isQuiet && r.version.MayBeUnsynced() {
			exposeHiddenWrites(r.fd, r.version.Size)
		}
	})
}

// sharedStat lets the concurrent readers of one file share their questions to a server.
type sharedStat struct {
	begun atomic.Uint64

	mu   sync.Mutex
	item storage.Info
	err  error
}

// stat returns the result of a statOpen that began after this call did.
func (s *sharedStat) stat(fd int) (storage.Info, error) {
	before := s.begun.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun.CompareAndSwap(before, before+1) {
		s.item, s.err = statOpen(fd)
	}
	return s.item, s.err
}

func (r *fileReader) Close() error {
	r.cold.close()
	closeQuietly(r.fd)
	return nil
}

const streamBufferSize = 256 << 10

var streamBuffers = sync.Pool{New: func() any { return new([streamBufferSize]byte) }}
