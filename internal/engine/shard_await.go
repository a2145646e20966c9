package engine

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/store"
)

const (
	beatEvery, lingerEvery = 500 * time.Millisecond, time.Minute
	firstPoll, slowestPoll = 20 * time.Millisecond, 500 * time.Millisecond
	// lonely is the silence after which a shard with nothing to bring looks whether the job is over.
	lonely = 2 * time.Second
	// lease is the silence after which a finisher that cannot be seen counts as dead.
	lease = 30 * time.Second
)

// showSigns lets the others know that this shard runs, and whether it works.
func (s *shard) showSigns(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for lingered := time.Now(); ctx.Err() == nil; _ = sleep(ctx, beatEvery) {
			if s.working.Load() {
				s.fellows.Beat()
			}
			if time.Since(lingered) > lingerEvery {
				s.fellows.Linger()
				lingered = time.Now()
			}
		}
	})
	s.stopSigns = func() { cancel(); running.Wait() }
}

// vigil is what a waiting shard has seen. Silence is timed on its own clock, so the hosts' need not agree.
type vigil struct {
	// past is a claim that began before this shard's work ended. Its outcome does not
	// count, as the shard may have unlocked or changed a directory that it had finished.
	past  int
	pulse string
	heard time.Time
	// tried says that some shard has found the job unfinished.
	tried, told bool
}

// await ends a first pass: with the job published, with this shard's turn to finish it, or with why neither came.
func (s *shard) await(ctx context.Context, past int) (refusal *job.Error, err error) {
	s.working.Store(false)
	s.allDurable = s.dest.Durable()
	roll, err := s.fellows.Roll()
	s.mu.Lock()
	v := vigil{past: past, heard: time.Now(), tried: s.Tried || s.changed}
	s.mu.Unlock()
	for pause := firstPoll; err == nil; pause = min(pause*5/4, slowestPoll) {
		var turn *job.Turn
		if turn, refusal, err = s.consider(ctx, &v, roll); turn != nil || refusal != nil || err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.summary.Turn = turn
			return refusal, err
		}
		claim := roll.Claim
		if err = sleep(ctx, pause); err == nil {
			roll, err = s.fellows.Roll()
		}
		if roll.Claim != claim { // the end may be near, and waits for all to have seen it
			pause = firstPoll
		}
	}
	return nil, err
}

// consider returns nothing while the wait goes on.
func (s *shard) consider(ctx context.Context, v *vigil, roll store.Roll) (_ *job.Turn, refusal *job.Error, err error) {
	if roll.Pulse != v.pulse {
		v.pulse, v.heard = roll.Pulse, time.Now()
	}
	silence, turn := time.Since(v.heard), &job.Turn{Manifest: s.manifest}
	switch outcome := roll.Outcome; {
	case outcome == nil || roll.Claim == v.past:
	case outcome.Published:
		s.allDurable = s.allDurable && outcome.Durable
		turn.Published = s.seeOff(ctx)
		return turn, nil, ctx.Err()
	case outcome.Code != "":
		return nil, &job.Error{Code: outcome.Code, Cause: outcome.Cause, Lasting: true}, nil
	default:
		v.tried = true
	}
	switch {
	case roll.Gone: // only the destination itself can tell why
		return turn, nil, nil
	case roll.Claim > 0 && roll.Outcome == nil && !roll.Orphaned && silence < lease:
		return nil, nil, nil
	case len(roll.Missing) == 0:
		turn.Compared = true
		for _, record := range s.fellows.Records() {
			turn.Compared = turn.Compared && record.Open == 0
		}
	case !v.tried && silence >= min(lonely, s.Wait):
	case silence >= s.Wait:
		return nil, s.missing(roll.Missing), nil
	default:
		if silence >= lonely && !v.told {
			v.told = true
			s.notice("", s.withDissent(fmt.Sprintf("waiting for %s, for up to %v", nameShards(roll.Missing), s.Wait)))
		}
		return nil, nil, nil
	}
	turn.Claim = roll.Claim + 1
	if won, err := s.fellows.Claim(turn.Claim); !won {
		return nil, nil, err
	}
	return turn, nil, nil
}

// seeOff reports whether the finisher has lived to clear the records away.
func (s *shard) seeOff(ctx context.Context) bool {
	s.stopSigns()
	s.fellows.Leave()
	for deadline := time.Now().Add(3 * farewell); !s.fellows.Cleared(); {
		if time.Now().After(deadline) || sleep(ctx, firstPoll) != nil {
			return false
		}
	}
	return true
}

func (s *shard) withDissent(text string) string {
	if dissent := s.fellows.Dissent(); dissent != "" {
		return text + " (" + dissent + ")"
	}
	return text
}

func (s *shard) missing(shards []int) *job.Error {
	e := &job.Error{
		Code:   job.ErrPartial,
		Cause:  s.withDissent(fmt.Sprintf("the job is not published: %s of %d %s missing", nameShards(shards), s.Count, english.PluralWord(len(shards), "is", "are"))),
		Remedy: fmt.Sprintf("run what is missing again, as in --shard %d/%d --job %s", shards[0], s.Count, s.Shard.Job),
	}
	if s.fellows.Dissent() != "" {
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
