package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/spill"
	"haul/internal/storage"
)

// massDeletion is the most files that a job may remove unasked when they are
// over half of the destination.
const massDeletion = 100

// deleter finds and removes the extras: what the destination has and the source lacks.
type deleter struct {
	env      *Receiving
	rules    *filter.Filter
	consumer consumer
	overlap  *overlap.Guard
	// inTheWay has the paths of the directories that must go for a file to take their name.
	inTheWay      *spill.Log
	sourceIsEmpty bool

	// extras has a directory before what it holds. Of them, files are no directories.
	extras entryLog
	files  int64
	// kept holds the directories that must stay for something in them.
	kept spill.Table
}

func (d *deleter) close() {
	d.extras.Close()
	d.kept.Close()
}

// report tells the user of the outermost extras, and leaves none to be deleted.
func (d *deleter) report(ctx context.Context) error {
	defer d.extras.Close()
	if err := d.searchListed(ctx); err != nil {
		return err
	}
	return d.extras.each(ctx, func(e *job.Entry) error {
		d.env.Results.Record(ctx, e, Differing, "only at the destination")
		return nil
	})
}

// plan finds all extras. If deleting them looks unsafe, it leaves none to be deleted and returns why.
func (d *deleter) plan(ctx context.Context, existing int64) (refusal *job.Error, err error) {
	if err := d.searchListed(ctx); err != nil {
		return nil, err
	}
	if err := d.inTheWay.Each(ctx, func(path []byte) error { return d.add(ctx, string(path)) }); err != nil {
		return nil, err
	}
	if err := d.extras.each(ctx, func(e *job.Entry) error { return d.addContents(ctx, e) }); err != nil {
		return nil, err
	}
	refusal = d.checkAmount(existing)
	if refusal != nil {
		d.extras.Close()
	}
	return refusal, nil
}

// searchListed looks for extras in the directories that the source has listed whole.
func (d *deleter) searchListed(ctx context.Context) error {
	names := &d.env.Listing.names
	return d.env.Listing.dirs.each(ctx, func(dir *job.Entry) error {
		parent, _ := job.Split(dir.Path)
		for _, path := range []string{parent, dir.Path} {
			unreadable, err := names.isUnreadable(path)
			if err != nil {
				return err
			}
			if unreadable {
				return names.markUnreadable(dir.Path) // The directories in it come later, and look at this mark.
			}
		}
		name, err := names.get(dir.Path)
		if err != nil || name&(isNew|isPartial) != 0 {
			return err
		}
		return d.search(ctx, dir, func(path string) error {
			if listed, err := names.accounts(ctx, path); listed || err != nil {
				return err
			}
			return d.add(ctx, path)
		})
	})
}

func (d *deleter) addContents(ctx context.Context, e *job.Entry) error {
	if e.Kind != job.Dir {
		return nil
	}
	return d.search(ctx, e, func(path string) error { return d.add(ctx, path) })
}

// search visits the paths in a directory. One that cannot be listed fails, and stays.
func (d *deleter) search(ctx context.Context, dir *job.Entry, visit func(path string) error) error {
	var visitErr error
	listErr := d.env.Dest.List(ctx, dir.Path, func(name string) error {
		visitErr = visit(job.Join(dir.Path, name))
		return visitErr
	})
	if visitErr != nil || listErr == nil {
		return visitErr
	}
	return cmp.Or(d.keep(dir.Path), d.env.Results.FailEntry(ctx, dir, listErr))
}

// add notes an extra, unless it has to stay.
func (d *deleter) add(ctx context.Context, path string) error {
	parent, _ := job.Split(path)
	extra, err := d.env.Dest.Stat(ctx, path)
	if errors.Is(err, storage.ErrReserved) || extra != nil && d.isProtected(extra) {
		return d.keep(parent)
	}
	if extra != nil {
		err = d.overlap.Check(path, true)
	}
	switch {
	case err != nil:
		return cmp.Or(d.keep(parent), d.env.Results.FailEntry(ctx, &job.Entry{Path: path}, err))
	case extra == nil:
		return nil
	case extra.LeadsToSecret: // It stays, but the other things in it are extras.
		return cmp.Or(d.keep(parent), d.addContents(ctx, &extra.Entry))
	case extra.Kind != job.Dir:
		d.files++
	}
	_, err = d.extras.add(&extra.Entry)
	return err
}

func (d *deleter) isProtected(extra *storage.Info) bool {
	return d.rules.Excludes(extra.Path, extra.Kind == job.Dir) || d.env.Backups != nil && d.env.Backups.HoldsBackups(extra)
}

// keep saves a directory, and those above it, from being deleted.
func (d *deleter) keep(dir string) error {
	for ; dir != "."; dir, _ = job.Split(dir) {
		if _, already, err := d.kept.Add(dir, spill.Value{}); already || err != nil {
			return err
		}
	}
	return nil
}

// checkAmount keeps a source that is not mounted from wiping its mirror. The destination had so many of the listed files.
func (d *deleter) checkAmount(existing int64) *job.Error {
	before := existing + d.files
	amount := english.Plural(int(d.files), "file", "")
	if d.files == 0 {
		amount = "empty directories"
	}
	limit := d.env.Spec.MaxDelete
	var cause string
	switch {
	case d.extras.isEmpty():
		return nil
	case limit != nil && (d.files > *limit || *limit == 0):
		cause = fmt.Sprintf("--delete would remove %s, and --max-delete is %d", amount, *limit)
	case limit != nil:
		return nil
	case d.sourceIsEmpty:
		cause = "the source is empty, so --delete would remove everything (" + amount + ")"
	case d.files > massDeletion && 2*d.files > before:
		cause = fmt.Sprintf("--delete would remove %d of the destination's %d files", d.files, before)
	default:
		return nil
	}
	return &job.Error{
		Code:   job.ErrUsage,
		Path:   d.env.Spec.Dest,
		Cause:  "nothing was deleted: " + cause,
		Remedy: fmt.Sprintf("check that the source is all there, and if it is, use --max-delete %d", max(d.files, 1)),
	}
}

// delete removes the extras, many at once, and each directory after what it holds.
func (d *deleter) delete(ctx context.Context, guard Guard) error {
	return d.extras.childrenFirst(ctx, func(batch []*job.Entry) (fatal error) {
		var going []*job.Entry
		for _, e := range batch {
			stays, err := d.stays(e, guard)
			if err != nil {
				return err
			}
			if !stays {
				guard.Deleting(ctx, e.Path)
				going = append(going, e)
			}
		}
		errs := make([]error, len(going))
		async.Each(len(going), d.env.Dest.Caps().Metadata, func(i int) {
			errs[i] = ctx.Err()
			if errs[i] == nil {
				errs[i] = d.consumer.remove(ctx, going[i])
			}
		})
		for i, e := range going {
			parent, _ := job.Split(e.Path)
			switch {
			case errs[i] == nil:
				d.env.Results.deleted(e)
			case ctx.Err() == nil:
				fatal = cmp.Or(fatal, d.keep(parent), d.env.Results.FailEntry(ctx, e, errs[i]))
			}
		}
		return cmp.Or(fatal, ctx.Err())
	})
}

func (d *deleter) stays(e *job.Entry, guard Guard) (bool, error) {
	if _, kept, err := d.kept.Get(e.Path); kept || err != nil {
		return true, err
	}
	why, err := guard.Keeps(e.Path)
	if why == nil && err == nil {
		return false, nil
	}
	parent, _ := job.Split(e.Path)
	return true, cmp.Or(err, d.keep(parent))
}
