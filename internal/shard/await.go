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
)

const (
	firstPoll, slowestPoll = 20 * time.Millisecond, 500 * time.Millisecond
	// checkAfter is the silence after which a shard with nothing to copy checks whether the job is over.
	checkAfter = 2 * time.Second
	// finisherTimeout is the silence after which a finisher that cannot be seen counts as dead.
	finisherTimeout = 30 * time.Second
)

// waiter is a shard that has ended its first pass. It times silence on its own clock, so the clocks of the hosts need not agree.
type waiter struct {
	*member
	end *engine.Ending
	// pastClaim began before this shard's work ended. Its outcome does not count, as
	// this shard may since have changed a directory which that claim had finished.
	pastClaim int
	// heartbeat is the last one read, and heartbeatSeen is when it was read first.
	heartbeat     string
	heartbeatSeen time.Time
	// tried says that some shard has found the job unfinished, and notified that the user knows of the wait.
	tried, notified bool
}

// wait ends with the job published, with this shard's turn to finish it, or with a refusal that says why neither came.
func (w *waiter) wait(ctx context.Context) error {
	now, err := w.records.snapshot(ctx)
	w.heartbeatSeen = time.Now()
	for pause := firstPoll; err == nil; pause = min(pause*5/4, slowestPoll) {
		var turn *job.Turn
		turn, w.end.Refusal, err = w.decide(ctx, now)
		if turn != nil || w.end.Refusal != nil || err != nil {
			w.env.Results.Amend(func(s *job.Summary) { s.Turn = turn })
			return err
		}
		claim := now.claim
		err = async.Sleep(ctx, pause)
		if err == nil {
			now, err = w.records.snapshot(ctx)
		}
		if now.claim != claim { // The outcome may come soon, and the finisher waits until all shards have read it.
			pause = firstPoll
		}
	}
	return err
}

// decide returns how the wait ends, or nothing while it goes on.
func (w *waiter) decide(ctx context.Context, now snapshot) (_ *job.Turn, refusal *job.Error, err error) {
	if now.heartbeat != w.heartbeat {
		w.heartbeat, w.heartbeatSeen = now.heartbeat, time.Now()
	}
	silence, turn := time.Since(w.heartbeatSeen), &job.Turn{Manifest: w.records.manifest}
	outcome := now.outcome
	switch {
	case outcome == nil || now.claim == w.pastClaim:
	case outcome.Published:
		w.end.NotDurable = !outcome.Durable
		turn.Published = w.awaitCleanup(ctx)
		return turn, nil, ctx.Err()
	case outcome.Code != "":
		return nil, &job.Error{Code: outcome.Code, Cause: outcome.Cause, Permanent: true}, nil
	default:
		w.tried = true
	}
	switch {
	case now.removed: // A last pass finds out from the destination whether the job is published.
		return turn, nil, nil
	case now.claim > 0 && now.outcome == nil && !now.orphaned && silence < finisherTimeout:
		return nil, nil, nil
	case len(now.missing) == 0:
		turn.Compared = true
		for _, report := range w.records.reports {
			turn.Compared = turn.Compared && report.Open == 0
		}
	case !w.tried && silence >= min(checkAfter, w.spec.Wait): // The missing shards may have finished the job and left.
	case silence >= w.spec.Wait:
		return nil, w.missingError(ctx, now.missing), nil
	default:
		if silence >= checkAfter && !w.notified {
			w.notified = true
			w.env.Results.Notice("", w.withMismatch(ctx, fmt.Sprintf("waiting for %s, for up to %v", formatShards(now.missing), w.spec.Wait)))
		}
		return nil, nil, nil
	}
	turn.Claim = now.claim + 1
	won, err := w.records.claim(ctx, turn.Claim)
	if !won {
		return nil, nil, err
	}
	return turn, nil, nil
}

// awaitCleanup reports whether the finisher has lived long enough to remove the records.
func (w *waiter) awaitCleanup(ctx context.Context) bool {
	w.stopHeartbeat()
	w.group.Leave()
	for deadline := time.Now().Add(3 * outcomeShownFor); !w.records.areRemoved(ctx); {
		if time.Now().After(deadline) {
			return false
		}
		if err := async.Sleep(ctx, firstPoll); err != nil {
			return false
		}
	}
	return true
}

func (w *waiter) withMismatch(ctx context.Context, text string) string {
	if mismatch := w.records.mismatch(ctx); mismatch != "" {
		return text + " (" + mismatch + ")"
	}
	return text
}

func (w *waiter) missingError(ctx context.Context, shards []int) *job.Error {
	e := &job.Error{
		Code:   job.ErrPartial,
		Cause:  w.withMismatch(ctx, fmt.Sprintf("the job is not published: %s of %d %s missing", formatShards(shards), w.spec.Count, english.PluralWord(len(shards), "is", "are"))),
		Remedy: fmt.Sprintf("run what is missing again, as in --shard %d/%d --job %s", shards[0], w.spec.Count, w.spec.Job),
	}
	if w.records.mismatch(ctx) != "" {
		e.Remedy = "run all shards again, alike and on a source that is at rest"
	}
	return e
}

// formatShards lists shards by number, and writes long runs as ranges.
func formatShards(shards []int) string {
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
