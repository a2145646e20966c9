package engine

import (
	"context"
	"fmt"

	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/storage"
)

// consumer acts on what the comparison of the two trees finds. Only the copier changes the
// destination. The methods are called for many entries at once.
type consumer interface {
	// directory readies a directory for what it holds, and reports whether it is empty. An error fails the directory.
	directory(ctx context.Context, f *File) (empty bool, err error)
	// newDirectory reports a directory that the destination did not have.
	newDirectory(ctx context.Context, f *File)
	// same ends a file whose contents are right. Touch says that its time alone could not show that. An error ends the job.
	same(ctx context.Context, f *File, touch bool) error
	// different takes over a file that is missing or differs, and returns the reply to the sender. An error ends the job.
	different(ctx context.Context, f *File) (reply, error)
	// remove deletes an extra.
	remove(ctx context.Context, e *job.Entry) error
	// link gives a file a further name. An error fails that name.
	link(ctx context.Context, l *link) (Outcome, error)
}

// dryRun reports what a job would do.
type dryRun struct {
	env   *Receiving
	links *hardLinks
}

func (dryRun) directory(_ context.Context, f *File) (bool, error) { return !f.oldIsDir(), nil }

func (d dryRun) newDirectory(ctx context.Context, f *File) { reportNewDir(ctx, d.env.Results, f) }

func reportNewDir(ctx context.Context, results *Results, f *File) {
	if f.Entry.Path != "." {
		results.Record(ctx, &f.Entry, Copied, "")
	}
}

func (d dryRun) same(ctx context.Context, f *File, _ bool) error {
	d.env.Results.End(ctx, f, Skipped, "")
	return nil
}

func (d dryRun) different(ctx context.Context, f *File) (reply, error) {
	if err := d.links.mark(&f.Entry, rewritten); err != nil {
		return replySkip, err
	}
	backup := d.env.Spec.Backup
	if backup != nil && backup.UnlessExtended && f.Old != nil && !f.oldIsDir() {
		d.env.Results.Notice(f.Entry.Path, "the destination has another version, which would be kept in "+
			job.Printable(backup.Dir)+" unless the new one begins with it")
	}
	d.env.Results.End(ctx, f, Copied, "")
	return replySkip, nil
}

func (dryRun) remove(context.Context, *job.Entry) error { return nil }

// link ignores a failed lookup, since the directories that a real run would make are not there.
func (dryRun) link(context.Context, *link) (Outcome, error) { return Linked, nil }

// confirmer is a dry run that vouches for each file whose contents are the source's, so that the source may be removed.
type confirmer struct {
	dryRun
	overlap *overlap.Guard
}

func (c confirmer) same(ctx context.Context, f *File, _ bool) error {
	e, results := &f.Entry, c.env.Results
	if c.env.Confirmer == nil {
		return &job.Error{Code: job.ErrUsage, Cause: "the destination cannot vouch for its copies", Remedy: "leave out --remove-source-files"}
	}
	err := c.overlap.Check(e.Path, false)
	if err == nil {
		err = c.env.Confirmer.Confirm(ctx, e, f.Old)
	}
	if err != nil {
		return results.Fail(ctx, f, err)
	}
	results.emit(job.Event{Type: job.Confirmed, Path: e.Path, Version: e.SourceVersion.Version})
	results.End(ctx, f, Skipped, "")
	return nil
}

// verifier reports each way in which the destination differs. It compares each name of a file on its own, so link is never called.
type verifier struct{ dryRun }

func (v verifier) newDirectory(ctx context.Context, f *File) {
	v.env.Results.Record(ctx, &f.Entry, Differing, mismatch(&f.Entry, f.Old))
}

func (v verifier) same(ctx context.Context, f *File, _ bool) error {
	v.env.Results.End(ctx, f, Equal, "")
	return nil
}

func (v verifier) different(ctx context.Context, f *File) (reply, error) {
	v.env.Results.End(ctx, f, Differing, mismatch(&f.Entry, f.Old))
	return replySkip, nil
}

func mismatch(e *job.Entry, old *storage.Info) string {
	switch {
	case old == nil:
		return "missing at the destination"
	case old.Kind != e.Kind:
		return fmt.Sprintf("a %v at the source and a %v at the destination", e.Kind, old.Kind)
	case old.Size != e.Size:
		return fmt.Sprintf("%d bytes at the source and %d at the destination", e.Size, old.Size)
	case old.Target != e.Target:
		return fmt.Sprintf("points to %q at the source and to %q at the destination", e.Target, old.Target)
	}
	return "the contents differ"
}
