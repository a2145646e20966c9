// Package fileops removes, moves and counts files and makes directories, at the end where they lie. It is
// `haul rm`, `mv`, `du` and `mkdir` for every back end. Only a move needs more than Source and WriteFS offer.
package fileops

import (
	"cmp"
	"context"
	"errors"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/wildcard"
)

// Emit gets the events of an operation, one at a time. Its failure ends the operation.
type Emit func(job.FileEvent) error

// Run carries out a request on a spec's operands. An entry that fails is reported, and the others go on.
// The totals say how far the operation got, also when there is an error.
func Run(ctx context.Context, backend storage.Backend, request job.FileRequest, spec *job.Spec, emit Emit) (job.FileTotals, error) {
	if request.Operation == job.CountFiles {
		return Count(ctx, storage.ScannerOf(backend, true), request, spec, emit)
	}
	o := &operation{backend: backend, FileRequest: request, spec: spec, tally: tally{emit: emit, itemize: spec.Itemize}}
	o.dirs = dirs{backend: backend, dryRun: spec.DryRun, expanded: request.Expanded, notice: o.notice}
	defer o.dirs.close()
	var err error
	switch request.Operation {
	case job.RemoveFiles:
		err = o.remove(ctx)
	case job.MoveFiles:
		err = o.move(ctx)
	case job.MakeDirs:
		err = o.makeDirs(ctx)
	default:
		err = job.Violation("it asked for an operation on files that does not exist")
	}
	err = cmp.Or(err, o.dirs.flush(ctx))
	o.totals.Durable = err == nil && o.dirs.durable() && o.totals.Files+o.totals.Dirs > 0
	return o.finish(err)
}

// operation is one request that changes names. One goroutine owns it, and lends work to short-lived pools.
type operation struct {
	job.FileRequest
	backend storage.Backend
	spec    *job.Spec
	dirs    dirs
	tally
}

// tally counts what an operation does, and reports it.
type tally struct {
	emit    Emit
	itemize bool
	totals  job.FileTotals
	// held is the first failure. If nothing else happens it becomes the operation's own error, and no event.
	held *job.Error
	// sharedCode is the code that all failures have had, or ErrPartial if they differ.
	sharedCode job.Code
}

func (t *tally) hasResults() bool { return t.totals.Files+t.totals.Dirs > 0 }

// add counts an entry that the operation has dealt with.
func (t *tally) add(kind job.Kind, size int64) error {
	if kind == job.Dir {
		t.totals.Dirs++
	} else {
		t.totals.Files++
		t.totals.Bytes += size
	}
	return t.release()
}

// changed counts a change, and reports it if that was asked for.
func (t *tally) changed(e job.FileEvent) error {
	if e.Kind == job.Dir {
		e.Size = 0
	}
	if err := t.add(e.Kind, e.Size); err != nil || !t.itemize {
		return err
	}
	return t.emit(e)
}

// notice ignores a failure to report, which the next event meets too.
func (t *tally) notice(path, text string) {
	_ = t.emit(job.FileEvent{Type: job.FileNotice, Path: path, Detail: text})
}

// fail reports the failure of one path, unless err is nil. It returns an error only if the operation must end.
func (t *tally) fail(ctx context.Context, path string, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil, storage.IsFatal(err):
		return err
	}
	failure := *job.AsError(err)
	failure.Path = cmp.Or(path, ".")
	t.totals.Failed++
	if t.totals.Failed == 1 {
		t.held, t.sharedCode = &failure, failure.Code
		if !t.hasResults() {
			return nil
		}
		return t.release()
	}
	if failure.Code != t.sharedCode {
		t.sharedCode = job.ErrPartial
	}
	return cmp.Or(t.release(), t.emit(failedEvent(&failure)))
}

func failedEvent(e *job.Error) job.FileEvent {
	return job.FileEvent{Type: job.FileFailed, Path: e.Path, Detail: e.Detail()}
}

// release reports the failure that is held, if there is one.
func (t *tally) release() error {
	held := t.held
	if held == nil {
		return nil
	}
	t.held = nil
	return t.emit(failedEvent(held))
}

// finish returns the outcome of an operation that has ended with err. If nothing
// has succeeded and all failures are of one kind, the outcome is of that kind too.
func (t *tally) finish(err error) (job.FileTotals, error) {
	failed := english.Plural(int(t.totals.Failed), "entry", "entries") + " failed"
	switch {
	case err != nil:
		return t.totals, cmp.Or(err, t.release())
	case t.held != nil:
		return t.totals, t.held
	case t.totals.Failed == 0:
		return t.totals, nil
	case !t.hasResults():
		return t.totals, &job.Error{Code: t.sharedCode, Cause: failed + " and nothing was done"}
	}
	return t.totals, &job.Error{Code: job.ErrPartial, Cause: failed + " and the rest is done"}
}

// missing is the failure of an operand that does not exist. Expanded is that of the request.
func missing(operand string, expanded bool) error {
	if expanded && wildcard.In(operand) {
		return wildcard.NoMatch(operand)
	}
	return &job.Error{Code: job.ErrNoSource, Cause: "it does not exist", Remedy: "check the path"}
}

func isMissing(err error) bool { return errors.Is(err, job.ErrNoSource) }
