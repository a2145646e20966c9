// Package swap is the engine.Publisher that keeps the root of a set behind its members.
//
// It parks new roots, and the new versions of the files that a root at the destination names.
// Once all files of a set have arrived, it swaps the old set for the new one:
//
//  1. the old root is withdrawn, so that no reader finds the set
//  2. the members get their names
//  3. the new root gets its name
//
// Each step is durable before the next.
package swap

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// Applies reports whether a job may write sets: it writes more than one file, to storage that can swap them.
func Applies(r *engine.Receiving) bool {
	several := len(r.Listing.Tops) > 1
	for _, isDir := range r.Listing.Tops {
		several = several || isDir
	}
	return several && r.Spec.Writes() && r.Swapper != nil && r.Locker != nil
}

// NewPublisher is an engine.NewPublisher for any job.
func NewPublisher(ctx context.Context, r *engine.Receiving) (engine.Publisher, error) {
	ReportOrigin(r)
	if !Applies(r) {
		return checker{engine.Plain{Receiving: r}}, nil
	}
	caps := r.Dest.Caps()
	k := &publisher{
		checker: checker{engine.Plain{Receiving: r}},
		tree:    r.Swapper.Tree(ctx),
		rootAt:  make(map[string]*root),
		began:   time.Now(),
		sighted: r.Spec.Sets != nil,
		locks:   newDirLocks(r.Locker, caps.Metadata, r.Results.Notice),
		adrift:  make(map[string]string),
	}
	k.listedFiles.sampleRoom = math.MaxInt
	if caps.SlowOpen {
		k.listedFiles.sampleRoom = maxRemoteFarRoots
	}
	aheadCtx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	asking.Go(func() {
		if err := k.askAhead(aheadCtx); err != nil && aheadCtx.Err() == nil {
			r.Session.End(err)
		}
	})
	k.stopAhead = func() {
		cancel()
		asking.Wait()
	}
	if !r.Listing.Tops["."] {
		if err := k.noteUnflushed("."); err != nil {
			k.Close(ctx)
			return nil, err
		}
	}
	return k, nil
}

// ReportOrigin passes on what a sender of sets has said about them.
func ReportOrigin(r *engine.Receiving) {
	if r.Spec.Sets == nil {
		return
	}
	origin := &r.Origins[0]
	r.Results.Amend(func(s *job.Summary) { s.Partial = origin.Partial })
	for _, notice := range origin.Notices {
		r.Results.Notice(notice.Path, notice.Detail)
	}
}

// Entered notes the directories whose names must be made durable before a root may depend on them.
func (k *publisher) Entered(dir *job.Entry, old *storage.Info) error {
	if old == nil || old.Kind != job.Dir {
		parent, _ := job.Split(dir.Path)
		return k.noteUnflushed(parent)
	}
	if old.MayBeUnsynced() {
		return k.noteUnflushed(dir.Path)
	}
	return nil
}

// Listed remembers the version of each file, and the roots that a sender of sets names. That sender lists its roots first.
func (k *publisher) Listed(_ context.Context, f *engine.File, accepted bool) (decline bool, err error) {
	if f.Entry.Root && k.Spec.Sets != nil {
		k.publishing.Lock()
		k.announced = append(k.announced, f.Entry.Path)
		k.publishing.Unlock()
	}
	if !accepted {
		return false, nil
	}
	return false, k.noteListed(f)
}

func (k *publisher) Found(ctx context.Context, f *engine.File) error {
	return cmp.Or(k.checker.Found(ctx, f), k.noteDoubt(&f.Entry, f.Old))
}

func (k *publisher) Kept(_ context.Context, f *engine.File) error {
	if !f.Hashed {
		return nil
	}
	return k.noteEqual(f.Entry.Path, f.Old)
}

// Prepare notes a file that another job is writing too. The other shards of this job do not count.
func (k *publisher) Prepare(ctx context.Context, f *engine.File) (engine.Start, error) {
	if k.Spec.Shard == nil && k.Resumer != nil && f.Entry.HasData() && k.Resumer.StagedByLiveJob(ctx, &f.Entry) {
		return engine.Start{}, k.copies.noteRival(f.Entry.Path)
	}
	return engine.Start{}, nil
}

func (k *publisher) Head(f *engine.File, data []byte) { InspectHead(f, data) }

// Written finds out whether a file is a root, and remembers its identity.
func (k *publisher) Written(_ context.Context, f *engine.File) error {
	InspectWhole(f)
	if !f.Entry.HasData() {
		return nil
	}
	id := f.Writer().ID()
	if id == (storage.FileID{}) {
		return nil
	}
	return k.copies.noteIdentity(f.Entry.Path, id)
}

// Ended remembers a file that --update leaves alone, if it may be a root.
func (k *publisher) Ended(e *job.Entry, outcome engine.Outcome, _ string) bool {
	if outcome != engine.Spared {
		return true
	}
	if _, name := job.Split(e.Path); e.Root || fileset.NamedLikeRoot(name) {
		k.sparedMu.Lock()
		defer k.sparedMu.Unlock()
		if _, err := k.spared.Append([]byte(e.Path)); err != nil {
			k.Session.End(err)
		}
	}
	return true
}

// Compared reads the roots that may name outdated files, before their data is asked for.
// That also finds a root beside the directory of its members, if both are listed at about the same time.
func (k *publisher) Compared(ctx context.Context, outdated []string) error {
	for _, path := range outdated {
		k.publishing.Lock()
		err := k.survey(ctx, path)
		k.publishing.Unlock()
		if err != nil {
			return err
		}
	}
	k.allowReplacing()
	return nil
}

// allowReplacing lets files be replaced once the list is far ahead of them. By then the roots in later directories have been read.
func (k *publisher) allowReplacing() {
	if k.lookedAhead || !k.Listing.FarAhead() {
		return
	}
	k.publishing.Lock()
	defer k.publishing.Unlock()
	for _, f := range k.early {
		k.Requeue(f)
	}
	k.lookedAhead, k.sighted, k.early = true, true, nil
}

// Advance publishes the sets that are complete, in the middle of a job.
func (k *publisher) Advance(ctx context.Context) error {
	k.allowReplacing()
	if k.Spec.Ahead {
		return nil
	}
	k.publishing.Lock()
	defer k.publishing.Unlock()
	return (&future{publisher: k}).release(ctx, func(context.Context) error { return nil })
}
