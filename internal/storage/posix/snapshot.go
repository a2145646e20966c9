package posix

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// hiddenWriter says whether a process may change a file without moving its times.
type hiddenWriter int

const (
	noHiddenWriter hiddenWriter = iota
	possibleHiddenWriter
	seenHiddenWriter
)

// mapTracking says how a store through a memory map can be made to show in a file's times.
type mapTracking int

const (
	// mapsTracked storage shows the first store to a page that has been written back.
	mapsTracked mapTracking = iota
	// mapsUntracked storage may show no store at all, but a lease shows each writer.
	mapsUntracked
	// mapsBelow storage passes a map on to another file system. A lease misses the
	// writer of such a map once that has closed its descriptor.
	mapsBelow
)

// seesHiddenWriter opens a file only if it may lie on storage that hides writers.
func (s *sourceReaders) seesHiddenWriter(file *storage.Info, open func(*storage.Info) (storage.Reader, error)) bool {
	if fs, known := s.fileSystemAt(file.ID.Device); known && fs.maps == mapsTracked {
		return false
	}
	if file.Kind != job.File || file.Offline {
		return false
	}
	reader, err := open(file)
	if err != nil { // The job's own read fails too.
		return false
	}
	defer reader.Close()
	r, isFile := reader.(*fileReader)
	return isFile && findHiddenWriter(r.fd, file, r.maps) == seenHiddenWriter
}

// HasHiddenWriter implements storage.WriterDetector.
func (s *Source) HasHiddenWriter(file *storage.Info) bool {
	open := func(file *storage.Info) (storage.Reader, error) { return s.Open(context.Background(), file) } // Nothing is read.
	return s.readers.seesHiddenWriter(file, open)
}

func (t setTree) HasHiddenWriter(file *storage.Info) bool {
	return t.readers.seesHiddenWriter(file, t.Read)
}

// snapshot proves the version of a file by its contents, where a hidden writer makes its times useless. It holds
// the hashes from one pass over the whole file, and every later read must agree with them. A chunk that is the same
// before and after the end of that pass is as it was at that moment, so all chunks are of one version.
type snapshot struct {
	taking sync.Once
	// hashes has those of the chunks that are not all zeros, by their offset.
	hashes map[int64]uint64
	err    error
}

const snapshotChunk = streamBufferSize

// evidence is what all readers of an Info share, to notice the changes that move no time. Either part may be nil.
type evidence struct {
	snapshot *snapshot
	watch    *writerWatch
}

func (evidence) AttachesToInfo() {}

// attaching guards the Attachment of every Info.
var attaching sync.Mutex

// evidenceOf returns the evidence of an Info, after adding those offered parts that it lacks.
func evidenceOf(info *storage.Info, offered evidence) evidence {
	attaching.Lock()
	defer attaching.Unlock()
	shared, _ := info.Attachment.(evidence)
	if offered != (evidence{}) {
		shared = evidence{cmp.Or(shared.snapshot, offered.snapshot), cmp.Or(shared.watch, offered.watch)}
		info.Attachment = shared
	}
	return shared
}

// snapshotOf returns the snapshot that all readers of an Info share. It is nil until one of them has needed it.
func snapshotOf(info *storage.Info, needed bool) *snapshot {
	var offered evidence
	if needed {
		offered.snapshot = new(snapshot)
	}
	return evidenceOf(info, offered).snapshot
}

// take makes the pass over the file, unless another reader has made it.
func (s *snapshot) take(fd int, size int64) error {
	s.taking.Do(func() {
		s.hashes = make(map[int64]uint64)
		for _, extent := range dataIn(fd, ranges.Range{End: size}, 2*snapshotChunk) {
			s.err = eachChunk(fd, extent, size, func(chunk []byte, start int64) error {
				if !storage.IsZero(chunk) {
					s.hashes[start] = xxh3.Hash(chunk)
				}
				return nil
			})
			if s.err != nil {
				return
			}
		}
	})
	return s.err
}

// read fills p, or fails with ErrChanged if that part of the file is not as it was in the snapshot.
func (s *snapshot) read(fd int, size int64, p []byte, offset int64) error {
	wanted := ranges.Range{Start: offset, End: offset + int64(len(p))}
	if wanted.End > size {
		return io.ErrUnexpectedEOF
	}
	err := s.take(fd, size)
	if err != nil || len(p) == 0 {
		return err
	}
	return eachChunk(fd, wanted, size, func(chunk []byte, start int64) error {
		hash, hadData := s.hashes[start]
		if hadData && xxh3.Hash(chunk) != hash || !hadData && !storage.IsZero(chunk) {
			return storage.ErrChanged
		}
		from := max(start, offset)
		copy(p[from-offset:], chunk[from-start:])
		return nil
	})
}

// eachChunk lends the whole chunks that a range touches to use.
func eachChunk(fd int, within ranges.Range, size int64, use func(chunk []byte, start int64) error) error {
	buf := streamBuffers.Get().(*[streamBufferSize]byte)
	defer streamBuffers.Put(buf)
	for start := within.Start - within.Start%snapshotChunk; start < within.End; start += snapshotChunk {
		chunk := buf[:min(snapshotChunk, size-start)]
		if err := readFull(fd, chunk, start); err != nil {
			return err
		}
		if err := use(chunk, start); err != nil {
			return err
		}
	}
	return nil
}

// fill reads from the file, through its snapshot if it has one.
func (r *fileReader) fill(p []byte, offset int64) error {
	// Shards cannot compare their snapshots. So they leave such a file to the one that finishes the job, which sends it whole.
	if r.writer == seenHiddenWriter && r.version.Part != nil {
		return storage.ErrChanged
	}
	var err error
	switch {
	case r.guard.usesLease:
		return r.guard.readUnderLease(r.fd, p, offset)
	case r.snapshot != nil:
		err = r.snapshot.read(r.fd, r.version.Size, p, offset)
	default:
		err = readFull(r.fd, p, offset)
	}
	if err != nil {
		return err
	}
	return r.checkLateWriter(offset, int64(len(p)))
}

// isChange reports whether a read's error shows that the file is not the version that was listed.
func isChange(err error) bool {
	return errors.Is(err, storage.ErrChanged) || errors.Is(err, io.ErrUnexpectedEOF)
}
