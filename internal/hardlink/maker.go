package hardlink

import (
	"cmp"
	"context"
	"errors"

	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/storage"
)

// Maker gives the files that are in place their further names. One goroutine uses it. Its methods return an error only if that ends the job.
type Maker struct {
	Dest  storage.WriteFS
	Table *Table
	// A link never replaces what Overlap finds to be a part of the source.
	Overlap *overlap.Guard
	Guard   Guard
	// DryRun reports the links, and makes none.
	DryRun bool
	// Refusal, unless nil, ends the job as soon as a link would have to be made.
	Refusal *job.Error
	// CompareContents keeps a name that cannot be linked from passing for a copy by its size and time.
	CompareContents bool
	// Done reports a name that is right, and whether it had to be made. Fail reports one that is not, unless its error is nil.
	Done func(ctx context.Context, e *job.Entry, made bool)
	Fail func(context.Context, *job.Entry, error) error

	// late are the further names of files that were away.
	late listing.Log
}

// Guard may put a link off, or forbid it.
type Guard interface {
	// Keeps returns why a path must stay as it is, or nil.
	Keeps(path string) (why, err error)
	// IsAway reports whether a file is under a hidden name now. Links to it wait for Retry or Finish.
	IsAway(path string) (bool, error)
	// NeedsDurableLinks reports whether links must be durable when Make returns.
	NeedsDurableLinks() bool
}

// Close releases the table.
func (m *Maker) Close() { m.late.Clear() }

// Make makes links, and puts off those whose file is away.
func (m *Maker) Make(ctx context.Context, links *listing.Log) error {
	// unsynced is the directory of the last link. The names of one directory are listed together.
	var unsynced string
	err := links.Each(ctx, func(e *job.Entry) error {
		away, err := m.Guard.IsAway(e.LinkTo)
		if err == nil && away {
			_, err = m.late.Add(e)
		} else if err == nil {
			err = m.link(ctx, e)
		}
		if dir, _ := job.Split(e.Path); err == nil && dir != unsynced && m.Guard.NeedsDurableLinks() {
			err = m.syncLinks(ctx, unsynced)
			unsynced = dir
		}
		return err
	})
	return cmp.Or(err, m.syncLinks(ctx, unsynced))
}

func (m *Maker) syncLinks(ctx context.Context, dir string) error {
	if dir == "" {
		return nil
	}
	err := m.Dest.SyncDir(ctx, dir)
	return cmp.Or(m.Fail(ctx, &job.Entry{Path: dir}, err), m.Dest.Sync(ctx))
}

// Retry is Make for the links that have been put off.
func (m *Maker) Retry(ctx context.Context) error {
	links := m.late
	defer links.Clear()
	m.late = listing.Log{}
	return m.Make(ctx, &links)
}

// Finish makes the links that have been put off, wherever their files are. It leaves syncing them to the caller.
func (m *Maker) Finish(ctx context.Context) error {
	return m.late.Each(ctx, func(e *job.Entry) error { return m.link(ctx, e) })
}

var errFirstNameFailed = errors.New("it is another name of a file that failed or was replaced while it was read; run the same command again")

func (m *Maker) link(ctx context.Context, e *job.Entry) error {
	fate, err := m.Table.Fate(e.LinkTo)
	if err != nil {
		return err
	}
	if fate == Unusable {
		return m.Fail(ctx, e, errFirstNameFailed)
	}
	first, firstErr := m.Dest.Stat(ctx, e.LinkTo)
	old, oldErr := m.Dest.Stat(ctx, e.Path)
	bothThere := first != nil && old != nil && old.Kind == job.File && fate == unchanged
	if bothThere && first.ID == old.ID {
		m.Done(ctx, e, false)
		return nil
	}
	if why, err := m.Guard.Keeps(e.Path); why != nil || err != nil {
		return cmp.Or(err, m.Fail(ctx, e, why))
	}
	if m.DryRun { // A lookup may have failed, since the directories that a real run would make are not there.
		m.Done(ctx, e, true)
		return nil
	}
	if err := errors.Join(firstErr, oldErr); err != nil {
		return m.Fail(ctx, e, err)
	}
	// A name that is shared with another file, as in a snapshot, must not be given new metadata.
	mayBeCopy := bothThere && old.Links <= 1 && !m.CompareContents && old.Size == first.Size && old.ModTime == first.ModTime
	made, err := m.linkOrCopy(ctx, e, first, old, mayBeCopy)
	if err == nil {
		m.Done(ctx, e, made)
	}
	return m.Fail(ctx, e, err)
}

// linkOrCopy takes the file and what has its further name now, either of which may be nil.
// On storage that makes no links it copies the file, unless old may pass for a copy.
func (m *Maker) linkOrCopy(ctx context.Context, e *job.Entry, first, old *storage.Info, mayBeCopy bool) (made bool, err error) {
	if m.Refusal != nil {
		return false, storage.Fatal(m.Refusal)
	}
	if old != nil {
		if err := m.Overlap.Check(e.Path, false); err != nil {
			return false, err
		}
	}
	err = m.Dest.Optional().Linker.Link(ctx, e)
	if !errors.Is(err, storage.ErrNoHardLinks) || first == nil {
		return true, err
	}
	if mayBeCopy {
		return false, m.Dest.SetMeta(ctx, e, old, false)
	}
	return true, m.duplicate(ctx, first, e)
}

// duplicate copies a file within the destination, where it cannot be linked.
func (m *Maker) duplicate(ctx context.Context, first *storage.Info, e *job.Entry) error {
	e.Size, e.ModTime, e.Sparse = first.Size, first.ModTime, first.Sparse
	from, err := m.Dest.Open(ctx, first)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := m.Dest.Create(ctx, e)
	if err != nil {
		return err
	}
	if err := storage.Fill(ctx, to, from, e); err != nil {
		return err
	}
	return storage.Publish(ctx, m.Dest, []storage.Writer{to})[0]
}
