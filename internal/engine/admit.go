package engine

import (
	"cmp"
	"context"
	"errors"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// This file has the planner's checks of what the sender lists. The sender is not trusted:
// it may list only what was asked for, and nothing that lies behind a symlink.

func notAskedFor(path string) error {
	return &job.Error{
		Code:   job.ErrRefused,
		Path:   path,
		Cause:  "the peer sent an entry that was not asked for, or that lies behind a symlink",
		Remedy: "check that it runs an unmodified haul",
	}
}

// checkOrigins holds what the sender says of the operands to the spec, and returns Listing.Tops.
func checkOrigins(spec *job.Spec, origins []job.Origin, rules *filter.Filter, results *Results) (map[string]bool, error) {
	if len(origins) != len(spec.Operands) {
		return nil, job.Violation("it describes %d operands instead of %d", len(origins), len(spec.Operands))
	}
	tops := make(map[string]bool)
	takesDirs := spec.Recursive || spec.Selected || spec.Sets != nil
	for i, origin := range origins {
		name := spec.TopName(i, origin.Dir)
		if origin.Dir && !takesDirs || !origin.Dir && name == "." {
			return nil, notAskedFor(spec.Operands[i].Path)
		}
		if _, taken := tops[name]; !taken {
			tops[name] = origin.Dir
		}
	}
	if spec.Sets != nil {
		return tops, nil
	}
	excluded, err := rules.CheckOperands(spec, origins)
	if err == nil && excluded != nil {
		results.Notice(excluded.Path, excluded.Detail)
	}
	return tops, err
}

var errNoParent = errors.New("its directory failed at the destination; see to that, and run the same command again")

// admit checks the first attempt at an entry, and puts it where it belongs in its part of the list.
func (p *planner) admit(ctx context.Context, part *listPart, f *File) error {
	e, names, results := &f.Entry, p.env.Listing, p.env.Results
	if names.Complete {
		return job.Violation("it listed %q after the end of the list", e.Path)
	}
	names.HasContents = names.HasContents || (e.Path != "." && e.Path != "lost+found")
	if e.Kind == job.Unreadable {
		results.End(ctx, f, Failed, e.Cause)
		return cmp.Or(names.MarkUnreadable(e.Path), p.pass(ctx, part, f))
	}
	parent, err := p.authorise(e)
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
	if e.Kind == job.Symlink && !p.env.Spec.Recursive && !p.env.Spec.Selected {
		results.Notice(e.Path, "it is a symlink and is copied as one; -L copies what it points to")
	}

	c := candidate{File: f, absent: parent&listing.WasEmpty != 0}
	switch {
	case conflict != nil:
		return cmp.Or(results.Fail(ctx, f, conflict), p.pass(ctx, part, f))
	case e.Kind == job.Special:
		return p.skipSpecial(ctx, f)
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
	if earlier == nil || !p.env.table.take(earlier) { // It was complete or had failed before this news came.
		results.End(ctx, f, Deferred, "")
		return p.pass(ctx, part, f)
	}
	p.comparer.hasher.cancel(earlierID)
	// The source may be readable again for a rerun. But what has been downloaded is unchecked, and may be the reason for the failure.
	if downloaded := earlier.streamed && earlier.feed == nil; e.Kind == job.Unreadable && !downloaded {
		earlier.KeepForResume()
	} else {
		earlier.discard()
	}
	if e.Path != earlier.Entry.Path || e.LinkTo != "" || (e.Kind != job.File && e.Kind != job.Unreadable) {
		return notAskedFor(e.Path)
	}
	results.End(ctx, earlier, Deferred, "")
	e.Linked = e.Linked && earlier.Entry.Linked
	if !e.Linked { // The further names that were listed belong to the earlier file.
		if err := p.links.mark(&earlier.Entry, unusable); err != nil {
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
	declined, err := p.publisher.Listed(ctx, c.File, true)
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
	_, err := p.publisher.Listed(ctx, f, false)
	return err
}

func (part *listPart) skip(f *File) {
	if f.Entry.HasData() {
		part.answer.Skip = append(part.answer.Skip, f.ID)
	}
}

// skipSpecial passes over a device, socket or pipe. It fails one that the user has named, as an operand or in a list of files.
func (p *planner) skipSpecial(ctx context.Context, f *File) error {
	path := f.Entry.Path
	_, named := p.env.Listing.Tops[path]
	if !named && p.selection != nil {
		match, err := p.selection.Lookup(path)
		if err != nil {
			return err
		}
		named = match == filter.Listed
	}
	if named {
		return p.env.Results.Fail(ctx, f, storage.ErrNamedSpecial)
	}
	p.env.Results.Notice(path, "skipped: it is a device, socket or pipe")
	p.env.Results.End(ctx, f, Skipped, "")
	return nil
}

// authorise confines the sender to what was asked for, and returns what is known of the entry's directory.
func (p *planner) authorise(e *job.Entry) (parent listing.Name, err error) {
	dir, _ := job.Split(e.Path)
	isDir, isTop := p.env.Listing.Tops[e.Path]
	if isTop && isDir == (e.Kind == job.Dir) {
		parent = listing.Dir | listing.Partial
	} else if e.Path != "." {
		parent, err = p.env.Listing.DirName(dir)
	}
	if err != nil {
		return 0, err
	}
	if !parent.IsDir() || p.rules.Excludes(e.Path, e.Kind == job.Dir) {
		return 0, notAskedFor(e.Path)
	}
	if p.selection == nil || parent&listing.Partial == 0 {
		return parent, nil
	}
	match, err := p.selection.Lookup(e.Path)
	if err != nil {
		return 0, err
	}
	if match == filter.Unlisted || (match == filter.Ancestor && e.Kind != job.Dir) {
		return 0, notAskedFor(e.Path)
	}
	e.Partial = e.Partial || match == filter.Ancestor || !p.env.Spec.Recursive
	return parent, nil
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
