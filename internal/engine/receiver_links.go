package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
)

// fate is what became of a hard-linked file's first name.
type fate uint64

const (
	kept fate = iota
	rewritten
	// unusable is not the source's version at the destination.
	unusable
)

// hardLinks is what the stages know about files with several names.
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

// wronglyShared reports whether a destination file with several names must not
// stand for e: because it stands for another source file, or because adjusting
// it would change a name outside the job, such as a snapshot's.
func (h *hardLinks) wronglyShared(e *job.Entry, have *store.Item) (bool, error) {
	if !e.Linked && (have.Mode&0o777 != e.Mode&0o777 || have.ModTime.Sec != e.ModTime.Sec) {
		return true, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	_, taken, err := h.inUse.Add(have.Identity(), spill.Value{})
	return taken, err
}

var errFirstNameFailed = errors.New("it is another name of a file that failed or was replaced while it was read; run the same command again")

// follow gives a file that is in place one of its further names.
func (p *planner) follow(ctx context.Context, e *job.Entry) error {
	fate, err := p.links.fate(e.LinkTo)
	if err != nil {
		return err
	}
	if fate == unusable {
		return p.failEntry(e, errFirstNameFailed)
	}
	// In a dry run the directories may not be there, which reads as absent.
	first, firstErr := p.dest.Stat(e.LinkTo)
	have, err := p.dest.Stat(e.Path)
	if err = errors.Join(firstErr, err); err != nil && !p.Spec.DryRun {
		return p.failEntry(e, err)
	}
	present := first != nil && have != nil && have.Kind == job.File && fate == kept
	if present && first.Identity() == have.Identity() {
		p.record(e, skipped, "")
		return nil
	}
	if kept, err := p.sets.keptForItsSet(e.Path); kept || err != nil {
		return cmp.Or(err, p.failEntry(e, heldBack(nil, false)))
	}
	if !p.Spec.DryRun {
		if err := p.shard.mayChange(); err != nil {
			return err
		}
		if have != nil {
			if err := p.checkApart(e.Path, false); err != nil {
				return p.failEntry(e, err)
			}
		}
		err = p.dest.Link(e)
		if errors.Is(err, store.ErrNoHardLinks) && first != nil {
			byContent := p.Spec.Checksum || p.shard != nil && p.shard.Checksum // no first pass has seen this name
			if present && !byContent && have.Size == first.Size && have.ModTime == first.ModTime {
				p.record(e, skipped, "")
				return p.failEntry(e, p.dest.Adjust(e, have, false))
			}
			err = p.duplicate(ctx, first, e)
		}
		if err != nil {
			return p.failEntry(e, err)
		}
	}
	p.record(e, linked, "")
	return nil
}

// duplicate copies a file within the destination, where it cannot be linked.
func (p *planner) duplicate(ctx context.Context, first *store.Item, e *job.Entry) error {
	e.Size, e.ModTime = first.Size, first.ModTime
	reader, err := p.dest.Open(first)
	if err != nil {
		return err
	}
	defer reader.Close()
	staged, err := p.dest.Stage(e)
	if err != nil {
		return err
	}
	if err := store.Fill(ctx, staged, reader, e.Size); err != nil {
		return err
	}
	return p.dest.Publish([]store.Staged{staged})[0]
}
