package engine

import (
	"context"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/wire"
)

// This file has the receiver's steps for a file that is made from a stream. Until the sender's
// End tells its size, the file lacks all bytes up to wire.MaxUnsized. Otherwise it is like any other.

// receiveUnsized asks for all that the stream will bring, unless the destination asks for it a window at a time.
func (c copier) receiveUnsized(ctx context.Context, f *File) reply {
	c.env.Results.Count(f.expect(0), 0)
	f.size = wire.MaxUnsized
	if f.Old != nil && f.Old.Kind == job.File { // A stream has no mode of its own, so the old version's is the one to keep or to change.
		f.Entry.Mode = c.env.overrides.modes.Apply(f.Old.Mode&0o777, false)
	}
	if c.env.streams != nil {
		c.env.streams.receive(ctx, f)
		return replyLater
	}
	all := ranges.Whole(wire.MaxUnsized)
	c.env.table.add(f, all)
	c.env.answers.Add(wire.Answer{Stream: []wire.Want{{File: f.ID, Ranges: all.Clone()}}})
	return replyLater
}

// receiveEnd does not block. If all the data has been written already, it has a task seal the file.
func (r *receiver) receiveEnd(end *wire.End) error {
	env := r.env
	f := env.table.get(end.File)
	if f == nil { // It has failed meanwhile.
		return nil
	}
	complete, err := env.table.setSize(f, end.Size)
	switch {
	case err != nil:
	case complete:
		r.patches.Add(func(ctx context.Context) error {
			taken := env.table.take(f) // It has stayed in the table, so that a job which ends first discards it.
			if !taken {
				return nil
			}
			return env.writer.seal(ctx, f)
		})
	case f.feed != nil:
		f.feed.Truncate(end.Size)
	}
	return err
}

// setSize ends a file at a size. It reports whether that completes a file which no upload looks after.
func (t *fileTable) setSize(f *File, size int64) (complete bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files.get(f.ID) != f {
		return false, nil
	}
	if !f.Entry.Unsized || f.size != wire.MaxUnsized || size < f.reached || size >= wire.MaxUnsized {
		return false, job.Violation("it gave %q a size that does not fit", f.Entry.Path)
	}
	f.size = size
	unneeded := f.missing.Remove(ranges.Range{Start: size, End: wire.MaxUnsized})
	f.unwritten -= unneeded
	t.awaited -= unneeded
	return f.unwritten == 0 && !f.streamed, nil
}

// limit is the offset beyond which a file has no data. The caller holds the table's lock.
func (f *File) limit() int64 {
	if f.Entry.Unsized {
		return f.size
	}
	return f.Entry.Size
}

// completeEntry gives a complete file that was made from a stream its size, and the present time. The caller owns the file.
func (f *File) completeEntry() {
	if f.Entry.Unsized {
		now := time.Now()
		f.Entry.Size, f.Entry.ModTime = f.size, job.Time{Sec: now.Unix(), Nsec: int64(now.Nanosecond())}
	}
}
