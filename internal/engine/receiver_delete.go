package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/store"
	"haul/internal/wire"
)

// massDeletion is the most files that a job may remove unasked when they are
// over half of the destination.
const massDeletion = 100

// extras is what the destination has and the source lacks.
type extras struct {
	*planner
	// doomed lists a directory before what it holds.
	doomed spill.Log
	files  int64
	// spared holds the doomed directories that stay for something in them.
	spared spill.Table
}

// find reports extras in a verification, and otherwise leaves in doomed those that may be removed.
func (x *extras) find(ctx context.Context) (refusal *job.Error, err error) {
	p := x.planner
	if err := forwards(ctx, &p.dirs, asEntry(x.searchListed)); err != nil {
		return nil, err
	}
	if p.Spec.Mode == job.Verify {
		defer x.doomed.Close()
		return nil, forwards(ctx, &x.doomed, asEntry(func(e *job.Entry) error {
			p.record(e, differing, "only at the destination")
			return nil
		}))
	}
	if err := forwards(ctx, &p.inTheWay, func(path []byte) error { return x.doom(string(path)) }); err != nil {
		return nil, err
	}
	if err := forwards(ctx, &x.doomed, asEntry(x.searchDoomed)); err != nil {
		return nil, err
	}
	if refusal = x.guard(); refusal != nil {
		x.doomed.Close()
	}
	return refusal, nil
}

// searchListed looks for extras in a directory that the source listed whole.
func (x *extras) searchListed(dir *job.Entry) error {
	parent, _ := job.Split(dir.Path)
	for _, path := range []string{parent, dir.Path} {
		if unreadable, err := x.names.isUnreadable(path); err != nil {
			return err
		} else if unreadable {
			return x.names.markUnreadable(dir.Path) // for the directories in it, which come later
		}
	}
	state, err := x.names.state(dir.Path)
	if err != nil || state&(isNew|isPartial) != 0 {
		return err
	}
	return x.search(dir, func(path string) error {
		if keep, err := x.names.spokenFor(path); keep || err != nil {
			return err
		}
		return x.doom(path)
	})
}

func (x *extras) searchDoomed(e *job.Entry) error {
	if e.Kind != job.Dir {
		return nil
	}
	return x.search(e, x.doom)
}

func (x *extras) search(dir *job.Entry, each func(path string) error) error {
	readErr, err := x.dest.Names(dir.Path, func(name string) error { return each(job.Join(dir.Path, name)) })
	if err != nil || readErr == nil {
		return err
	}
	if err := x.spare(dir.Path); err != nil {
		return err
	}
	return x.failEntry(dir, readErr)
}

func (x *extras) doom(path string) error {
	parent, _ := job.Split(path)
	have, err := x.dest.Stat(path)
	if errors.Is(err, store.ErrReserved) {
		return x.spare(parent)
	}
	if have != nil && (x.filter.Excludes(path, have.Kind == job.Dir) || x.holdsBackups(have)) {
		return x.spare(parent)
	}
	if have != nil {
		err = x.checkApart(path, true)
	}
	if err != nil {
		if err := x.spare(parent); err != nil {
			return err
		}
		return x.failEntry(&job.Entry{Path: path}, err)
	}
	if have == nil {
		return nil
	}
	if have.LeadsToSecret { // It stays, but the other things in it are extras.
		if err := x.spare(parent); err != nil {
			return err
		}
		return x.searchDoomed(&have.Entry)
	}
	if have.Kind != job.Dir {
		x.files++
	}
	_, err = x.doomed.Append(wire.MarshalEntry(&have.Entry))
	return err
}

// spare keeps a directory and those above it.
func (x *extras) spare(dir string) error {
	for ; dir != "."; dir, _ = job.Split(dir) {
		if _, already, err := x.spared.Add(dir, spill.Value{}); already || err != nil {
			return err
		}
	}
	return nil
}

var errExcludedInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "a directory that holds excluded files has this name at the destination",
	Remedy: "move it away, or do not exclude them",
}

// inTheWayOf reports whether a directory that has a file's name must be emptied
// first, and returns an error if this job may not do that.
func (r *receiver) inTheWayOf(dir string) (holdsAnything bool, err error) {
	readErr, err := r.dest.Names(dir, func(name string) error {
		holdsAnything = true
		if !r.Spec.Delete {
			return store.ErrDirInTheWay
		}
		if len(r.Spec.Rules) == 0 {
			return nil
		}
		have, err := r.dest.Stat(job.Join(dir, name))
		switch {
		case have == nil:
		case r.filter.Excludes(have.Path, have.Kind == job.Dir):
			err = errExcludedInTheWay
		case have.Kind == job.Dir:
			_, err = r.inTheWayOf(have.Path)
		}
		return err
	})
	err = cmp.Or(readErr, err)
	return holdsAnything && err == nil, err
}

// guard keeps a source that is not mounted from wiping its mirror.
func (x *extras) guard() *job.Error {
	x.mu.Lock()
	before := x.existing + x.files
	x.mu.Unlock()
	amount := english.Plural(int(x.files), "file", "")
	if x.files == 0 {
		amount = "empty directories"
	}
	var cause string
	switch limit := x.Spec.MaxDelete; {
	case x.doomed.End() == 0:
		return nil
	case limit != nil && (x.files > *limit || *limit == 0):
		cause = fmt.Sprintf("--delete would remove %s, and --max-delete is %d", amount, *limit)
	case limit != nil:
		return nil
	case !x.hasContents:
		cause = "the source is empty, so --delete would remove everything (" + amount + ")"
	case x.files > massDeletion && 2*x.files > before:
		cause = fmt.Sprintf("--delete would remove %d of the destination's %d files", x.files, before)
	default:
		return nil
	}
	return &job.Error{
		Code:   job.ErrUsage,
		Path:   x.Spec.Dest,
		Cause:  "nothing was deleted: " + cause,
		Remedy: fmt.Sprintf("check that the source is all there, and if it is, use --max-delete %d", max(x.files, 1)),
	}
}

func (x *extras) remove(e *job.Entry) error {
	if _, spared, err := x.spared.Get(e.Path); spared || err != nil {
		return err
	}
	parent, _ := job.Split(e.Path)
	if kept, err := x.sets.keptForItsSet(e.Path); kept || err != nil {
		return cmp.Or(err, x.spare(parent))
	}
	if !x.Spec.DryRun {
		x.sets.dropWithdrawn(e.Path) // its directory may go next
		if err := x.dest.Remove(e.Path, e.Kind); err != nil {
			if err := x.spare(parent); err != nil {
				return err
			}
			return x.failEntry(e, err)
		}
	}
	if e.Kind != job.Dir {
		x.mu.Lock()
		x.summary.Deleted++
		x.mu.Unlock()
	}
	if x.Spec.Itemize {
		x.emit(job.Event{Type: job.Deleted, Path: e.Path, Kind: e.Kind, Size: e.Size})
	}
	return nil
}
