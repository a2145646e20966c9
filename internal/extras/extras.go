// Package extras finds what a destination has and its source lacks, judges whether deleting that is safe, and deletes it.
package extras

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/spill"
	"haul/internal/storage"
)

// massDeletion is the most files that a job may remove unasked when they are
// over half of the destination.
const massDeletion = 100

// Deleter is used by one goroutine, once the list is complete.
type Deleter struct {
	Spec *job.Spec
	Dest storage.WriteFS
	// Backups is that of Dest, and may be nil.
	Backups storage.Backups
	Listing *listing.Listing
	// What the Rules exclude stays, and so does what Overlap finds to be a part of the source.
	Rules   *filter.Filter
	Overlap *overlap.Guard
	// DryRun reports the deletions, and makes none.
	DryRun bool
	// Fail reports an entry that cannot be read or deleted, unless its error is nil. It returns an error only if that ends the job.
	Fail func(context.Context, *job.Entry, error) error

	// Found is what is to be deleted, a directory before what it holds.
	Found listing.Log
	// found counts the entries that Found was given, and files those that are no directories.
	found, files int64
	// emptied, unless empty, is an operand that holds nothing at the source, and has extras.
	emptied string
	// kept holds the directories that must stay for something in them.
	kept spill.Table
	// staying has the extra directories that stay, though things in them may be deleted. No other step syncs them.
	staying listing.Log
}

// Guard may save an extra at the last moment.
type Guard interface {
	// Keeps returns why a path must stay as it is, or nil.
	Keeps(path string) (why, err error)
	// Deleting is told of a path that is about to be deleted.
	Deleting(ctx context.Context, path string)
}

// Close releases the tables.
func (d *Deleter) Close() {
	d.Found.Clear()
	d.kept.Close()
	d.staying.Clear()
}

// FindOutermost finds the extras in the directories that the source has listed whole, and does not look into them.
func (d *Deleter) FindOutermost(ctx context.Context) error {
	return d.Listing.Dirs.Each(ctx, func(dir *job.Entry) error {
		if may, err := d.Listing.MayHoldExtras(dir.Path); !may {
			return err
		}
		isOperand, isEmpty := d.Listing.IsOperand(dir.Path)
		if !isOperand && d.Spec.OneFileSystem && isMountPoint(ctx, d.Dest, dir.Path) {
			return d.Listing.MarkUnreadable(dir.Path) // That spares all below it too.
		}
		return d.search(ctx, dir, func(path string) error {
			if listed, err := d.Listing.Accounts(ctx, path); listed || err != nil {
				return err
			}
			before := d.found
			err := d.add(ctx, path)
			if isEmpty && d.found > before {
				d.emptied = dir.Path
			}
			return err
		})
	})
}

// FindAll finds all extras. If deleting them looks unsafe, it leaves none in Found and returns why.
// Existing is how many of the listed files the destination had before the job.
func (d *Deleter) FindAll(ctx context.Context, existing int64) (refusal *job.Error, err error) {
	if err := d.FindOutermost(ctx); err != nil {
		return nil, err
	}
	if err := d.Listing.Blocked.Each(ctx, func(e *job.Entry) error { return d.add(ctx, e.Path) }); err != nil {
		return nil, err
	}
	if err := d.Found.Each(ctx, func(e *job.Entry) error { return d.addContents(ctx, e) }); err != nil {
		return nil, err
	}
	refusal = d.checkAmount(existing)
	if refusal != nil {
		d.Found.Clear()
	}
	return refusal, nil
}

func (d *Deleter) addContents(ctx context.Context, e *job.Entry) error {
	if e.Kind != job.Dir {
		return nil
	}
	return d.search(ctx, e, func(path string) error { return d.add(ctx, path) })
}

// search visits the paths in a directory. One that cannot be listed fails, and stays.
func (d *Deleter) search(ctx context.Context, dir *job.Entry, visit func(path string) error) error {
	var visitErr error
	listErr := d.Dest.List(ctx, dir.Path, func(name string) error {
		visitErr = visit(job.Join(dir.Path, name))
		return visitErr
	})
	if visitErr != nil || listErr == nil {
		return visitErr
	}
	return cmp.Or(d.keep(dir.Path), d.Fail(ctx, dir, listErr))
}

// add notes an extra, unless it has to stay.
func (d *Deleter) add(ctx context.Context, path string) error {
	parent, _ := job.Split(path)
	extra, err := d.Dest.Stat(ctx, path)
	if errors.Is(err, storage.ErrReserved) || extra != nil && d.isProtected(ctx, extra) {
		return d.keep(parent)
	}
	if extra != nil {
		err = d.Overlap.Check(path, true)
	}
	switch {
	case err != nil:
		return cmp.Or(d.keep(parent), d.Fail(ctx, &job.Entry{Path: path}, err))
	case extra == nil:
		return nil
	case extra.LeadsToSecret: // It stays, but the other things in it are extras.
		return cmp.Or(d.spare(&extra.Entry), d.addContents(ctx, &extra.Entry))
	case extra.Kind != job.Dir:
		d.files++
	}
	d.found++
	_, err = d.Found.Add(&extra.Entry)
	return err
}

func (d *Deleter) isProtected(ctx context.Context, extra *storage.Info) bool {
	if d.Spec.OneFileSystem && extra.Kind == job.Dir && isMountPoint(ctx, d.Dest, extra.Path) {
		return true
	}
	if snapshots := d.Dest.Optional().Snapshots; snapshots != nil && snapshots.HoldsSnapshot(extra) {
		return true
	}
	return d.Rules.Excludes(extra.Path, extra.Kind == job.Dir) || d.Backups != nil && d.Backups.HoldsBackups(extra)
}

// isMountPoint reports whether a directory lies on another file system than the one above it. If it cannot tell, it assumes so.
func isMountPoint(ctx context.Context, dest storage.FS, dir string) bool {
	parent, _ := job.Split(dir)
	own, ownErr := dest.Stat(ctx, dir)
	above, aboveErr := dest.Stat(ctx, parent)
	return ownErr != nil || aboveErr != nil || own != nil && above != nil && own.ID.Device != above.ID.Device
}

// Spare takes the extras that stays picks out of Found, and with them the directories that hold them.
func (d *Deleter) Spare(ctx context.Context, stays func(*job.Entry) (bool, error)) error {
	err := d.Found.Each(ctx, func(e *job.Entry) error {
		if picked, err := stays(e); !picked || err != nil {
			return err
		}
		return d.keep(e.Path)
	})
	if err != nil {
		return err
	}
	var going listing.Log
	err = d.Found.Each(ctx, func(e *job.Entry) error {
		_, kept, err := d.kept.Get(e.Path)
		if kept || err != nil {
			return cmp.Or(err, d.spare(e))
		}
		_, err = going.Add(e)
		return err
	})
	d.Found.Clear()
	d.Found = going
	return err
}

// spare lets an extra stay, and with it the directories above it.
func (d *Deleter) spare(e *job.Entry) (err error) {
	if e.Kind == job.Dir {
		_, err = d.staying.Add(e)
	}
	parent, _ := job.Split(e.Path)
	return cmp.Or(err, d.keep(parent))
}

// keep saves a directory, and those above it, from being deleted.
func (d *Deleter) keep(dir string) error {
	for ; dir != "."; dir, _ = job.Split(dir) {
		if _, already, err := d.kept.Add(dir, spill.Value{}); already || err != nil {
			return err
		}
	}
	return nil
}

// checkAmount keeps a source that is not mounted from wiping its mirror.
func (d *Deleter) checkAmount(existing int64) *job.Error {
	before := existing + d.files
	amount := english.Plural(int(d.files), "file", "")
	if d.files == 0 {
		amount = "empty directories"
	}
	limit := d.Spec.MaxDelete
	var cause string
	switch {
	case d.Found.IsEmpty():
		return nil
	case limit != nil && (d.files > *limit || *limit == 0):
		cause = fmt.Sprintf("--delete would remove %s, and --max-delete is %d", amount, *limit)
	case limit != nil:
		return nil
	case d.emptied == ".":
		cause = "the source is empty, so --delete would remove everything (" + amount + ")"
	case d.emptied != "":
		cause = "the source " + d.emptied + " is empty, so --delete would remove everything in its copy"
	case d.files > massDeletion && 2*d.files > before:
		cause = fmt.Sprintf("--delete would remove %d of the destination's %d files", d.files, before)
	default:
		return nil
	}
	return &job.Error{
		Code:   job.ErrUsage,
		Topic:  job.DeletionRefused,
		Path:   d.Spec.Dest,
		Cause:  "nothing was deleted: " + cause,
		Remedy: fmt.Sprintf("check that the source is all there, and if it is, use --max-delete %d", max(d.files, 1)),
	}
}

// Delete removes many extras at once, and each directory after what it holds.
// It calls deleted, on the caller's goroutine, for each one that has gone.
func (d *Deleter) Delete(ctx context.Context, guard Guard, deleted func(*job.Entry)) error {
	err := d.Found.ChildrenFirst(ctx, func(batch []*job.Entry) (fatal error) {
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
		async.Each(len(going), d.Dest.Caps().Metadata, func(i int) {
			errs[i] = ctx.Err()
			if errs[i] == nil && !d.DryRun {
				errs[i] = d.Dest.Remove(ctx, going[i].Path, going[i].Kind)
			}
		})
		for i, e := range going {
			parent, _ := job.Split(e.Path)
			switch {
			case errs[i] == nil:
				deleted(e)
			case ctx.Err() == nil:
				fatal = cmp.Or(fatal, d.keep(parent), d.Fail(ctx, e, errs[i]))
			}
		}
		return cmp.Or(fatal, ctx.Err())
	})
	if err != nil || d.DryRun {
		return err
	}
	return d.staying.Each(ctx, func(dir *job.Entry) error {
		return d.Fail(ctx, dir, d.Dest.SyncDir(ctx, dir.Path))
	})
}

// stays spares an extra that holds something which stays, or that the guard keeps.
func (d *Deleter) stays(e *job.Entry, guard Guard) (bool, error) {
	_, kept, err := d.kept.Get(e.Path)
	var why error
	if !kept && err == nil {
		why, err = guard.Keeps(e.Path)
	}
	if err != nil || !kept && why == nil {
		return false, err
	}
	return true, d.spare(e)
}
