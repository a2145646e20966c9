package client

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// audit is a pass that changes nothing.
func (t *tree) audit(ctx context.Context, f feed) {
	var all sync.WaitGroup
	for _, b := range t.branches(t.freshestFirst()) {
		all.Go(func() {
			o, changes := t.optionsFor(b.planCopy), int64(0)
			if o.DryRun, o.Checksum = true, t.Verify; t.Verify && o.Delete {
				o.MaxDelete = new(int64(math.MaxInt64))
			}
			o.OnEvent = func(e Event) {
				if why := map[EventType]string{Copied: "it is missing or differs", Deleted: "the source lacks it"}[e.Type]; why != "" {
					if changes++; t.Verify {
						e.Type, e.Detail = Differs, why
					}
				}
				if e.Type == Failed {
					t.noteFailed(e.Path)
				}
				if e.Type == Progressed {
					t.advance(b.planCopy, *e.Progress)
				} else {
					t.tell(b.at, e)
				}
			}
			dest, o := f.aim(t.at, b.at, o)
			summary, err := runJob(ctx, f.mode, f.operands, dest, o)
			t.account(func() {
				b.Files, b.Bytes, b.Deleted, b.Failed, b.Waiting = summary.Files, summary.Bytes, summary.Deleted, summary.Failed, summary.Waiting
				if b.parent != nil && t.DryRun {
					b.Via = b.parent.Location
				}
			})
			if t.Verify && changes > 0 && (err == nil || isTally(err)) {
				err = differing(changes)
			}
			err = f.outcome(err)
			t.concludeAs(b.planCopy, stateOf(err, changes > 0, t.Verify), err)
		})
	}
	all.Wait()
}

func (t *tree) account(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

func stateOf(err error, behind, verifying bool) CopyState {
	switch {
	case err == nil && behind:
		return CopyBehind
	case err == nil:
		return CopyCurrent
	case verifying && behind && errors.Is(err, ErrDiffers):
		return CopyDiffers
	case isTally(err):
		return CopyPartial
	case errors.Is(err, ErrConnection):
		return CopyDown
	}
	return CopyFailed
}

// conclude reports a pass that began at a time. One that is interrupted leaves the copy's state as it was.
func (t *tree) conclude(ctx context.Context, c *planCopy, began time.Time, err error) {
	if err != nil && ctx.Err() != nil {
		return
	}
	if err == nil && !t.DryRun && !t.Verify {
		if err := t.state.Note(c.Location, began.Add(-t.Settle)); err != nil {
			t.tell(c.at, Event{Type: Notice, Detail: err.Error()})
		}
	}
	t.concludeAs(c, stateOf(err, false, false), err)
}

func (t *tree) concludeAs(c *planCopy, state CopyState, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.State, c.Err = state, err; t.OnCopy != nil {
		t.OnCopy(t.reportOf(c))
	}
}
