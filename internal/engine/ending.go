package engine

import (
	"cmp"
	"context"
	"math"

	"haul/internal/async"
	"haul/internal/extras"
	"haul/internal/hardlink"
	"haul/internal/job"
)

// Ending is the work that has to wait until every file is in place or held. A Publisher takes the steps Plan,
// Apply and Complete in this order, and does its own work between them. Only the planner's goroutine may use it.
type Ending struct {
	// Refusal says why a part of the job was not carried out, though the rest was. Plan sets it for a deletion that looks unsafe.
	Refusal *job.Error
	// NotDurable says that some of the job's data is not known to be on stable storage, whatever the destination states.
	NotDurable bool
	// Existing counts the listed files that the destination had before the job. The guard against a mass deletion goes by it.
	Existing int64
	// NoLinks, unless nil, ends the job as soon as a hard link would have to be made.
	NoLinks *job.Error
	// CompareContents keeps a name that cannot be linked from passing for a copy by its size and time.
	CompareContents bool

	env     *Receiving
	extras  extras.Deleter
	links   hardlink.Maker
	planned bool
}

func newEnding(env *Receiving, existing int64) *Ending {
	results, dryRun := env.Results, !env.copies()
	return &Ending{
		Existing: existing, CompareContents: env.Spec.Checksum, env: env,
		extras: extras.Deleter{
			Spec: env.Spec, Dest: env.Dest, Backups: env.Backups, Listing: env.Listing,
			Rules: env.protected, Overlap: env.overlap, DryRun: dryRun, Fail: results.failExtra,
		},
		links: hardlink.Maker{Dest: env.Dest, Table: &env.links, Overlap: env.overlap, DryRun: dryRun, Done: results.linked, Fail: results.failLink},
	}
}

// Guard is what a Publisher has to say while an Ending deletes files and makes hard links.
type Guard interface {
	extras.Guard
	hardlink.Guard
}

type noGuard struct{}

func (noGuard) Keeps(string) (why, err error)    { return nil, nil }
func (noGuard) Deleting(context.Context, string) {}
func (noGuard) IsAway(string) (bool, error)      { return false, nil }
func (noGuard) NeedsDurableLinks() bool          { return false }

func (n *Ending) close() {
	n.extras.Close()
	n.links.Close()
}

// Plan removes the leftovers of other jobs, and finds the extras: what the destination has and the source lacks.
// A verification reports them, and a job that deletes notes them for Apply. A second call does nothing.
func (n *Ending) Plan(ctx context.Context) (err error) {
	if n.planned {
		return nil
	}
	n.planned = true
	defer n.env.OnStorage()()
	if n.env.Resumer != nil {
		n.env.Resumer.DropLeftovers(ctx, n.env.Listing.CoversWhole)
	}
	switch {
	case n.env.Spec.Mode == job.Verify:
		err = n.reportExtras(ctx)
	case n.env.Spec.Delete:
		n.Refusal, err = n.extras.FindAll(ctx, n.Existing)
	}
	// An extra may be the only copy here of a file that was moved at the source, and whose new name did not fit.
	if err == nil && n.env.room.IsShort() && n.Deletes() {
		n.CancelDeletions("nothing is deleted, since some files did not fit at the destination")
	}
	return err
}

// reportExtras tells the user of the outermost extras, and leaves none to be deleted.
func (n *Ending) reportExtras(ctx context.Context) error {
	defer n.extras.Found.Clear()
	if err := n.extras.FindOutermost(ctx); err != nil {
		return err
	}
	return n.extras.Found.Each(ctx, func(e *job.Entry) error {
		n.env.Results.Record(ctx, e, Differing, "only at the destination")
		return nil
	})
}

// Deletes reports whether Apply has anything to delete.
func (n *Ending) Deletes() bool { return !n.extras.Found.IsEmpty() }

// Links reports whether there are further names of files to make or check.
func (n *Ending) Links() bool { return !n.env.Listing.Followers.IsEmpty() }

// CancelDeletions keeps all extras, and tells the user why.
func (n *Ending) CancelDeletions(notice string) {
	n.env.Results.Notice("", notice)
	n.extras.Found.Clear()
}

// SpareDeletions keeps the extras that stays picks, and the directories that hold them.
func (n *Ending) SpareDeletions(ctx context.Context, stays func(*job.Entry) (bool, error)) error {
	return n.extras.Spare(ctx, stays)
}

// EachDeletion visits what Apply will delete, a directory before what it holds.
func (n *Ending) EachDeletion(ctx context.Context, visit func(*job.Entry) error) error {
	return n.extras.Found.Each(ctx, visit)
}

// EachNewLink visits the further names of the files that the job has written.
func (n *Ending) EachNewLink(ctx context.Context, visit func(*job.Entry) error) error {
	return n.env.Listing.Followers.Each(ctx, func(e *job.Entry) error {
		if fate, err := n.env.links.Fate(e.LinkTo); fate != hardlink.Rewritten || err != nil {
			return err
		}
		return visit(e)
	})
}

// Apply deletes the extras, publishes the files that waited for that, and makes hard links.
func (n *Ending) Apply(ctx context.Context, guard Guard) error {
	defer n.env.OnStorage()()
	if err := n.extras.Delete(ctx, guard, n.env.Results.deleted); err != nil {
		return err
	}
	if err := (Plain{n.env}).Publish(ctx, n.env.sealed.blocked.Take(math.MaxInt)); err != nil {
		return err
	}
	n.links.Guard, n.links.Refusal, n.links.CompareContents = guard, n.NoLinks, n.CompareContents
	return n.links.Make(ctx, &n.env.Listing.Followers)
}

// RetryLinks makes the links that Apply has put off, to the files that have got their names since.
func (n *Ending) RetryLinks(ctx context.Context) error {
	defer n.env.OnStorage()()
	return n.links.Retry(ctx)
}

// Complete makes the remaining links, gives the directories their metadata, and makes everything durable.
func (n *Ending) Complete(ctx context.Context) error {
	defer n.env.OnStorage()()
	env := n.env
	if err := n.links.Finish(ctx); err != nil {
		return err
	}
	if !env.Spec.Writes() {
		return nil
	}
	if env.Resumer != nil {
		env.Resumer.EndStaging(ctx)
		if summary, _ := env.Results.Snapshot(); summary.Failed == 0 { // A job that has failed is to be run again anyway.
			env.Resumer.ReportLeftovers(ctx, env.Listing.CoversWhole)
		}
	}
	// Children come first, while the modes of their parents still let the job in.
	if err := env.Listing.Dirs.ChildrenFirst(ctx, func(dirs []*job.Entry) error { return n.finishDirs(ctx, dirs) }); err != nil {
		return err
	}
	if !env.Listing.Tops["."] {
		if err := env.Dest.SyncDir(ctx, "."); err != nil {
			return err
		}
	}
	return env.Dest.Sync(ctx)
}

func (n *Ending) finishDirs(ctx context.Context, dirs []*job.Entry) (fatal error) {
	dest, errs := n.env.Dest, make([]error, len(dirs))
	async.Each(len(dirs), dest.Caps().Metadata, func(i int) {
		if dirs[i].Path == "." && dirs[i].Partial { // A few chosen files say nothing about the top of the destination.
			errs[i] = dest.SyncDir(ctx, ".")
		} else {
			errs[i] = dest.FinishDir(ctx, dirs[i])
		}
	})
	for i, dir := range dirs {
		fatal = cmp.Or(fatal, n.env.Results.FailEntry(ctx, dir, errs[i]))
	}
	return fatal
}

// FinishTop repeats Complete for the top directory, after a Publisher has changed that once more.
func (n *Ending) FinishTop(ctx context.Context) error {
	dest := n.env.Dest
	top, err := n.env.Listing.Dirs.At(0)
	if err == nil && n.env.Listing.Tops["."] {
		err = n.finishDirs(ctx, []*job.Entry{top})
	} else {
		err = dest.SyncDir(ctx, ".")
	}
	return cmp.Or(err, dest.Sync(ctx))
}

// SyncOnly takes the place of all three steps in a job that another will complete. It makes the names that the job has given durable.
func (n *Ending) SyncOnly(ctx context.Context) error {
	defer n.env.OnStorage()()
	dest := n.env.Dest
	if n.env.Resumer != nil {
		n.env.Resumer.EndStaging(ctx)
	}
	err := n.env.Listing.Dirs.Each(ctx, func(e *job.Entry) error { return dest.SyncDir(ctx, e.Path) })
	return cmp.Or(err, dest.SyncDir(ctx, "."), dest.Sync(ctx))
}
