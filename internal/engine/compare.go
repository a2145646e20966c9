package engine

import (
	"context"

	"haul/internal/compare"
	"haul/internal/extras"
	"haul/internal/job"
)

// This file has the planner's comparison of files and symlinks with what the destination has. Many are compared at once.

// candidate is an entry that the planner has accepted.
type candidate struct {
	*File
	// absent says that its directory is new, so there is nothing to compare it with.
	absent bool
	// skipped says that the job's Skip passes over it, or over its directory.
	skipped bool

	// The rest is the result of comparing it.
	reply reply
	// follows says that it is to be linked to its first name at the end of the job.
	follows bool
	// outdated says that the destination has a version which is known to differ.
	outdated bool
	// err ends the job.
	err error
}

// compare hands the result to the consumer, or leaves the file to the hasher.
func (p *planner) compare(ctx context.Context, cand *candidate) error {
	f, e, env := cand.File, &cand.Entry, p.env
	if err := p.lookUp(ctx, cand); err != nil {
		return env.Results.Fail(ctx, f, err)
	}
	if cand.skipped {
		return env.skipFile(ctx, f)
	}
	if env.Spec.Update && (e.Kind == job.File || !env.Spec.UpdateFilesOnly) && env.judge.IsNewer(ctx, e, f.Old) {
		return env.Results.Spare(ctx, f)
	}
	env.noteChanges(ctx, f)
	follows, err := env.links.CanFollow(e)
	cand.follows = follows
	if follows || err != nil {
		return err
	}
	verdict, err := env.judge.Verdict(ctx, e, f.Old)
	if err != nil {
		return err
	}
	if verdict != compare.Different && env.wouldAlterSnapshot(ctx, f) {
		verdict = compare.Different
	}
	if verdict == compare.SameSize {
		trust, err := env.publisher.SameSize(ctx, f)
		switch {
		case err != nil:
			return env.Results.Fail(ctx, f, err)
		case trust == TrustNow:
			verdict = compare.Same
		case trust == TrustLater:
			env.Results.kept(ctx, f)
			return nil
		case f.Old.Offline:
			verdict = compare.Different
		}
	}
	switch {
	case verdict == compare.Same:
		return env.keep(ctx, f, false)
	case verdict == compare.Different || env.job.WriteOnly:
		return p.replace(ctx, cand)
	}
	cand.reply = env.hasher.begin(f, verdict == compare.Racy)
	return nil
}

// replace takes a file of which the destination lacks the source's version.
func (p *planner) replace(ctx context.Context, cand *candidate) (err error) {
	f, env, size := cand.File, p.env, cand.Entry.Size
	cand.outdated = f.Old != nil
	f.inNewDir = cand.absent
	f.Entry.Changes = compare.WhyCopied(&f.Entry, f.Old)
	if err := env.findEarlier(ctx, f); err != nil {
		return err
	}
	if f.mustHashEarlier() {
		cand.reply = env.hasher.begin(f, false)
		return nil
	}
	cand.reply, err = env.different(ctx, f)
	if cand.reply == replyWant {
		env.table.unasked.Add(size)
	}
	return err
}

// lookUp finds what the destination has under a file's name. An error fails the file.
func (p *planner) lookUp(ctx context.Context, cand *candidate) (err error) {
	f := cand.File
	if !cand.absent {
		f.Old, err = p.env.Dest.Stat(ctx, f.Entry.Path)
	}
	cand.skipped = cand.skipped || p.env.judge.Skips(&f.Entry, f.Old)
	switch {
	case err != nil || f.Old == nil:
	case f.Old.Kind != job.Dir && !f.Retried:
		p.existing.Add(1)
	case f.Old.Kind == job.Dir && p.env.Spec.Mode != job.Verify && !cand.skipped:
		f.blocked, err = extras.MustEmpty(ctx, p.env.Spec, p.env.Dest, p.env.protected, f.Entry.Path)
	}
	if err != nil {
		return err
	}
	return p.env.publisher.Found(ctx, f)
}

// keep ends a file whose old version has proved to be right.
func (r *Receiving) keep(ctx context.Context, f *File, touch bool) error {
	if err := r.publisher.Kept(ctx, f); err != nil {
		return r.Results.Fail(ctx, f, err)
	}
	return r.consumer.same(ctx, f, touch)
}
