package run

import (
	"context"

	"haul/internal/fileops"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
)

// OperateOnFiles removes, moves or counts a job's sources where they lie, or makes them as directories. Remove, Move,
// MakeDirs and DiskUsage in package client describe the operations. Only a move has a destination.
func (r *Runner) OperateOnFiles(ctx context.Context, j Job, c Caller, request job.FileRequest, each func(job.FileEvent) error) (totals job.FileTotals, err error) {
	if err := j.checkOnFiles(request.Operation); err != nil {
		return totals, err
	}
	t, release := r.newTask(j, c)
	defer release()
	t.Mode, t.Dest, t.MissingFailsAlone = job.List, Location{}, true
	if err := t.checkSettings(); err != nil {
		return totals, err
	}
	if request.Operation != job.MakeDirs {
		request.Expanded = t.hasWildcards()
		t, err = t.expandWildcards(ctx)
		if err != nil {
			return totals, err
		}
	}
	spec := &job.Spec{Dest: j.Dest.Path, Recursive: t.Recursive, DryRun: t.DryRun, Itemize: t.Itemize || t.DryRun}
	for _, source := range t.Sources {
		spec.Operands = append(spec.Operands, job.Operand{Path: source.Path, Name: job.Unnamed})
	}
	o := t.newRequest(&job.Spec{Mode: job.List}) // Like a listing, it needs no lanes, and is not repeated if the server is lost.
	err = o.askSource(ctx, o.whileBusy, func(backend storage.Backend) (err error) {
		totals, err = fileops.Run(ctx, backend, request, spec, each)
		return err
	}, func(s *session.Session) (err error) {
		totals, err = remote.OperateOnFiles(ctx, s, request, spec, each)
		return err
	})
	return totals, err
}

// checkOnFiles refuses the settings that a user could expect to limit an operation on files, and that it would ignore.
func (j *Job) checkOnFiles(op job.FileOperation) error {
	switch {
	case len(j.Rules) > 0 || j.Selected || j.Sets || j.Follow || j.OneFileSystem || j.Skip != job.Skip{} || j.Settle != 0 || j.MaxDelete != nil || j.BackupDir != "":
		return Usage("this operation takes all that its locations name, so the options that choose files or keep backups do not apply", "leave them out")
	case op != job.MoveFiles || len(j.Sources) == 0 || j.Sources[0].At("") == j.Dest.At(""):
		return nil
	}
	refusal := fileops.Elsewhere("another host, or behind another login")
	if j.Sources[0].IsForeign() || j.Dest.IsForeign() {
		refusal.Remedy = "use `haul cp -r` with the same operands, then `haul verify`, and then `haul rm -r`"
	}
	return refusal
}
