package swap

import (
	"context"
	"time"

	"haul/internal/async"
	"haul/internal/recheck"
	"haul/internal/wire"
)

const (
	// A job asks early only if a round trip is at least minRTTForEarly, and it moves at least
	// minBytesForEarly bytes in at most maxFilesForEarly files. Other jobs gain little, and use new answers.
	minRTTForEarly   = 30 * time.Millisecond
	minBytesForEarly = 64 << 20
	maxFilesForEarly = 2 * wire.MaxRecheckFiles
	// earlyTrips is how many round trips before the last data the question is asked. minEarlyBytes is the least that is still to come then.
	earlyTrips    = 3
	minEarlyBytes = 1 << 20
	// earlyAnswerLife is how long the answers stand in for new ones.
	earlyAnswerLife = time.Second
)

// earlyAnswers is what the sender has said of all the job's files, shortly before the last of them arrived.
type earlyAnswers struct {
	asked  time.Time
	states map[wire.Attempt]recheck.State
}

func (a earlyAnswers) of(file wire.Attempt) (recheck.State, bool) {
	state, known := a.states[file]
	return state, known && time.Since(a.asked) < earlyAnswerLife
}

// ask is Asker.Ask, except that it uses an answer which askEarly has got. The caller holds mu.
func (c *sourceCheck) ask(ctx context.Context, file wire.Attempt, take func(recheck.State)) error {
	if state, known := c.early.of(file); known {
		take(state)
		return nil
	}
	return c.env.Source.Ask(ctx, file, take)
}

// askEarly saves a short job the round trip that checking its sets would add to its end. It asks about
// all files while the last data is on its way, since which of them are members is not known before.
// The list is complete by then, so files that pass have still been at the source all at one time.
func (c *sourceCheck) askEarly(ctx context.Context) error {
	if c.env.Spec.StageOnly || c.env.Session.RTT() < minRTTForEarly || c.env.Source == nil {
		return nil
	}
	arrived := c.awaitLastData(ctx)
	if !arrived {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	early := earlyAnswers{asked: time.Now(), states: make(map[wire.Attempt]recheck.State)}
	all, _ := c.listed.allIfFew()
	for _, file := range all {
		if err := c.env.Source.Ask(ctx, file, func(state recheck.State) { early.states[file] = state }); err != nil {
			return err
		}
	}
	if err := c.env.Source.Wait(ctx); err != nil {
		return err
	}
	c.early = early
	return nil
}

// awaitLastData reports whether the job has come within earlyTrips of its end, and is one that asks early.
func (c *sourceCheck) awaitLastData(ctx context.Context) bool {
	var before int64
	for {
		if err := async.Sleep(ctx, c.env.Session.RTT()/2); err != nil {
			return false
		}
		_, progress := c.env.Results.Snapshot()
		scanning, awaited, arrived, total := progress.Scanning, c.env.Awaited(), progress.Bytes, progress.BytesTotal
		perTrip := 2 * (arrived - before)
		before = arrived
		all, few := c.listed.allIfFew()
		switch {
		case !few || !scanning && len(all) == 0:
			return false
		case scanning:
		case awaited > 0 && awaited <= max(earlyTrips*perTrip, minEarlyBytes):
			return total >= minBytesForEarly
		}
	}
}
