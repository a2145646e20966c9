package posix

import (
	"context"
	"maps"

	"github.com/zeebo/xxh3"

	"haul/internal/ranges"
	"haul/internal/storage"
)

// This file implements storage.GrowingFiles. A prefix is proved in three steps:
//
//  1. The first reading hashes the file, and follows its end as that moves.
//  2. A stat gives the size and the time of the prefix.
//  3. Each later read must agree with the hashes.
//
// A byte that is the same before and after the stat is what the file held at the stat. The order matters:
// if the stat came first, a header that is updated just after it would pass, together with the older size.

const (
	// maxCatchUps bounds how often the first reading goes on to what has been added meanwhile.
	maxCatchUps = 64
	// smallTail is an addition that is always worth catching up with.
	smallTail = 1 << 20
)

// prefix is the Attachment of an Info that Prefix has returned. It does not change.
type prefix struct{ *snapshot }

func (prefix) AttachesToInfo() {}

// Prefix implements storage.GrowingFiles.
func (s *Source) Prefix(ctx context.Context, file, earlier *storage.Info) (*storage.Info, error) {
	fd, err := s.openListed(file)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(fd)
	state, err := readPrefix(ctx, fd, file, earlier)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case isChange(err):
		return nil, storage.ErrChanged
	case err != nil:
		return nil, sourceError(file.Path, "read", err)
	}
	named := s.Stat(ctx, file.Path)
	if named.ID != state.ID { // The file has been rotated, perhaps before it had that size.
		return nil, storage.ErrChanged
	}
	return named.WithContentsOf(state), nil
}

// readPrefix takes the first two steps.
func readPrefix(ctx context.Context, fd int, file, earlier *storage.Info) (*storage.Info, error) {
	state, err := statOpen(fd)
	if err != nil {
		return nil, err
	}
	if state.ID != file.ID || state.Size < file.Size {
		return nil, storage.ErrChanged
	}
	reading := &firstReading{fd: fd, hashes: make(map[int64]uint64), tail: make([]byte, 0, snapshotChunk)}
	if earlier != nil {
		err = reading.continueFrom(earlier)
	} else if fileSystemOf(fd).class != memoryStorage {
		reading.cold = watchCache(fd, state.Size, state.Sparse)
		defer reading.cold.close()
	}
	if err == nil {
		state, err = reading.catchUp(ctx, state)
	}
	if err != nil {
		return nil, err
	}
	proof := reading.finish()
	// A header is the part that is most often rewritten. Finding that now spares sending the file.
	if err := proof.read(fd, state.Size, make([]byte, min(state.Size, 1)), 0); err != nil {
		return nil, err
	}
	state.Growing, state.Attachment = true, prefix{proof}
	return &state, nil
}

// firstReading hashes a file in order, and reads each byte once.
type firstReading struct {
	fd   int
	cold *coldFile
	// hashes are as in a snapshot, for the whole chunks before end. tail has the bytes between those and end.
	hashes map[int64]uint64
	tail   []byte
	end    int64
}

// continueFrom takes an earlier prefix for the beginning of this reading.
func (r *firstReading) continueFrom(earlier *storage.Info) error {
	proof, isPrefix := earlier.Attachment.(prefix)
	if !isPrefix {
		return storage.ErrChanged
	}
	r.end, r.tail = earlier.Size, r.tail[:earlier.Size%snapshotChunk]
	r.hashes = maps.Clone(proof.hashes)
	return proof.read(r.fd, earlier.Size, r.tail, r.end-int64(len(r.tail)))
}

// catchUp reads until a stat shows nothing new, and returns that stat. If the writer never pauses
// for that long, the bytes that the last stat has added are read right after it.
func (r *firstReading) catchUp(ctx context.Context, state storage.Info) (_ storage.Info, err error) {
	for range maxCatchUps {
		behind := state.Size - r.end
		if err := r.readTo(ctx, &state); err != nil {
			return state, err
		}
		state, err = statOpen(r.fd)
		if err != nil {
			return state, err
		}
		added := state.Size - r.end
		isGaining := added < max(behind/2, smallTail)
		if added == 0 || !isGaining {
			break
		}
	}
	return state, r.readTo(ctx, &state)
}

// readTo reads up to the size of a state of the file.
func (r *firstReading) readTo(ctx context.Context, state *storage.Info) error {
	if state.Size < r.end {
		return storage.ErrChanged
	}
	unread := ranges.Range{Start: r.end, End: state.Size}
	data := ranges.Set{unread}
	if state.Sparse && unread.Len() > 2*snapshotChunk {
		data = dataIn(r.fd, unread, 2*snapshotChunk)
	}
	for r.end < state.Size && ctx.Err() == nil {
		next := ranges.Range{Start: r.end, End: min(r.end+int64(snapshotChunk-len(r.tail)), state.Size)}
		r.end = next.End
		if next.Len() == snapshotChunk && len(data.Intersect(next)) == 0 {
			continue
		}
		known := len(r.tail)
		r.tail = r.tail[:known+int(next.Len())]
		r.cold.reading(next.Start, next.Len())
		if err := readFull(r.fd, r.tail[known:], next.Start); err != nil {
			return err
		}
		if len(r.tail) == snapshotChunk {
			r.hashTail()
		}
	}
	return ctx.Err()
}

// hashTail ends a chunk.
func (r *firstReading) hashTail() {
	if !storage.IsZero(r.tail) {
		r.hashes[r.end-int64(len(r.tail))] = xxh3.Hash(r.tail)
	}
	r.tail = r.tail[:0]
}

// finish returns the reading as a snapshot that has been taken.
func (r *firstReading) finish() *snapshot {
	r.hashTail()
	taken := new(snapshot)
	taken.taking.Do(func() { taken.hashes = r.hashes })
	return taken
}

// exposeWritesToPrefix is exposeWrites for a prefix. If its size and time are still the file's, a rerun may
// skip the copy, so no write may go unseen. Otherwise the rerun sees a change in any case.
func (r *fileReader) exposeWritesToPrefix() error {
	now, err := statOpen(r.fd)
	if err == nil && r.version.SameVersion(&now) {
		return exposeHiddenWrites(r.ctx, r.fd, r.version)
	}
	return nil
}

// addData adds the chunks of a range in which the snapshot has found data. If one has become a hole, reading it then shows the change.
func (s *snapshot) addData(data ranges.Set, within ranges.Range) ranges.Set {
	for start := within.Start - within.Start%snapshotChunk; start < within.End; start += snapshotChunk {
		if _, hadData := s.hashes[start]; hadData {
			data.Add(ranges.Range{Start: max(start, within.Start), End: min(start+snapshotChunk, within.End)})
		}
	}
	return coarsen(data, sentGap)
}

// Head implements storage.GrowingFiles.
func (s *Source) Head(file *storage.Info, length int) ([]byte, error) {
	fd, err := s.openListed(file)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(fd)
	head := make([]byte, min(file.Size, int64(length)))
	return head, readFull(fd, head, 0)
}

// HasAppender implements storage.GrowingFiles.
func (s *Source) HasAppender(file *storage.Info) bool {
	fd, err := s.openListed(file)
	if err != nil {
		return false
	}
	defer closeQuietly(fd)
	return s.writers.appendTo(fd)
}
