package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// fate is what has become of the first name of a hard-linked file.
type fate uint64

const (
	unchanged fate = iota
	rewritten
	// unusable does not hold the source's version, so no other name may be linked to it.
	unusable
)

// hardLinks is what the stages know about files with several names. It is safe for concurrent use.
type hardLinks struct {
	mu    sync.Mutex
	fates spill.Table
	// inUse holds the destination's files that a source file has been matched with.
	inUse spill.Table
}

func (h *hardLinks) close() {
	h.fates.Close()
	h.inUse.Close()
}

func (h *hardLinks) mark(e *job.Entry, f fate) error {
	if !e.Linked {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.fates.Put(e.Path, spill.Value{uint64(f)})
}

func (h *hardLinks) fate(firstName string) (fate, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	value, _, err := h.fates.Get(firstName)
	return fate(value[0]), err
}

// canFollow reports whether an entry is to be linked to its first name instead of sent.
func (h *hardLinks) canFollow(e *job.Entry) (bool, error) {
	if e.LinkTo == "" {
		return false, nil
	}
	f, err := h.fate(e.LinkTo)
	return f != unusable, err
}

// wronglyShared reports whether a destination file with several names must not be kept
// as the copy of e: because it is the copy of another source file, or because setting its
// metadata would change a name outside the job, such as one in a snapshot.
func (h *hardLinks) wronglyShared(e *job.Entry, old *storage.Info) (bool, error) {
	if !e.Linked && (old.Mode&0o777 != e.Mode&0o777 || old.ModTime.Sec != e.ModTime.Sec) {
		return true, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, taken, err := h.inUse.Add(old.Identity(), spill.Value{})
	return taken, err
}

// link is a further name that a file does not have yet.
type link struct {
	entry *job.Entry
	// first is the file, and old is what has the further name now. Either may be nil.
	first, old *storage.Info
	lookupErr  error
	// mayBeCopy says that old passes for a copy of the file, on storage that makes no links.
	mayBeCopy bool
	// refusal is Ending.NoLinks.
	refusal *job.Error
}

var errFirstNameFailed = errors.New("it is another name of a file that failed or was replaced while it was read; run the same command again")

// link gives a file that is in place a further name. It returns an error only if that ends the job.
func (n *Ending) link(ctx context.Context, e *job.Entry) error {
	results := n.env.Results
	fate, err := n.links.fate(e.LinkTo)
	if err != nil {
		return err
	}
	if fate == unusable {
		return results.FailEntry(ctx, e, errFirstNameFailed)
	}
	first, firstErr := n.env.Dest.Stat(ctx, e.LinkTo)
	old, oldErr := n.env.Dest.Stat(ctx, e.Path)
	bothThere := first != nil && old != nil && old.Kind == job.File && fate == unchanged
	if bothThere && first.ID == old.ID {
		results.Record(ctx, e, Skipped, "")
		return nil
	}
	if why, err := n.guard.Keeps(e.Path); why != nil || err != nil {
		return cmp.Or(err, results.FailEntry(ctx, e, why))
	}
	outcome, err := n.consumer.link(ctx, &link{
		entry: e, first: first, old: old, lookupErr: errors.Join(firstErr, oldErr), refusal: n.NoLinks,
		mayBeCopy: bothThere && !n.CompareContents && old.Size == first.Size && old.ModTime == first.ModTime,
	})
	if err != nil {
		return results.FailEntry(ctx, e, err)
	}
	results.Record(ctx, e, outcome, "")
	return nil
}
