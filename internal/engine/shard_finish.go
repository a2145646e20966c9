package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/job"
	"haul/internal/store"
)

// farewell is how long the finisher leaves its outcome up for shards that have yet to read it.
const farewell = 3 * time.Second

var errUnfinished = &job.Error{Code: job.ErrUnfinished, Cause: "the job needs its other shards"}

func (s *shard) readRecords() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, record := range s.fellows.Records() {
		s.existing -= record.Added // the guard against a mass deletion goes by what was there before the job
		for _, piece := range record.Pieces {
			s.pieces[piece.File] = append(s.pieces[piece.File], piece)
		}
	}
}

// takeHeld seals a file that the shards have left whole.
func (s *shard) takeHeld(f *inFile) (_ reply, done bool, err error) {
	if !hasData(&f.entry) {
		return replySkip, false, nil
	}
	if f.staged = s.fellows.Take(&f.entry, s.pieces); f.staged == nil {
		return replySkip, false, nil
	}
	s.mu.Lock()
	s.taken.Files, s.taken.Bytes = s.taken.Files+1, s.taken.Bytes+f.entry.Size
	s.mu.Unlock()
	f.suspect = s.sets != nil
	return replySkip, true, s.seal(f)
}

// mayChange fails in a pass that only finds out whether the job is published.
func (s *shard) mayChange() error {
	if s != nil && s.timid {
		return errUnfinished
	}
	return nil
}

// vetDeletion lets nothing be deleted unless every shard has succeeded, with every file.
func (s *shard) vetDeletion(x *extras, refusal *job.Error) error {
	if s == nil || x.doomed.End() == 0 && refusal == nil {
		return nil
	}
	if refusal == nil && !s.timid && s.ledger.failureCount() > 0 {
		s.notice("", "nothing is deleted, since a job in shards deletes only if nothing has failed")
		x.doomed.Close()
	}
	return s.mayChange()
}

// end is finish, or what a shard does in its place.
func (p *planner) end(ctx context.Context) (refusal *job.Error, err error) {
	s := p.shard
	if s.brings() {
		before, err := s.fellows.Roll()
		if err == nil {
			err = s.recordSuccess(ctx, p)
		}
		if err != nil {
			return nil, err
		}
		return s.await(ctx, before.Claim)
	} else if s == nil {
		return p.finish(ctx)
	}
	s.fellows.Spend()
	if refusal, err = p.finish(ctx); err != nil {
		return nil, err
	}
	outcome := s.outcome(refusal)
	if s.ended = true; s.Turn.Claim > 0 {
		err = s.fellows.End(s.Turn.Claim, outcome)
	}
	if err != nil || !outcome.Published {
		return refusal, err // the records stay, so that any one shard can try again
	}
	return nil, s.clear(ctx, p)
}

func (s *shard) outcome(refusal *job.Error) store.Outcome {
	outcome := store.Outcome{Durable: s.dest.Durable()}
	for _, record := range s.fellows.Records() {
		outcome.Durable = outcome.Durable && (record == nil || record.Durable)
	}
	s.allDurable = outcome.Durable
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary.Files, s.summary.Bytes = max(s.summary.Files-s.taken.Files, 0), max(s.summary.Bytes-s.taken.Bytes, 0)
	switch {
	case refusal != nil:
		outcome.Code, outcome.Cause = refusal.Code, refusal.Detail()
	case s.summary.Incomplete:
		outcome.Code, outcome.Cause = job.ErrDiffers, fmt.Sprintf("a set is incomplete, and was left out; shard %d names it", s.Index)
	case s.summary.Failed > 0:
		outcome.Code, outcome.Cause = job.ErrPartial, fmt.Sprintf("%s failed and the rest is done; see to the causes that shard %d gives, and run the job again",
			english.Plural(int(s.summary.Failed), "entry", "entries"), s.Index)
	default:
		outcome.Published = true
	}
	return outcome
}

// clear removes the records once the others have read the outcome, and finishes the top again.
func (s *shard) clear(ctx context.Context, p *planner) error {
	for deadline := time.Now().Add(farewell); s.Turn.Claim > 0 && time.Now().Before(deadline); {
		if roll, err := s.fellows.Roll(); err != nil || roll.Present == 0 || sleep(ctx, firstPoll) != nil {
			break
		}
	}
	s.stopSigns()
	if err := s.fellows.Clear(); err != nil {
		return err
	}
	if top, _, err := p.dirs.At(0); err == nil && p.tops["."] {
		return cmp.Or(asEntry(p.finishDir)(top), s.dest.Flush())
	}
	return cmp.Or(s.dest.FlushDir("."), s.dest.Flush())
}

// durable is false if any shard's data is not known to be on stable storage.
func (s *shard) durable() bool { return s == nil || s.allDurable }

// close gives back a turn that was not seen through.
func (s *shard) close() {
	if s == nil {
		return
	}
	s.stopSigns()
	if !s.Brings() && !s.ended && s.Turn.Claim > 0 {
		_ = s.fellows.End(s.Turn.Claim, store.Outcome{}) // else the others wait for its pulse to stop
	}
	s.fellows.Close()
}
