package shard

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage"
)

// outcomeShownFor is how long the last pass leaves its outcome for shards that have yet to read it.
const outcomeShownFor = 3 * time.Second

// lastPass is the Publisher with which one shard finishes the job. It wraps that of an ordinary job.
type lastPass struct {
	engine.Publisher
	*member
	// readOnly is for a pass that lacks the records of some shards. It only finds out whether the job is published already.
	readOnly bool
	// pieces are those of all records, by file. added counts the files that the first passes have published.
	pieces map[string][]storage.Piece
	added  int64
	// takenFiles and takenBytes are what this pass publishes, and a first pass has counted.
	takenFiles, takenBytes atomic.Int64
	// ended says that the others have been told how this pass has ended.
	ended bool
}

func newLastPass(ctx context.Context, m *member, roll storage.Roll) (engine.Publisher, error) {
	if claim := m.spec.Turn.Claim; claim > 0 {
		if roll.Claim > claim { // This pass has come so late that the turn has gone to another shard.
			return nil, errUnfinished
		}
		if err := m.others.TakeUp(claim); err != nil {
			return nil, err
		}
	}
	p := &lastPass{member: m, readOnly: len(roll.Missing) > 0, pieces: make(map[string][]storage.Piece)}
	if !p.readOnly {
		for _, record := range m.others.Records() {
			p.added += record.Added
			for _, piece := range record.Pieces {
				p.pieces[piece.File] = append(p.pieces[piece.File], piece)
			}
		}
		m.others.Inherit()
	}
	var err error
	p.Publisher, err = swap.NewPublisher(ctx, m.env)
	return p, err
}

// Prepare takes a file that the shards have left whole.
func (p *lastPass) Prepare(ctx context.Context, f *engine.File) (engine.Start, error) {
	if p.readOnly {
		return engine.Start{}, storage.Fatal(errUnfinished)
	}
	var whole storage.Writer
	if f.Entry.HasData() {
		whole = p.others.Take(&f.Entry, p.pieces)
	}
	if whole == nil {
		return p.Publisher.Prepare(ctx, f)
	}
	p.takenFiles.Add(1)
	p.takenBytes.Add(f.Entry.Size)
	return engine.Start{Action: engine.Adopt, Writer: whole}, nil
}

// Finish ends the job as usual, and then tells the other shards.
func (p *lastPass) Finish(ctx context.Context, end *engine.Ending) error {
	p.others.Spend()
	if err := p.plan(ctx, end); err != nil {
		return err
	}
	if err := p.Publisher.Finish(ctx, end); err != nil {
		return err
	}
	outcome := p.outcome(end.Refusal)
	end.NotDurable = !outcome.Durable
	p.ended = true
	if claim := p.spec.Turn.Claim; claim > 0 {
		if err := p.others.End(claim, outcome); err != nil {
			return err
		}
	}
	if !outcome.Published {
		return nil // The records stay, so that any one shard can try again.
	}
	return p.clear(ctx, end)
}

// plan lets nothing be deleted unless every shard has succeeded, with every file.
func (p *lastPass) plan(ctx context.Context, end *engine.Ending) error {
	end.Existing -= p.added
	end.CompareContents = end.CompareContents || p.spec.Checksum // No first pass has seen the further names of a file.
	if p.readOnly {
		end.NoLinks = errUnfinished
	}
	if err := end.Plan(ctx); err != nil {
		return err
	}
	if p.readOnly && (end.Deletes() || end.Refusal != nil) {
		return errUnfinished
	}
	if end.Deletes() && p.env.Ledger.Failures() > 0 {
		end.CancelDeletions("nothing is deleted, since a job in shards deletes only if nothing has failed")
	}
	return nil
}

func (p *lastPass) outcome(refusal *job.Error) storage.Outcome {
	outcome := storage.Outcome{Durable: p.env.Dest.Caps().Durable}
	for _, record := range p.others.Records() {
		outcome.Durable = outcome.Durable && (record == nil || record.Durable)
	}
	p.env.Results.Amend(func(s *job.Summary) {
		s.Files = max(s.Files-p.takenFiles.Load(), 0)
		s.Bytes = max(s.Bytes-p.takenBytes.Load(), 0)
	})
	summary, _ := p.env.Results.Snapshot()
	switch {
	case refusal != nil:
		outcome.Code, outcome.Cause = refusal.Code, refusal.Detail()
	case summary.Incomplete:
		outcome.Code, outcome.Cause = job.ErrDiffers, fmt.Sprintf("a set is incomplete, and was left out; shard %d names it", p.spec.Index)
	case summary.Failed > 0:
		outcome.Code = job.ErrPartial
		outcome.Cause = fmt.Sprintf("%s failed and the rest is done; see to the causes that shard %d gives, and run the job again",
			english.Plural(int(summary.Failed), "entry", "entries"), p.spec.Index)
	default:
		outcome.Published = true
	}
	return outcome
}

// clear removes the records once the others have read the outcome.
func (p *lastPass) clear(ctx context.Context, end *engine.Ending) error {
	deadline := time.Now().Add(outcomeShownFor)
	for p.spec.Turn.Claim > 0 && time.Now().Before(deadline) {
		roll, err := p.others.Roll()
		if err != nil || roll.Present == 0 || async.Sleep(ctx, firstPoll) != nil {
			break
		}
	}
	p.stopHeartbeat()
	if err := p.others.Clear(); err != nil {
		return err
	}
	return end.FinishTop(ctx)
}

// Close gives back a turn that was not seen through.
func (p *lastPass) Close(ctx context.Context) {
	p.Publisher.Close(ctx)
	p.stopHeartbeat()
	if claim := p.spec.Turn.Claim; claim > 0 && !p.ended {
		_ = p.others.End(claim, storage.Outcome{}) // If this fails, the others wait for the heartbeat to stop.
	}
	p.others.Close()
}
