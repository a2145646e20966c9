package engine

import (
	"context"
	"errors"
	"io"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/wire"
)

// finish does what has to wait until every file is in place. A deletion that
// looks unsafe is refused, and the rest is done all the same.
func (p *planner) finish(ctx context.Context) (refusal *job.Error, err error) {
	p.busy()
	defer p.idle()
	if p.Spec.Delete || p.Spec.Mode == job.Verify {
		if refusal, err = p.handleExtras(ctx); err != nil {
			return nil, err
		}
	}
	p.mu.Lock()
	heldBack := p.heldBack
	p.heldBack = nil
	p.mu.Unlock()
	if len(heldBack) > 0 {
		if err := p.publishBatch(heldBack); err != nil {
			return nil, err
		}
	}
	if err := forwards(ctx, &p.followers, asEntry(func(e *job.Entry) error { return p.follow(ctx, e) })); err != nil {
		return nil, err
	}
	if !p.Spec.Writes() {
		return refusal, nil
	}
	// Children come first, while their parents still let us in.
	if err := backwards(ctx, &p.dirs, asEntry(p.finishDir)); err != nil {
		return nil, err
	}
	if !p.tops["."] {
		if err := p.dest.FlushDir("."); err != nil {
			return nil, err
		}
	}
	return refusal, p.dest.Flush()
}

func (p *planner) finishDir(e *job.Entry) error {
	if e.Path == "." && e.Partial { // a few chosen files say nothing about the destination's top
		return p.failEntry(e, p.dest.FlushDir("."))
	}
	return p.failEntry(e, p.dest.FinishDir(e))
}

// forwards visits a log's records, also those that visit appends.
func forwards(ctx context.Context, log *spill.Log, visit func(record []byte) error) error {
	return replay(ctx, 0, log.At, visit)
}

func backwards(ctx context.Context, log *spill.Log, visit func(record []byte) error) error {
	return replay(ctx, log.End(), log.Before, visit)
}

func replay(ctx context.Context, at int64, step func(int64) ([]byte, int64, error), visit func([]byte) error) error {
	for ctx.Err() == nil {
		record, next, err := step(at)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(record); err != nil {
			return err
		}
		at = next
	}
	return ctx.Err()
}

func asEntry(visit func(*job.Entry) error) func([]byte) error {
	return func(record []byte) error {
		e, err := wire.UnmarshalEntry(record)
		if err != nil {
			return err
		}
		return visit(e)
	}
}
