package shard

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"haul/internal/async"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/sets/swap"
	"haul/internal/storage"
)

// maxParts is the most split files that a shard can have: one at each end of its share of the large files, and of the small ones.
const maxParts = 4

// firstPass is the Publisher with which a shard copies its own share.
type firstPass struct {
	engine.Plain
	*member
	// reported says that this shard has been through its share before.
	reported bool
	// hasSets says that files must be inspected for roots.
	hasSets bool

	mu     sync.Mutex
	report report
	parts  map[*engine.File]piece
	// changed says that the pass has found something to write.
	changed bool
}

func newFirstPass(m *member, now snapshot) *firstPass {
	swap.ReportOrigin(m.env)
	return &firstPass{
		Plain: engine.Plain{Receiving: m.env}, member: m,
		reported: !slices.Contains(now.missing, m.spec.Index),
		hasSets:  swap.Applies(m.env),
		parts:    make(map[*engine.File]piece),
	}
}

// countUnverified counts a file for which this shard cannot vouch, so that the last pass compares everything.
func (p *firstPass) countUnverified() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Open++
}

// Listed declines all files if the shard has reported already, and any file that has changed since the manifest was made.
func (p *firstPass) Listed(_ context.Context, f *engine.File, _ bool) (decline bool, err error) {
	if f.Retried {
		p.countUnverified()
	}
	return p.reported || f.Retried, nil
}

// SameSize leaves the file to the last pass, which knows whether it belongs to a set.
func (p *firstPass) SameSize(context.Context, *engine.File) (engine.Trust, error) {
	return engine.TrustLater, nil
}

func (p *firstPass) Prepare(ctx context.Context, f *engine.File) (engine.Start, error) {
	p.mu.Lock()
	p.changed = true
	p.mu.Unlock()
	if f.Hashed && f.Entry.Earlier == 0 { // If the new version got lost, the size and time of the old one would not tell the last pass.
		p.countUnverified()
	}
	e := &f.Entry
	switch {
	case e.Part != nil && e.Earlier > 0: // The last pass takes the whole file from the earlier copy.
		return engine.Start{Action: engine.Defer}, nil
	case e.Part != nil:
		return p.preparePart(ctx, f)
	case !e.HasData() && p.mustHold(f):
		return engine.Start{Action: engine.Defer}, nil
	case e.HasData() && p.group.Holds(ctx, e):
		return engine.Start{Action: engine.Skip}, nil
	}
	return engine.Start{}, nil
}

// preparePart opens the file that the shards write together.
func (p *firstPass) preparePart(ctx context.Context, f *engine.File) (engine.Start, error) {
	e := &f.Entry
	if !e.HasData() || !(ranges.Set{*e.Part}).Within(e.Size) {
		return engine.Start{}, storage.Fatal(job.AsError(job.Violation("it listed a part that does not fit %q", e.Path)))
	}
	part, err := p.group.OpenPart(ctx, e)
	if err != nil {
		return engine.Start{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.parts[f] = piece{File: p.group.Key(e), Staged: part.Name, Start: e.Part.Start, End: e.Part.End}
	if len(p.parts) > maxParts {
		part.Writer.Discard()
		return engine.Start{}, storage.Fatal(job.AsError(job.Violation("it split too many files")))
	}
	return engine.Start{Action: engine.ReceivePart, Writer: part.Writer, Kept: part.Kept}, nil
}

func (p *firstPass) Head(f *engine.File, data []byte) {
	if p.hasSets {
		swap.InspectHead(f, data)
	}
}

func (p *firstPass) Written(_ context.Context, f *engine.File) error {
	if p.hasSets {
		swap.InspectWhole(f)
	}
	return nil
}

// mustHold reports whether it is for the last pass to give a file its name. Under --update or a Skip
// that pass has to see each new file, which may join a set of which other files are spared.
func (p *firstPass) mustHold(f *engine.File) bool {
	return f.Replaces || swap.IsRoot(f) || f.Entry.Linked || p.Spec.Update || p.Spec.Skip != job.Skip{}
}

func (p *firstPass) Publish(ctx context.Context, batch []*engine.File) error {
	if p.hasSets { // A member that another job has written meanwhile counts as replaced, and so is held.
		if _, err := swap.FindTaken(ctx, p.Receiving, batch); err != nil {
			for _, f := range batch {
				f.KeepForResume()
			}
			return err
		}
	}
	var free, held []*engine.File
	for _, f := range batch {
		switch {
		case f.Entry.Part != nil:
			p.handOver(f)
		case p.mustHold(f) && f.Entry.SharesEarlier: // The group cannot hold a link, and the last pass makes it as quickly.
			f.Writer().Discard()
			p.Results.End(ctx, f, engine.Deferred, "")
		case p.mustHold(f):
			held = append(held, f)
		default:
			free = append(free, f)
		}
	}
	p.mu.Lock()
	p.report.Added += int64(len(free))
	p.mu.Unlock()
	return cmp.Or(p.Plain.Publish(ctx, free), p.hold(ctx, held))
}

// hold stages files, and leaves them to the last pass.
func (p *firstPass) hold(ctx context.Context, files []*engine.File) (fatal error) {
	if len(files) == 0 {
		return nil
	}
	staged, errs := p.Dest.Stage(ctx, engine.Writers(files))
	async.Each(len(files), p.Dest.Caps().Metadata, func(i int) {
		if errs[i] == nil {
			errs[i] = p.group.Hold(ctx, staged[i], &files[i].Entry)
		}
	})
	for i, f := range files {
		if errs[i] == nil {
			p.handOver(f)
		} else {
			fatal = cmp.Or(fatal, p.Results.Fail(ctx, f, errs[i]))
		}
	}
	return fatal
}

// handOver counts a file or a part that is durable, and waits for the last pass.
func (p *firstPass) handOver(f *engine.File) {
	p.mu.Lock()
	if piece, isPart := p.parts[f]; isPart {
		p.report.Pieces = append(p.report.Pieces, piece)
	}
	p.mu.Unlock()
	p.Results.HandOver(f, countsAsFile(&f.Entry))
}

// countsAsFile is true for one part of a split file, so that the shards' summaries add up.
func countsAsFile(e *job.Entry) bool { return e.Part == nil || e.Part.Start == 0 }

// Ended counts no failure, since the last pass tries that file again.
func (p *firstPass) Ended(e *job.Entry, outcome engine.Outcome, detail string) (count bool) {
	switch outcome {
	case engine.Failed:
		p.countUnverified()
		harmless := p.spec.Deletes && detail == storage.ErrDirInTheWay.Detail() // The last pass deletes that directory.
		if detail != "" && !harmless {
			p.Results.Notice(e.Path, "left to the shard that finishes the job: "+detail)
		}
		return false
	case engine.Skipped, engine.Spared:
		return countsAsFile(e)
	}
	return true
}

// Finish reports the shard's success, and waits until the job is published or it is this shard's turn to finish it.
func (p *firstPass) Finish(ctx context.Context, end *engine.Ending) error {
	before, err := p.records.snapshot(ctx)
	if err != nil {
		return err
	}
	p.mu.Lock()
	report, changed := p.report, p.changed
	p.mu.Unlock()
	if !p.reported {
		if err := end.SyncOnly(ctx); err != nil {
			return err
		}
		report.Durable = p.Dest.Caps().Durable
		if err := p.records.writeReport(ctx, report); err != nil {
			return err
		}
	}
	p.waiting.Store(true)
	w := waiter{member: p.member, end: end, pastClaim: before.claim, tried: p.spec.Tried || changed}
	return w.wait(ctx)
}

func (p *firstPass) Close(context.Context) {
	p.stopHeartbeat()
	p.group.Close()
}
