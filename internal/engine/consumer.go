package engine

import (
	"context"

	"haul/internal/compare"
	"haul/internal/hardlink"
	"haul/internal/job"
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
}

// newConsumer chooses what a job does about the differences that it finds.
func newConsumer(env *Receiving) consumer {
	switch {
	case env.copies():
		return copier{dryRun{env}}
	case env.Spec.Mode == job.Verify:
		return verifier{dryRun{env}}
	case env.Spec.Confirm:
		return confirmer{dryRun{env}}
	}
	return dryRun{env}
}

// copies reports whether the job changes the destination.
func (r *Receiving) copies() bool { return r.Spec.Writes() && !r.Spec.Confirm }

// dryRun reports what a job would do.
type dryRun struct{ env *Receiving }

func (dryRun) directory(_ context.Context, f *File) (bool, error) { return !f.oldIsDir(), nil }

func (d dryRun) newDirectory(ctx context.Context, f *File) {
	if f.Entry.Path != "." {
		d.env.Results.Record(ctx, &f.Entry, Copied, "")
	}
}

func (d dryRun) same(ctx context.Context, f *File, _ bool) error {
	d.env.Results.kept(ctx, f)
	return nil
}

func (d dryRun) different(ctx context.Context, f *File) (reply, error) {
	if err := d.env.links.Mark(&f.Entry, hardlink.Rewritten); err != nil {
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

// confirmer is a dry run that vouches for each file whose contents are the source's, so that the source may be removed.
type confirmer struct{ dryRun }

func (c confirmer) same(ctx context.Context, f *File, _ bool) error {
	e, results := &f.Entry, c.env.Results
	if c.env.Confirmer == nil {
		return &job.Error{Code: job.ErrUsage, Cause: "the destination cannot vouch for its copies", Remedy: "leave out --remove-source-files"}
	}
	err := c.env.overlap.Check(e.Path, false)
	if err == nil {
		err = c.env.Confirmer.Confirm(ctx, e, f.Old)
	}
	if err != nil {
		return results.Fail(ctx, f, err)
	}
	results.Emit(job.Event{Type: job.Confirmed, Path: e.Path, Version: e.SourceVersion.Version})
	results.End(ctx, f, Skipped, "")
	return nil
}

// verifier reports each way in which the destination differs. It compares each name of a file on its own.
type verifier struct{ dryRun }

func (v verifier) newDirectory(ctx context.Context, f *File) {
	v.env.Results.Record(ctx, &f.Entry, Differing, compare.Difference(&f.Entry, f.Old))
}

func (v verifier) same(ctx context.Context, f *File, _ bool) error {
	v.env.Results.End(ctx, f, Equal, "")
	return nil
}

func (v verifier) different(ctx context.Context, f *File) (reply, error) {
	v.env.Results.End(ctx, f, Differing, compare.Difference(&f.Entry, f.Old))
	return replySkip, nil
}
