package engine

import (
	"context"
	"time"

	"haul/internal/wire"
)

const (
	// A job asks ahead only if a round trip is at least farAway, and it moves at least
	// leastJobAhead bytes in at most maxAskedAhead files. For others a new answer is worth more.
	farAway       = 30 * time.Millisecond
	leastJobAhead = 64 << 20
	maxAskedAhead = 2 * wire.MaxRecheckFiles
	// aheadTrips is how many round trips before the last data the question is asked. leastAhead is the fewest bytes before it.
	aheadTrips = 3
	leastAhead = 1 << 20
	// aheadLife is how long the answers stand in for new ones.
	aheadLife = time.Second
)

// answersAhead is what the sender has said of all the job's files, shortly before the last of them arrived.
type answersAhead struct {
	asked  time.Time
	states map[wire.Attempt]sourceState
}

func (a answersAhead) of(file wire.Attempt) (sourceState, bool) {
	state, known := a.states[file]
	return state, known && time.Since(a.asked) < aheadLife
}

// askAhead spares a short job the round trip that checking its sets would add to its end. It asks about
// all files while the last data is on its way, since which of them are members is not known before.
// The list is complete by then, so files that pass have still been at the source all at one time.
func (k *keeper) askAhead(ctx context.Context) error {
	if k == nil || k.Spec.Ahead || k.shard.brings() || k.Session.RTT() < farAway || !k.senderFeatures.Has(wire.FeatureRecheck) {
		return nil
	}
	if !k.awaitLastData(ctx) {
		return nil
	}
	k.rechecker.mu.Lock()
	defer k.rechecker.mu.Unlock()
	ahead := answersAhead{asked: time.Now(), states: make(map[wire.Attempt]sourceState)}
	all, _ := k.listedFiles.allIfFew()
	for _, file := range all {
		if err := k.rechecker.ask(ctx, file, func(state sourceState) { ahead.states[file] = state }); err != nil {
			return err
		}
	}
	if err := k.rechecker.wait(ctx); err != nil {
		return err
	}
	k.rechecker.ahead = ahead
	return nil
}

// awaitLastData reports whether the job has come within aheadTrips of its end, and is one that asks ahead.
func (k *keeper) awaitLastData(ctx context.Context) bool {
	var before int64
	for {
		if sleep(ctx, k.Session.RTT()/2) != nil {
			return false
		}
		k.mu.Lock()
		scanning, awaited, arrived, total := k.progress.Scanning, k.awaited, k.progress.Bytes, k.progress.BytesTotal
		k.mu.Unlock()
		perTrip := 2 * (arrived - before)
		before = arrived
		all, few := k.listedFiles.allIfFew()
		switch {
		case !few || !scanning && len(all) == 0:
			return false
		case scanning:
		case awaited > 0 && awaited <= max(aheadTrips*perTrip, leastAhead):
			return total >= leastJobAhead
		}
	}
}
