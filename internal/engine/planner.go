package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/wire"
)

// advanceEvery is the least time between two calls of Publisher.Advance.
const advanceEvery = time.Second

// planner takes the list in order. It checks each entry against what was asked for, has the directories
// made and the files compared, and answers the sender. One goroutine runs it.
type planner struct {
	env    *Receiving
	scope  listing.Scope
	lastID uint64
	// existing counts the listed files that the destination had already.
	existing atomic.Int64
}

// run takes the list, waits until every entry has been dealt with, and then has the job ended.
func (p *planner) run(ctx context.Context, lists *async.Queue[*wire.List]) (*Ending, error) {
	window := p.env.Listing.Window
	advance := time.NewTimer(advanceEvery)
	defer advance.Stop()
	for !p.env.Listing.Complete || window.InHand() > 0 {
		var err error
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case <-window.Emptied:
		case started := <-advance.C:
			err = p.checkTop(ctx, false)
			if err == nil {
				err = p.env.publisher.Advance(ctx)
			}
			advance.Reset(max(advanceEvery, 10*time.Since(started)))
		case <-lists.Ready:
			for _, list := range lists.Take(1) {
				err = p.plan(ctx, list)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return p.finish(ctx)
}

func (p *planner) finish(ctx context.Context) (*Ending, error) {
	// The publish stage may have retired the last file in the middle of a batch.
	p.env.sealed.inBatch.Lock()
	defer p.env.sealed.inBatch.Unlock()
	if err := cmp.Or(p.env.overlap.Wait(), p.checkTop(ctx, false)); err != nil {
		return nil, err
	}
	end := newEnding(p.env, p.existing.Load())
	defer end.close()
	if p.env.Spec.StageOnly {
		return end, nil
	}
	if err := p.env.publisher.Finish(ctx, end); err != nil {
		return nil, err
	}
	return end, p.checkTop(ctx, true)
}

func (p *planner) checkTop(ctx context.Context, final bool) error {
	if p.env.TopChecker == nil {
		return nil
	}
	return p.env.TopChecker.CheckTop(ctx, final)
}

// listPart is the planner's work on one part of the list.
type listPart struct {
	// dirs are about to be made, all at once, and dirPaths has their paths. The entries behind them wait for that.
	dirs     []pendingDir
	dirPaths map[string]bool
	behind   []*File
	// files and followers are to be compared. Followers are the further names of hard-linked files.
	files, followers []candidate
	answer           wire.Answer
}

// pendingDir is a directory whose name has been claimed.
type pendingDir struct {
	candidate
	claim listing.Claim
	empty bool
}

func (p *planner) plan(ctx context.Context, list *wire.List) error {
	defer p.env.OnStorage()()
	part := &listPart{dirPaths: make(map[string]bool), files: make([]candidate, 0, len(list.Entries))}
	p.env.Results.listed(list)
	for i := range list.Entries {
		if err := cmp.Or(ctx.Err(), p.take(ctx, part, &list.Entries[i])); err != nil {
			return err
		}
	}
	if err := p.makeDirs(ctx, part); err != nil {
		return err
	}
	// What becomes of a further name depends on the first one, which may be in this same part.
	if err := p.compareAll(ctx, part.files, &part.answer); err != nil {
		return err
	}
	if err := p.compareAll(ctx, part.followers, &part.answer); err != nil {
		return err
	}
	if list.Final {
		p.env.Listing.Complete = true
		p.env.Results.EndScan()
	}

	var outdated []string
	for i := range part.files {
		if part.files[i].outdated {
			outdated = append(outdated, part.files[i].Entry.Path)
		}
	}
	if err := p.env.publisher.Compared(ctx, outdated); err != nil {
		return err
	}
	if len(part.answer.Skip)+len(part.answer.Want)+len(part.answer.Hash) == 0 {
		return nil
	}
	p.env.table.unasked.Store(0)
	return p.env.sendAnswer(&part.answer)
}

// take admits an entry, or puts it off. Directories are gathered until one comes that lies in another
// of them, so that many can be made at once. Meanwhile all other entries wait, in their order.
func (p *planner) take(ctx context.Context, part *listPart, listed *wire.Listed) error {
	p.lastID++
	f := &File{ID: p.lastID, Entry: listed.Entry, cost: wire.Cost(&listed.Entry)}
	p.env.overrides.apply(&f.Entry)
	f.Entry.Changes, f.Entry.Earlier, f.Entry.SharesEarlier = 0, 0, false
	if p.env.Spec.FromStream && f.Entry.Kind == job.File {
		f.Entry.Size, f.Entry.Unsized = 0, true
	}
	p.env.Ledger.Begin(f.Entry.Path)
	parent, _ := job.Split(f.Entry.Path)
	isDir := f.Entry.Kind == job.Dir
	if listed.Replaces != 0 || isDir && part.dirPaths[parent] {
		if err := p.makeDirs(ctx, part); err != nil {
			return err
		}
	}
	switch {
	case listed.Replaces != 0:
		return p.admitRetry(ctx, part, f, listed.Replaces)
	case !isDir && len(part.dirs) > 0:
		part.behind = append(part.behind, f)
		return nil
	}
	return p.admit(ctx, part, f)
}

var errExcludedFileInTheWay = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "an excluded file has this directory's name at the destination",
	Remedy: "move it away, or do not exclude it",
}

// makeDirs makes the directories that have been gathered, and then admits the entries that waited for them.
func (p *planner) makeDirs(ctx context.Context, part *listPart) error {
	async.Each(len(part.dirs), p.env.Dest.Caps().Metadata, func(i int) {
		dir := &part.dirs[i]
		dir.empty, dir.err = p.makeDir(ctx, &dir.candidate)
	})
	for i := range part.dirs {
		if err := p.recordDir(ctx, &part.dirs[i]); err != nil {
			return err
		}
	}
	part.dirs = part.dirs[:0]
	clear(part.dirPaths)
	for _, f := range part.behind {
		if err := p.admit(ctx, part, f); err != nil {
			return err
		}
	}
	part.behind = part.behind[:0]
	return nil
}

func (p *planner) makeDir(ctx context.Context, dir *candidate) (empty bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if !dir.absent {
		dir.Old, err = p.env.Dest.Stat(ctx, dir.Entry.Path)
	}
	if err != nil {
		return false, err
	}
	dir.skipped = dir.skipped || p.env.judge.Skips(&dir.Entry, dir.Old)
	if dir.skipped {
		return false, nil
	}
	if dir.Old != nil && !dir.oldIsDir() && p.env.protected.Excludes(dir.Entry.Path, false) {
		return false, errExcludedFileInTheWay
	}
	p.env.noteChanges(ctx, dir.File)
	return p.env.consumer.directory(ctx, dir.File)
}

func (p *planner) recordDir(ctx context.Context, dir *pendingDir) error {
	if dir.err != nil {
		return p.env.Results.Fail(ctx, dir.File, dir.err) // Its name stays marked as failed.
	}
	if dir.skipped {
		return p.skipDir(ctx, dir)
	}
	switch {
	case dir.oldIsDir():
		p.env.Results.oldDirectory(&dir.Entry)
	case dir.empty || p.env.Spec.Shard == nil: // Otherwise another shard was quicker to make it, and reports it.
		p.env.consumer.newDirectory(ctx, dir.File)
	}
	p.env.Results.End(ctx, dir.File, Deferred, "")
	if err := p.env.publisher.Entered(&dir.Entry, dir.Old); err != nil {
		return err
	}
	return p.env.Listing.Ready(dir.claim, &dir.Entry, dir.empty)
}

// compareAll has candidates compared at once, and adds the replies to an answer.
func (p *planner) compareAll(ctx context.Context, candidates []candidate, all *wire.Answer) error {
	async.Each(len(candidates), p.comparers(candidates), func(i int) {
		c := &candidates[i]
		c.err = ctx.Err()
		if c.err == nil {
			c.err = p.compare(ctx, c)
		}
	})
	for i := range candidates {
		if err := p.recordCompared(ctx, &candidates[i], all); err != nil {
			return err
		}
	}
	return nil
}

// comparers returns how many candidates to compare at once. Storage that changes one name at a time may still look up several.
func (p *planner) comparers(candidates []candidate) int {
	caps := p.env.Dest.Caps()
	if len(p.env.Spec.LinkDest) > 0 || slices.ContainsFunc(candidates, func(c candidate) bool { return !c.absent }) {
		return max(caps.Metadata, caps.Lookups)
	}
	return caps.Metadata
}

func (p *planner) recordCompared(ctx context.Context, c *candidate, all *wire.Answer) error {
	if c.err != nil {
		return c.err
	}
	if c.Entry.HasData() {
		c.reply.addTo(all, c.ID, c.Entry.Size)
	}
	if c.blocked && !c.Retried {
		if _, err := p.env.Listing.Blocked.Add(&job.Entry{Path: c.Entry.Path, Kind: c.Entry.Kind}); err != nil {
			return err
		}
	}
	if !c.follows {
		return nil
	}
	offset, err := p.env.Listing.Followers.Add(&c.Entry)
	if err == nil {
		err = p.env.Ledger.Set(c.Entry.Path, listing.StateLate, offset)
	}
	p.env.Results.End(ctx, c.File, Deferred, "")
	return err
}
