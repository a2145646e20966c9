package engine

import (
	"cmp"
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
	p.dest.DropLeftovers(func(dir string) bool {
		state, err := p.names.state(dir)
		return err == nil && state&(isDirectory|isPartial) == isDirectory
	})
	x := &extras{planner: p}
	defer x.doomed.Close()
	defer x.spared.Close()
	if p.Spec.Delete || p.Spec.Mode == job.Verify {
		if refusal, err = x.find(ctx); err != nil {
			return nil, err
		}
	}
	x.spareExtras()
	if err := p.shard.vetDeletion(x, refusal); err != nil {
		return nil, err
	}
	if err := p.foreseeEnd(ctx, x); err != nil {
		return nil, err
	}
	var afterRoots spill.Log
	defer afterRoots.Close()
	if err := p.releaseAll(ctx, func(ctx context.Context) error { return p.finishNames(ctx, x, &afterRoots) }); err != nil {
		return nil, err
	}
	if err := forwards(ctx, &afterRoots, asEntry(func(e *job.Entry) error { return p.follow(ctx, e) })); err != nil {
		return nil, err
	}
	if !p.Spec.Writes() {
		return refusal, nil
	}
	p.letGo()
	p.tellOfLeftovers()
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

// finishNames deletes, and then gives the names that had to wait. The further
// names of a file that is parked or withdrawn go into later.
func (p *planner) finishNames(ctx context.Context, x *extras, later *spill.Log) error {
	if err := backwards(ctx, &x.doomed, asEntry(x.remove)); err != nil {
		return err
	}
	p.mu.Lock()
	heldBack := p.heldBack
	p.heldBack = nil
	p.mu.Unlock()
	if err := p.publishBatch(heldBack); err != nil {
		return err
	}
	var lastDir string
	err := forwards(ctx, &p.followers, asEntry(func(e *job.Entry) error {
		standing, _, err := p.ledger.lookUp(e.LinkTo)
		if err == nil && (standing == isParked || p.sets.isWithdrawn(e.LinkTo)) {
			_, err = later.Append(wire.MarshalEntry(e))
		} else if err == nil {
			err = p.follow(ctx, e)
		}
		// A root may be about to appear, and that needs its members durable.
		if dir, _ := job.Split(e.Path); err == nil && dir != lastDir && p.sets != nil && len(p.sets.roots) > 0 {
			err, lastDir = p.flushUnlessEmpty(lastDir), dir
		}
		return err
	}))
	return cmp.Or(err, p.flushUnlessEmpty(lastDir))
}

func (p *planner) flushUnlessEmpty(dir string) error {
	if dir == "" {
		return nil
	}
	return cmp.Or(p.failEntry(&job.Entry{Path: dir}, p.dest.FlushDir(dir)), p.dest.Flush())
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
