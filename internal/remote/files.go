package remote

import (
	"context"
	"errors"

	"haul/internal/fileops"
	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/wire"
)

// OperateOnFiles has the server carry out an operation on files. It runs the session to its end.
func OperateOnFiles(ctx context.Context, s *session.Session, request job.FileRequest, spec *job.Spec, each func(job.FileEvent) error) (totals job.FileTotals, err error) {
	err = ask(ctx, s, &wire.Request{Spec: *spec, OnFiles: &request}, nil, func(context.Context) error {
		return receiveUntil(s, func(m *wire.Message) (bool, error) {
			part := m.FileEvents
			if part == nil {
				return false, nil
			}
			for _, event := range part.Events {
				if err := each(event); err != nil {
					return false, err
				}
			}
			if part.Totals != nil {
				totals = *part.Totals
			}
			if part.Error != nil {
				return false, &session.PeerError{Err: part.Error}
			}
			return part.Totals != nil, nil
		})
	})
	return totals, err
}

func onFiles(op job.FileOperation) func(*wire.Request) bool {
	return func(r *wire.Request) bool { return r.OnFiles != nil && r.OnFiles.Operation == op }
}

// sendFileEvents sends what run emits in batches. The last batch carries run's failure, which is also returned.
func (site *Site) sendFileEvents(s *session.Session, run func(fileops.Emit) (job.FileTotals, error)) (totals job.FileTotals, failure error) {
	outside := func(path string) string { return site.outward(job.Error{Path: path}).Path }
	reply(s, func() (*wire.Message, error) {
		batch, size := new(wire.FileEvents), 0
		totals, failure = run(func(e job.FileEvent) error {
			e.Path, e.To = outside(e.Path), outside(e.To)
			batch.Events = append(batch.Events, e)
			size += len(e.Path) + len(e.To) + len(e.Detail) + 64
			// A failure goes at once, so that the user can interrupt an operation that is going wrong.
			if size < batchBytes && e.Type != job.FileFailed {
				return nil
			}
			full := batch
			batch, size = new(wire.FileEvents), 0
			return s.Send(&wire.Message{FileEvents: full})
		})
		batch.Totals = &totals
		if failure != nil {
			batch.Error = new(site.outward(*job.AsError(failure)))
		}
		return &wire.Message{FileEvents: batch}, nil
	})
	return totals, failure
}

// changeFiles serves a removal, a move or the making of directories.
func (site *Site) changeFiles(ctx context.Context, s *session.Session, r *wire.Request) error {
	return site.serveFiles(s, r, func(emit fileops.Emit) (job.FileTotals, error) {
		return fileops.Run(ctx, site.export, *r.OnFiles, &r.Spec, emit)
	})
}

// countFiles may span exports, and checks the right to read for each operand.
func (site *Site) countFiles(ctx context.Context, s *session.Session, r *wire.Request) error {
	view := viewScanner{site: site, recursive: true}
	defer view.close()
	return site.serveFiles(s, r, func(emit fileops.Emit) (job.FileTotals, error) {
		return fileops.Count(ctx, view.scan, *r.OnFiles, &r.Spec, emit)
	})
}

// serveFiles answers with what run does, and notes that for the audit log.
func (site *Site) serveFiles(s *session.Session, r *wire.Request, run func(fileops.Emit) (job.FileTotals, error)) error {
	totals, err := site.sendFileEvents(s, run)
	site.summary = job.Summary{Bytes: totals.Bytes, Failed: totals.Failed}
	switch r.OnFiles.Operation {
	case job.RemoveFiles:
		site.summary.Deleted = totals.Files
	case job.CountFiles:
		site.summary.Files = totals.Files
	default:
		site.summary.Files = totals.Files + totals.Dirs
	}
	if errors.Is(err, job.ErrPartial) { // The summary says so.
		return nil
	}
	return err
}
