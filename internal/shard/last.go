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
	"haul/internal/ranges"
	"haul/internal/sets/swap"
	"haul/internal/storage"
)

// outcomeShownFor is how long the last pass leaves its outcome for shards that have yet to read it.
const outcomeShownFor = 3 * time.Second

// lastPass is the Publisher with which one shard finishes the job. It wraps that of an ordinary job.
type lastPass struct {
	engine.Publisher
	*member
	// readOnly is for a pass that lacks the reports of some shards. It only finds out whether the job is published already.
	readOnly bool
	// pieces are those of all reports, by file. added counts the files that the first passes have published.
	pieces map[string][]piece
	added  int64
	// takenFiles and takenBytes are what this pass publishes, and a first pass has counted.
	takenFiles, takenBytes atomic.Int64
	// ended says that the others have been told how this pass has ended.
	ended bool
}

func newLastPass(ctx context.Context, m *member, now snapshot) (engine.Publisher, error) {
	if claim := m.spec.Turn.Claim; claim > 0 {
		if now.claim > claim { // This pass has come so late that the turn has gone to another shard.
			return nil, errUnfinished
		}
		if err := m.records.signClaim(ctx, claim); err != nil {
			return nil, err
		}
	}
	p := &lastPass{member: m, readOnly: len(now.missing) > 0, pieces: make(map[string][]piece)}
	if !p.readOnly {
		for _, report := range m.records.reports {
			p.added += report.Added
			for _, piece := range report.Pieces {
				p.pieces[piece.File] = append(p.pieces[piece.File], piece)
			}
		}
		m.records.inheritClaims(ctx)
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
		whole = p.group.Take(ctx, &f.Entry, p.completeSplitFile(&f.Entry))
	}
	if whole == nil {
		return p.Publisher.Prepare(ctx, f)
	}
	p.takenFiles.Add(1)
	p.takenBytes.Add(f.Entry.Size)
	return engine.Start{Action: engine.Adopt, Writer: whole}, nil
}

// completeSplitFile returns the name of the shared file for an entry, if the shards' pieces of that one file make up the whole.
func (p *lastPass) completeSplitFile(e *job.Entry) (name string) {
	if len(p.pieces) == 0 {
		return ""
	}
	lacking := ranges.Whole(e.Size)
	for i, piece := range p.pieces[p.group.Key(e)] {
		if i > 0 && piece.Staged != name {
			return ""
		}
		name = piece.Staged
		lacking.Remove(ranges.Range{Start: piece.Start, End: piece.End})
	}
	if len(lacking) > 0 {
		return ""
	}
	return name
}

// Finish ends the job as usual, and then tells the other shards.
func (p *lastPass) Finish(ctx context.Context, end *engine.Ending) error {
	p.group.AbandonRest()
	if err := p.plan(ctx, end); err != nil {
		return err
	}
	if err := p.Publisher.Finish(ctx, end); err != nil {
		return err
	}
	result := p.outcome(end.Refusal)
	end.NotDurable = !result.Durable
	p.ended = true
	if claim := p.spec.Turn.Claim; claim > 0 {
		if err := p.records.writeOutcome(ctx, claim, result); err != nil {
			return err
		}
	}
	if !result.Published {
		return nil // The records stay, so that any one shard can try again.
	}
	return p.removeRecords(ctx, end)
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

func (p *lastPass) outcome(refusal *job.Error) outcome {
	result := outcome{Durable: p.env.Dest.Caps().Durable}
	for _, report := range p.records.reports {
		result.Durable = result.Durable && (report == nil || report.Durable)
	}
	p.env.Results.Amend(func(s *job.Summary) {
		s.Files = max(s.Files-p.takenFiles.Load(), 0)
		s.Bytes = max(s.Bytes-p.takenBytes.Load(), 0)
	})
	summary, _ := p.env.Results.Snapshot()
	switch {
	case refusal != nil:
		result.Code, result.Cause = refusal.Code, refusal.Detail()
	case summary.Incomplete:
		result.Code, result.Cause = job.ErrDiffers, fmt.Sprintf("a set is incomplete, and was left out; shard %d names it", p.spec.Index)
	case summary.Failed > 0:
		result.Code = job.ErrPartial
		result.Cause = fmt.Sprintf("%s failed and the rest is done; see to the causes that shard %d gives, and run the job again",
			english.Plural(int(summary.Failed), "entry", "entries"), p.spec.Index)
	default:
		result.Published = true
	}
	return result
}

// removeRecords removes the records once the others have read the outcome.
func (p *lastPass) removeRecords(ctx context.Context, end *engine.Ending) error {
	deadline := time.Now().Add(outcomeShownFor)
	for p.spec.Turn.Claim > 0 && time.Now().Before(deadline) {
		now, err := p.records.snapshot(ctx)
		if err != nil || now.running == 0 {
			break
		}
		if err := async.Sleep(ctx, firstPoll); err != nil {
			break
		}
	}
	p.stopHeartbeat()
	if err := p.group.Remove(ctx); err != nil {
		return err
	}
	return end.FinishTop(ctx)
}

// Close gives back a turn that did not reach its end.
func (p *lastPass) Close(ctx context.Context) {
	p.Publisher.Close(ctx)
	p.stopHeartbeat()
	if claim := p.spec.Turn.Claim; claim > 0 && !p.ended {
		_ = p.records.writeOutcome(ctx, claim, outcome{}) // If this fails, the others wait for the heartbeat to stop.
	}
	p.group.Close()
}
