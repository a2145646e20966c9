package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
)

// Reader reads one version of a file. It is safe for concurrent use.
type Reader interface {
	// ReadAt fills p, or fails with ErrChanged if the file is not that version
	// any more. So whatever it has returned is of one version.
	ReadAt(p []byte, offset int64) error
	// DataIn returns the parts of a range that are no holes, or more.
	DataIn(ranges.Range) (ranges.Set, error)
	Close()
}

type fileReader struct {
	fd      int
	version *Item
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
func (s *Source) Open(item *Item) (Reader, error) {
	awaitTick(item.ChangeTime)
	r := &fileReader{version: item, end: "source", isSource: true}
	err := s.at(item.Path, func(dir *directory, name string) (err error) {
		if err := checkStillRegular(dir.fd, name, s.spec.Follow); err != nil {
			return err
		}
		r.fd, err = s.openFile(dir, name)
		return err
	})
	if errors.Is(err, ErrChanged) || isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ESTALE) {
		return nil, ErrChanged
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
	tick := tickAfter(changed)
	if age := time.Since(changed.Std()); age > -tick && age < tick {
		time.Sleep(tick - age)
	}
}

func tickAfter(changed job.Time) time.Duration {
	tick := 11 * time.Millisecond // a kernel's clock tick is 10 ms at most
	if changed.Nsec == 0 {
		tick += roundness(changed)
	}
	return tick
}

func (r *fileReader) ReadAt(p []byte, offset int64) error {
	if r.staged {
		return r.read(p, offset, statCached)
	}
	return r.read(p, offset, r.current.stat)
}

// read fills p, and then compares the file's version with what stat says.
func (r *fileReader) read(p []byte, offset int64, stat func(fd int) (Item, error)) error {
	r.exposeWrites()
	r.cold.reading(offset)
	err := r.fill(p, offset)
	now, statErr := stat(r.fd)
	if isChange(err) || isAny(statErr, unix.ESTALE) || (statErr == nil && !r.staged && !r.version.unchanged(&now)) {
		return ErrChanged
	}
	if err = errors.Join(err, statErr); err != nil {
		return explain(r.end, r.version.Path, "read", err)
	}
	return nil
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
		if !r.staged && !isQuiet && r.version.MayBeUnflushed() {
			exposeHiddenWrites(r.fd, r.version.Size)
		}
	})
}

// sharedStat lets the concurrent readers of one file share their questions to a server.
type sharedStat struct {
	begun atomic.Uint64

	mu   sync.Mutex
	item Item
	err  error
}

// stat returns the result of a statOpen that began after this call did.
func (s *sharedStat) stat(fd int) (Item, error) {
	before := s.begun.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun.CompareAndSwap(before, before+1) {
		s.item, s.err = statOpen(fd)
	}
	return s.item, s.err
}

func (r *fileReader) Close() {
	r.cold.close()
	closeQuietly(r.fd)
}

const streamBufferSize = 256 << 10

var streamBuffers = sync.Pool{New: func() any { return new([streamBufferSize]byte) }}

// Stream lends a range to use, in parts of 256 KiB. The parts are known to be of one
// version only once it has returned nil: it asks a server for the version after the last one alone.
func Stream(ctx context.Context, r Reader, within ranges.Range, use func(part []byte, offset int64) error) error {
	buf := streamBuffers.Get().(*[streamBufferSize]byte)
	defer streamBuffers.Put(buf)
	for offset := within.Start; offset < within.End; offset += streamBufferSize {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		part := buf[:min(streamBufferSize, within.End-offset)]
		var err error
		if file, ok := r.(*fileReader); ok && offset+streamBufferSize < within.End {
			err = file.read(part, offset, statCached)
		} else {
			err = r.ReadAt(part, offset)
		}
		if err != nil {
			return err
		}
		if err := use(part, offset); err != nil {
			return err
		}
	}
	return nil
}

// Sum returns the BLAKE3 hash of the first size bytes. The hash is cryptographic
// because it decides that data need not be sent.
func Sum(ctx context.Context, r Reader, size int64) (sum [32]byte, err error) {
	hash := blake3.New()
	err = Stream(ctx, r, ranges.Range{End: size}, func(part []byte, _ int64) error {
		_, err := hash.Write(part)
		return err
	})
	hash.Sum(sum[:0])
	return sum, err
}

// Fill copies a file of this host into a staged one and seals that, or else discards it.
func Fill(ctx context.Context, staged Staged, r Reader, size int64) error {
	err := Stream(ctx, r, ranges.Range{End: size}, staged.WriteAt)
	if err == nil {
		err = staged.Seal()
	}
	if err != nil {
		staged.Discard()
	}
	return err
}
