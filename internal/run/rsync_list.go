package run

import (
	"context"
	"errors"
	"path"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
)

// readSelection reads the job's list of files. The caller closes the selection.
func (t task) readSelection(ctx context.Context) (*filter.Selection, error) {
	if !t.RsyncList {
		return filter.ReadSelection(t.List, t.From0)
	}
	if t.Recursive { // Each listed directory then comes with all that it holds.
		return filter.ReadRsyncSelection(t.List, t.From0, nil)
	}
	// The operation has the job's own mode and destination, so that it logs in as the job will.
	o := t.newRequest(&job.Spec{Mode: t.Mode, DryRun: t.DryRun})
	if !t.Dest.IsLocal() {
		o.dest = &endpoint{Location: t.Dest, op: o}
	}
	return filter.ReadRsyncSelection(t.List, t.From0, func(dir string, each func(name string) error) error {
		return o.namesIn(ctx, dir, each)
	})
}

// namesIn calls each with the names in a directory below the source. It gives none if there is no such directory.
func (o *operation) namesIn(ctx context.Context, dir string, each func(name string) error) error {
	operand := path.Join(o.source.Path, dir)
	isDir := false
	visit := func(e *job.Entry) error {
		switch {
		case e.Path == "." && e.Kind == job.Unreadable:
			return &job.Error{Code: job.ErrRefused, Path: operand, Cause: e.Cause}
		case e.Path == ".":
			isDir = true
		case isDir:
			return each(e.Path)
		}
		return nil
	}
	err := o.askSource(ctx, o.whileBusy, func(backend storage.Backend) error {
		return storage.ScannerOf(backend, false)(ctx, operand, func(info *storage.Info) error { return visit(&info.Entry) })
	}, func(s *session.Session) error {
		return remote.List(ctx, s, storage.PathSpec(operand, false), nil, visit)
	})
	if errors.Is(err, job.ErrNoSource) { // The job reports it, as it does any listed path that is missing.
		return nil
	}
	return err
}
