package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/wire"
)

// Listing is what the sender has listed so far. Only the planner's goroutine may use it, and so those
// methods of a Publisher that the planner calls. Tops does not change, and may be read by any.
type Listing struct {
	// Tops maps the names of the operands to whether they are directories.
	Tops map[string]bool

	window   *listWindow
	complete bool
	names    names
	// dirs are the directories to finish, parents first.
	dirs entryLog
	// followers are the further names of hard-linked files.
	followers entryLog
}

func (l *Listing) close() {
	l.names.close()
	l.dirs.Close()
	l.followers.Close()
}

// Complete reports whether the list has ended.
func (l *Listing) Complete() bool { return l.complete }

// FarAhead reports whether the list has ended, or is half a window ahead of the files that are done.
func (l *Listing) FarAhead() bool { return l.complete || l.window.inHand() >= l.window.size()/2 }

// Name returns what has been listed under a path.
func (l *Listing) Name(path string) (Name, error) { return l.names.get(path) }

// Accounts reports whether a path at the destination is one of the source's, or may be:
// under another spelling, or as one that the source could not read.
func (l *Listing) Accounts(ctx context.Context, path string) (bool, error) {
	return l.names.accounts(ctx, path)
}

// notLinked is the detail of StateLate for a file that is no further name of another.
const notLinked = -1

// FirstName takes the detail of StateLate. It returns the path that the file will be linked to, or nothing if it has its own data.
func (l *Listing) FirstName(detail int64) (string, error) {
	if detail == notLinked {
		return "", nil
	}
	e, err := l.followers.at(detail)
	if err != nil {
		return "", err
	}
	return e.LinkTo, nil
}

// coversWhole reports whether the source has listed a directory with all that it holds.
func (l *Listing) coversWhole(dir string) bool {
	name, err := l.names.get(dir)
	return err == nil && name.IsWholeDir()
}

// entryLog is a list of entries that moves to disk as it grows.
type entryLog struct{ spill.Log }

func (l *entryLog) add(e *job.Entry) (offset int64, err error) { return l.Append(wire.MarshalEntry(e)) }

func (l *entryLog) isEmpty() bool { return l.End() == 0 }

func (l *entryLog) at(offset int64) (*job.Entry, error) {
	record, _, err := l.At(offset)
	if err != nil {
		return nil, err
	}
	return wire.UnmarshalEntry(record)
}

// each visits the entries in order, also those that visit adds.
func (l *entryLog) each(ctx context.Context, visit func(*job.Entry) error) error {
	return l.Each(ctx, decoding(visit))
}

// childrenFirst goes backwards through a log that has each directory before what it holds. It lends
// the entries in batches that may be handled in any order, as none holds a directory together with its contents.
func (l *entryLog) childrenFirst(ctx context.Context, visit func(batch []*job.Entry) error) error {
	const batchSize = 1024
	var batch []*job.Entry
	parents := make(map[string]bool)
	err := l.EachBackward(ctx, decoding(func(e *job.Entry) error {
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
