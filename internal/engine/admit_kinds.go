package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file has the planner's rules for the symlinks, pipes, sockets and devices that a job does not make.

var errCannotMakeSpecial = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the destination cannot make it: pipes and sockets need Linux, and devices need root with --allow-privileged too",
	Remedy: "start the receiving side so, or leave it out",
}

// makesKind reports whether the job asks for this kind of entry, and the destination can make it. A verification makes nothing.
func (p *planner) makesKind(e *job.Entry) bool {
	if e.Kind == job.Special && p.env.Spec.Mode != job.Verify && (p.env.Specials == nil || !p.env.Specials.CanMake(e.SpecialType)) {
		return false
	}
	return p.env.Spec.Takes(e)
}

// skipKind passes over an entry for which makesKind is false. It fails a
// device, socket or pipe that the user has named, as an operand or in a list of files.
func (p *planner) skipKind(ctx context.Context, f *File) error {
	e, spec, results := &f.Entry, p.env.Spec, p.env.Results
	named, err := p.scope.Names(e.Path)
	if err != nil {
		return err
	}
	notice, failure := "it is a device, socket or pipe", storage.ErrNamedSpecial
	switch {
	case e.Kind == job.Symlink:
		notice = "it is a symlink"
	case spec.Takes(e):
		notice, failure = errCannotMakeSpecial.Cause, errCannotMakeSpecial
	}
	if named && e.Kind == job.Special && !spec.Omit.Forbidden {
		return results.Fail(ctx, f, failure)
	}
	results.Emit(job.Event{Type: job.Notice, Topic: job.KindSkipped, Path: e.Path, Kind: e.Kind, Detail: "skipped: " + notice})
	results.End(ctx, f, Skipped, "")
	return nil
}
