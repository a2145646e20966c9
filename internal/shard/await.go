package shard

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	firstPoll, slowestPoll = 20 * time.Millisecond, 500 * time.Millisecond
	// lonely is the silence after which a shard with nothing to bring looks whether the job is over.
	lonely = 2 * time.Second
	// lease is the silence after which a finisher that cannot be seen counts as dead.
	lease = 30 * time.Second
)

// waiter is a shard that has ended its first pass. It times silence on its own clock, so the clocks of the hosts need not agree.
type waiter struct {
	*member
	end *engine.Ending
	// pastClaim began before this shard's work ended. Its outcome does not count, as
	// this shard may since have changed a directory which that claim had finished.
	pastClaim int
	// pulse was first seen when heard says.
	pulse string
	heard time.Time
	// tried says that some shard has found the job unfinished, and told that the user knows of the wait.
	tried, told bool
}

// wait ends with the job published, with this shard's turn to finish it, or with a refusal that says why neither came.
func (w *waiter) wait(ctx context.Context) error {
	roll, err := w.others.Roll()
	w.heard = time.Now()
	for pause := firstPoll; err == nil; pause = min(pause*5/4, slowestPoll) {
		var turn *job.Turn
		turn, w.end.Refusal, err = w.consider(ctx, roll)
		if turn != nil || w.end.Refusal != nil || err != nil {
			w.env.Results.Amend(func(s *job.Summary) { s.Turn = turn })
			return err
		}
		claim := roll.Claim
		err = async.Sleep(ctx, pause)
		if err == nil {
			roll, err = w.others.Roll()
		}
		if roll.Claim != claim { // The end may be near, and it waits until all shards have seen it.
			pause = firstPoll
		}
	}
	return err
}

// consider returns nothing while the wait goes on.
func (w *waiter) consider(ctx context.Context, roll storage.Roll) (_ *job.Turn, refusal *job.Error, err error) {
	if roll.Pulse != w.pulse {
		w.pulse, w.heard = roll.Pulse, time.Now()
	}
	silence, turn := time.Since(w.heard), &job.Turn{Manifest: w.manifest}
	switch outcome := roll.Outcome; {
	case outcome == nil || roll.Claim == w.pastClaim:
	case outcome.Published:
		w.end.NotDurable = !outcome.Durable
		turn.Published = w.awaitCleanup(ctx)
		return turn, nil, ctx.Err()
	case outcome.Code != "":
		return nil, &job.Error{Code: outcome.Code, Cause: outcome.Cause, Lasting: true}, nil
	default:
		w.tried = true
	}
	switch {
	case roll.Gone: // only the destination itself can tell why
		return turn, nil, nil
	case roll.Claim > 0 && roll.Outcome == nil && !roll.Orphaned && silence < lease:
		return nil, nil, nil
	case len(roll.Missing) == 0:
		turn.Compared = true
		for _, record := range w.others.Records() {
			turn.Compared = turn.Compared && record.Open == 0
		}
	case !w.tried && silence >= min(lonely, w.spec.Wait):
	case silence >= w.spec.Wait:
		return nil, w.missing(roll.Missing), nil
	default:
		if silence >= lonely && !w.told {
			w.told = true
			w.env.Results.Notice("", w.withDissent(fmt.Sprintf("waiting for %s, for up to %v", nameShards(roll.Missing), w.spec.Wait)))
		}
		return nil, nil, nil
	}
	turn.Claim = roll.Claim + 1
	if won, err := w.others.Claim(turn.Claim); !won {
		return nil, nil, err
	}
	return turn, nil, nil
}

// awaitCleanup reports whether the finisher has lived to clear the records away.
func (w *waiter) awaitCleanup(ctx context.Context) bool {
	w.stopHeartbeat()
	w.others.Leave()
	for deadline := time.Now().Add(3 * outcomeShownFor); !w.others.Cleared(); {
		if time.Now().After(deadline) || async.Sleep(ctx, firstPoll) != nil {
			return false
		}
	}
	return true
}

func (w *waiter) withDissent(text string) string {
	if dissent := w.others.Dissent(); dissent != "" {
		return text + " (" + dissent + ")"
	}
	return text
}

func (w *waiter) missing(shards []int) *job.Error {
	e := &job.Error{
		Code:   job.ErrPartial,
		Cause:  w.withDissent(fmt.Sprintf("the job is not published: %s of %d %s missing", nameShards(shards), w.spec.Count, english.PluralWord(len(shards), "is", "are"))),
		Remedy: fmt.Sprintf("run what is missing again, as in --shard %d/%d --job %s", shards[0], w.spec.Count, w.spec.Job),
	}
	if w.others.Dissent() != "" {
		e.Remedy = "run all shards again, alike and on a source that is at rest"
	}
	return e
}

// nameShards writes long runs as ranges.
func nameShards(shards []int) string {
	const longRun = 4
	var names []string
	for rest := shards; len(rest) > 0; {
		run := 1
		for run < len(rest) && rest[run] == rest[0]+run {
			run++
		}
		name := strconv.Itoa(rest[0])
		if run >= longRun {
			name += "-" + strconv.Itoa(rest[run-1])
		} else {
			run = 1
		}
		names, rest = append(names, name), rest[run:]
	}
	return english.PluralWord(len(shards), "shard", "") + " " + strings.Join(names, ", ")
}
