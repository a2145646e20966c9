package swap

import (
	"cmp"
	"context"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/storage"
)

// publisher receives the engine's calls, and passes them on to the parts that do the work.
type publisher struct {
	movedSetChecker
	// tree is the destination as readers see it now.
	tree storage.Tree

	// These parts are safe for concurrent use.
	listed   *listedFiles
	copies   *knownCopies
	unsynced *unsyncedDirs
	updates  *updateLog
	offline  *offlineRoots
	assumed  *assumedFiles
	source   *sourceCheck

	// mu guards the rest. The engine's planner and its publish stage both take it, and so never sync at the same time.
	// Finish and Close need not once they have stopped room, since they then run alone. It is taken before the lock of any part above.
	// On a full disk, creating or writing a file takes it too, through room. So its holder does neither, and waits for no writer.
	mu     sync.Mutex
	roots  *rootTable
	held   *heldFiles
	finder *rootFinder
	locks  *rootLocks
	dest   *destCheck
	room   *heldRoom
	// mayReplace says that the list is far enough ahead for files to be replaced. Until then they wait in early.
	// Only the planner sets it, and so the planner may read it without mu.
	mayReplace bool
	early      []*engine.File
}

// Applies reports whether a job may write sets: it writes more than one file, to storage that can swap them.
func Applies(r *engine.Receiving) bool {
	several := len(r.Listing.Tops) > 1
	for _, isDir := range r.Listing.Tops {
		several = several || isDir
	}
	return several && r.Spec.Writes() && r.Swapper != nil && r.Locker != nil
}

// NewPublisher is an engine.NewPublisher for any job.
func NewPublisher(ctx context.Context, env *engine.Receiving) (engine.Publisher, error) {
	ReportOrigin(env)
	plain := movedSetChecker{engine.Plain{Receiving: env}}
	switch {
	case Applies(env):
	case env.Spec.Writes() && env.Swapper != nil && !env.Dest.Caps().SlowOpen:
		return singleFile{plain}, nil
	case env.Spec.DryRun && !env.Spec.Confirm && env.Swapper != nil:
		return &dryRunPublisher{movedSetChecker: plain}, nil
	default:
		return plain, nil
	}
	p := &publisher{
		movedSetChecker: plain,
		tree:            env.Swapper.Tree(context.WithoutCancel(ctx)), // A swap reads it even after an interruption.
		listed:          new(listedFiles),
		copies:          new(knownCopies),
		unsynced:        &unsyncedDirs{env: env},
		updates:         new(updateLog),
		offline:         new(offlineRoots),
		assumed:         new(assumedFiles),
		mayReplace:      env.Spec.Sets != nil,
	}
	p.roots = &rootTable{ledger: env.Ledger, listed: p.listed, byPath: make(map[string]*root)}
	p.held = &heldFiles{env: env, roots: p.roots, unclaimed: make(map[string]string)}
	p.finder = newRootFinder(env, p.tree, p.listed, p.roots)
	p.locks = &rootLocks{dirs: newDirLocks(env.Locker, env.Dest.Caps().Metadata, env.Results.Notice), ledger: env.Ledger, listed: p.listed, finder: p.finder}
	p.source = startSourceCheck(ctx, env, p.listed, p.roots, p.unsynced)
	p.dest = &destCheck{env: env, roots: p.roots, held: p.held, copies: p.copies, assumed: p.assumed, source: p.source, began: time.Now()}
	p.room = &heldRoom{ctx: context.WithoutCancel(ctx), env: env, roots: p.roots, held: p.held, mu: &p.mu}
	if env.Space != nil && !env.Spec.StageOnly {
		env.Space.UseHolder(p.room)
	}
	if !env.Listing.Tops["."] {
		if err := p.unsynced.add("."); err != nil {
			p.Close(ctx)
			return nil, err
		}
	}
	return p, nil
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

func newWalker(env *engine.Receiving, tree fileset.Tree) fileset.Walker {
	return fileset.Walker{Tree: tree, Parallelism: env.Dest.Caps().Metadata}
}

// Entered notes the directories whose names must be made durable before a root may depend on them, and those that may hold old roots.
func (p *publisher) Entered(dir *job.Entry, old *storage.Info) error {
	if old == nil || old.Kind != job.Dir {
		parent, _ := job.Split(dir.Path)
		return p.unsynced.add(parent)
	}
	if err := p.finder.oldDirs.Add(dir.Path); err != nil {
		return err
	}
	if old.MayBeUnsynced() {
		return p.unsynced.add(dir.Path)
	}
	return nil
}

// Listed remembers the version of each file, and the roots that a sender of sets names. That sender lists its roots first.
func (p *publisher) Listed(_ context.Context, f *engine.File, accepted bool) (decline bool, err error) {
	if f.Entry.Root && p.Spec.Sets != nil {
		p.mu.Lock()
		p.finder.announced = append(p.finder.announced, f.Entry.Path)
		p.mu.Unlock()
	}
	if !accepted {
		return false, nil
	}
	return false, p.listed.add(f)
}

// Found notes a root on tape, and a file whose time an earlier job has set back. A further job may have
// restored the times of other members since, for its own version of the set. So such a file counts as a sign of another job.
func (p *publisher) Found(ctx context.Context, f *engine.File) error {
	err := cmp.Or(p.movedSetChecker.Found(ctx, f), p.offline.note(f))
	if isSetBack(f.Old, &f.Entry) {
		err = cmp.Or(err, p.copies.noteContended(f.Entry.Path))
	}
	return err
}

// Kept remembers the identity of a file whose contents have been compared.
func (p *publisher) Kept(_ context.Context, f *engine.File) error {
	if p.Spec.Omit.Modes && f.Old.ModTime != f.Entry.ModTime { // In a shared directory, the file may be another user's.
		if err := p.copies.noteOwnTime(f.Entry.Path, f.Old.ModTime); err != nil {
			return err
		}
	}
	if !f.Hashed {
		return nil
	}
	return p.copies.noteEqual(f.Entry.Path, f.Old)
}

// Prepare notes a file that another job is writing too. The other shards of this job do not count.
func (p *publisher) Prepare(ctx context.Context, f *engine.File) (engine.Start, error) {
	if p.Spec.Shard == nil && p.Resumer != nil && f.Entry.HasData() && p.Resumer.StagedByLiveJob(ctx, &f.Entry) {
		return engine.Start{}, p.copies.noteContended(f.Entry.Path)
	}
	return engine.Start{}, nil
}

func (p *publisher) Head(f *engine.File, data []byte) { InspectHead(f, data) }

// Written finds out whether a file is a root, and remembers its identity.
func (p *publisher) Written(_ context.Context, f *engine.File) error {
	InspectWhole(f)
	if !f.Entry.HasData() {
		return nil
	}
	id := f.Writer().ID()
	if id == (storage.FileID{}) {
		return nil
	}
	return p.copies.noteIdentity(f.Entry.Path, id)
}

// Ended remembers the files of which the destination has not got the source's version.
func (p *publisher) Ended(e *job.Entry, outcome engine.Outcome, _ string) bool {
	var err error
	switch {
	case outcome == engine.Failed && !e.Waiting && !e.Incomplete:
		err = p.room.noteFailure(e.Path)
	case outcome == engine.Spared && p.Spec.Update && mayBeRoot(e):
		err = p.updates.noteKeptRoot(e.Path)
	}
	if outcome == engine.Failed || outcome == engine.Spared {
		err = cmp.Or(err, p.offline.lacking.Add(e.Path), p.assumed.noteLacking(e))
	}
	if err != nil {
		p.Session.End(err)
	}
	return true
}

// Compared reads the roots that may name outdated files, before their data is asked for.
// That also finds a root beside the directory of its members, if both are listed at about the same time.
func (p *publisher) Compared(ctx context.Context, outdated []string) error {
	for _, path := range outdated {
		p.mu.Lock()
		err := p.finder.findFor(ctx, path)
		p.mu.Unlock()
		if err != nil {
			return err
		}
	}
	p.allowReplacing()
	return nil
}

// allowReplacing lets files be replaced once the list is far ahead of them. By then the roots in later directories have been read.
func (p *publisher) allowReplacing() {
	if p.mayReplace || !p.Listing.FarAhead() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.early {
		p.Requeue(f)
	}
	p.mayReplace, p.early = true, nil
}

// Advance swaps the sets that are complete, in the middle of a job.
func (p *publisher) Advance(ctx context.Context) error {
	p.allowReplacing()
	if p.Spec.StageOnly {
		return nil
	}
	p.mu.Lock()
	err := p.newSwapper(nil).run(ctx)
	p.mu.Unlock()
	return cmp.Or(err, p.markShared(ctx))
}

// Close leaves the files that are still held for a rerun. No root appears
// any more, since the sender can no longer be asked about its members.
func (p *publisher) Close(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	p.source.stop()
	p.room.stop(ctx)
	p.room.failures.Close()
	_ = p.markShared(ctx) // The job has failed already.
	p.held.close(ctx)
	p.held.stageForResume(ctx, p.early)
	for _, r := range p.roots.all {
		r.discardWithdrawn(ctx, p.Dest)
	}
	p.locks.dirs.dropTickets(ctx)
	p.tree.Close()
	p.roots.close()
	p.finder.close()
	p.updates.close()
	p.offline.close()
	p.assumed.close()
	p.unsynced.close()
	p.listed.close()
	p.copies.close()
}
