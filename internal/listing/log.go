package listing

import (
	"context"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/wire"
)

// Log is a list of entries that moves to disk as it grows. The zero value is empty.
type Log struct{ records spill.Log }

// Add appends an entry, and returns where it is.
func (l *Log) Add(e *job.Entry) (offset int64, err error) {
	return l.records.Append(wire.MarshalEntry(e))
}

// IsEmpty reports whether the log has no entry.
func (l *Log) IsEmpty() bool { return l.records.End() == 0 }

// Clear drops all entries, and releases their file.
func (l *Log) Clear() { l.records.Close() }

// At returns the entry at an offset that Add has returned.
func (l *Log) At(offset int64) (*job.Entry, error) {
	record, _, err := l.records.At(offset)
	if err != nil {
		return nil, err
	}
	return wire.UnmarshalEntry(record)
}

// Each visits the entries in order, also those that visit adds.
func (l *Log) Each(ctx context.Context, visit func(*job.Entry) error) error {
	return l.records.Each(ctx, decoding(visit))
}

// ChildrenFirst goes backwards through a log that has each directory before what it holds. It lends
// the entries in batches that may be handled in any order, as none holds a directory together with its contents.
func (l *Log) ChildrenFirst(ctx context.Context, visit func(batch []*job.Entry) error) error {
	const batchSize = 1024
	var batch []*job.Entry
	parents := make(map[string]bool)
	err := l.records.EachBackward(ctx, decoding(func(e *job.Entry) error {
		if parents[e.Path] || len(batch) == batchSize {
			if err := visit(batch); err != nil {
				return err
			}
			batch = batch[:0]
			clear(parents)
		}
		parent, _ := job.Split(e.Path)
		parents[parent] = true
		batch = append(batch, e)
		return nil
	}))
	if err != nil {
		return err
	}
	return visit(batch)
}

func decoding(visit func(*job.Entry) error) func([]byte) error {
	return func(record []byte) error {
		e, err := wire.UnmarshalEntry(record)
		if err != nil {
			return err
		}
		return visit(e)
	}
}
