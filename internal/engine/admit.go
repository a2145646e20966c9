package engine

import (
	"cmp"
	"context"
	"errors"

	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/listing"
)

// This file has the planner's checks of each entry, which come before the destination is asked about it.

var errNoParent = errors.New("its directory failed at the destination; see to that, and run the same command again")

// admit checks the first attempt at an entry, and puts it where it belongs in its part of the list.
func (p *planner) admit(ctx context.Context, part *listPart, f *File) error {
	e, names, results := &f.Entry, p.env.Listing, p.env.Results
	if names.Complete {
		return job.Violation("it listed %q after the end of the list", e.Path)
	}
	names.NoteListed(e.Path)
	if e.Kind == job.Unreadable {
		results.End(ctx, f, Failed, e.Cause)
		return cmp.Or(names.MarkUnreadable(e.Path), p.pass(ctx, part, f))
	}
	parent, err := p.scope.Authorise(e)
	if err != nil {
		return err
	}
	claim, conflict, err := names.Claim(ctx, e)
	if err == nil && conflict != nil && e.Kind == job.Dir { // An earlier copy of it may lie under the other name.
		err = names.MarkUnreadable(e.Path)
	}
	if err != nil {
		return err
	}
	if parent&listing.Failed != 0 {
		conflict = errNoParent
	}
	if e.Kind == job.Symlink && p.makesKind(e) && !p.env.Spec.Recursive && !p.env.Spec.Selected {
		results.Emit(job.Event{Type: job.Notice, Topic: job.Reminder, Path: e.Path, Detail: "it is a symlink and is copied as one; -L copies what it points to"})
	}

	c := candidate{File: f, absent: parent&listing.WasEmpty != 0, skipped: parent&listing.Skipped != 0}
	switch {
	case conflict != nil:
		return cmp.Or(results.Fail(ctx, f, conflict), p.pass(ctx, part, f))
	case !p.makesKind(e):
		return p.skipKind(ctx, f)
	case e.Kind == job.Dir:
		part.dirs = append(part.dirs, pendingDir{candidate: c, claim: claim})
		part.dirPaths[e.Path] = true
		return nil
	}
	if err := p.checkLinkTo(e); err != nil {
		return err
	}
	return p.accept(ctx, part, c)
}

// admitRetry ends an earlier attempt at a file, and takes the sender's next in its place.
func (p *planner) admitRetry(ctx context.Context, part *listPart, f *File, earlierID uint64) error {
	e, results := &f.Entry, p.env.Results
	earlier := p.env.table.get(earlierID)
	taken := earlier != nil && p.env.table.take(earlier)
	if !taken { // It was complete or had failed before this news came.
		results.End(ctx, f, Deferred, "")
		return p.pass(ctx, part, f)
	}
	// The source may be readable again for a rerun. But what has been downloaded is unchecked, and may be the reason for the failure.
	if downloaded := earlier.streamed && earlier.feed == nil; e.Kind == job.Unreadable && !downloaded {
		earlier.KeepForResume()
	} else {
		earlier.discard()
	}
	if e.Path != earlier.Entry.Path || e.LinkTo != "" || (e.Kind != job.File && e.Kind != job.Unreadable) {
		return listing.NotAskedFor(e.Path)
	}
	results.End(ctx, earlier, Deferred, "")
	e.Linked = e.Linked && earlier.Entry.Linked
	if !e.Linked { // The further names that were listed belong to the earlier file.
		if err := p.env.links.Mark(&earlier.Entry, hardlink.Unusable); err != nil {
			return err
		}
	}
	if e.Kind == job.Unreadable {
		return cmp.Or(results.Fail(ctx, f, &job.Error{Cause: e.Cause}), p.pass(ctx, part, f))
	}
	f.Retried, e.Root = true, earlier.Entry.Root
	return p.accept(ctx, part, candidate{File: f})
}

// accept queues a file or symlink for comparing, unless the Publisher declines it.
func (p *planner) accept(ctx context.Context, part *listPart, c candidate) error {
	declined, err := p.env.publisher.Listed(ctx, c.File, true)
	switch {
	case err != nil:
	case declined:
		p.env.Results.End(ctx, c.File, Deferred, "")
		part.skip(c.File)
	case c.Entry.LinkTo != "":
		part.followers = append(part.followers, c)
	default:
		part.files = append(part.files, c)
	}
	return err
}

// pass tells the Publisher and the sender of an entry that has ended without being compared.
func (p *planner) pass(ctx context.Context, part *listPart, f *File) error {
	part.skip(f)
	_, err := p.env.publisher.Listed(ctx, f, false)
	return err
}

func (part *listPart) skip(f *File) {
	if f.Entry.HasData() {
		part.answer.Skip = append(part.answer.Skip, f.ID)
	}
}

// checkLinkTo lets a name be linked only to a file of this job. Otherwise it is copied as a file of its own.
func (p *planner) checkLinkTo(e *job.Entry) error {
	if p.env.Linker == nil {
		e.Linked, e.LinkTo = false, ""
	}
	if e.LinkTo == "" {
		return nil
	}
	first, err := p.env.Listing.Name(e.LinkTo)
	if first&listing.Linkable == 0 || e.Kind != job.File || p.env.Spec.Mode == job.Verify {
		e.LinkTo = ""
	}
	return err
}
