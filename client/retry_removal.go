package client

import (
	"context"
	"errors"
	"path"
	"slices"

	"haul/internal/job"
)

// removeThroughCuts is confirmAndRemove, and does that again if the removal has lost its server. One that died
// in the middle has left a file set aside, which confirming brings back, and may have removed operands.
func (r *removal) removeThroughCuts(ctx context.Context, replicas []Replica) error {
	t := r.source
	t.told.open(t.spec.Writes())
	defer t.told.close()
	r.operandGone = make(map[string]bool)
	for _, source := range r.sources {
		r.operandGone[path.Clean(source.Path)] = false
	}
	for {
		before := t.told.attempts()
		err := r.confirmAndRemove(ctx, replicas)
		wasCut := t.told.attempts() > before
		var missing string
		if errors.Is(err, ErrNoSource) && t.told.attempts() > 0 {
			missing = job.AsError(err).Path
		} else if err != nil || !wasCut {
			return err
		}
		left := slices.DeleteFunc(slices.Clone(r.sources), func(source Location) bool {
			return r.operandGone[path.Clean(source.Path)] || source.String() == missing
		})
		if !wasCut && len(left) == len(r.sources) {
			return err
		}
		if t.options.Sets && len(left) < len(r.sources) {
			t.emit(Event{Type: Notice, Detail: "the server was lost while it removed sets, so members whose root has gone may stay at the source"})
		}
		if len(left) == 0 {
			return nil
		}
		r.sources = left
		t.told.nextAttempt()
		t.spec, err = newSpec(t.spec.Mode, left, Location{}, t.options.forSource())
		if err != nil {
			return err
		}
	}
}

// noteRemoved takes a path at the source, which may be an operand's.
func (r *removal) noteRemoved(name string) {
	if _, isOperand := r.operandGone[path.Clean(name)]; isOperand {
		r.operandGone[path.Clean(name)] = true
	}
}
