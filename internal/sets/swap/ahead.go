package swap

import (
	"context"
	"time"

	"haul/internal/async"
	"haul/internal/recheck"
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
	states map[wire.Attempt]recheck.State
}

func (a answersAhead) of(file wire.Attempt) (recheck.State, bool) {
	state, known := a.states[file]
	return state, known && time.Since(a.asked) < aheadLife
}

// ask is Asker.Ask, except that it uses an answer which askAhead has got. The caller holds asking.
func (k *publisher) ask(ctx context.Context, file wire.Attempt, take func(recheck.State)) error {
	if state, known := k.ahead.of(file); known {
		take(state)
		return nil
	}
	return k.Source.Ask(ctx, file, take)
}

// askAhead spares a short job the round trip that checking its sets would add to its end. It asks about
// all files while the last data is on its way, since which of them are members is not known before.
// The list is complete by then, so files that pass have still been at the source all at one time.
func (k *publisher) askAhead(ctx context.Context) error {
	if k.Spec.Ahead || k.Session.RTT() < farAway || k.Source == nil {
		return nil
	}
	if !k.awaitLastData(ctx) {
		return nil
	}
	k.asking.Lock()
	defer k.asking.Unlock()
	ahead := answersAhead{asked: time.Now(), states: make(map[wire.Attempt]recheck.State)}
	all, _ := k.listedFiles.allIfFew()
	for _, file := range all {
		if err := k.Source.Ask(ctx, file, func(state recheck.State) { ahead.states[file] = state }); err != nil {
			return err
		}
	}
	if err := k.Source.Wait(ctx); err != nil {
		return err
	}
	k.ahead = ahead
	return nil
}

// awaitLastData reports whether the job has come within aheadTrips of its end, and is one that asks ahead.
func (k *publisher) awaitLastData(ctx context.Context) bool {
	var before int64
	for {
		if async.Sleep(ctx, k.Session.RTT()/2) != nil {
			return false
		}
		_, progress := k.Results.Snapshot()
		scanning, awaited, arrived, total := progress.Scanning, k.Awaited(), progress.Bytes, progress.BytesTotal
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
