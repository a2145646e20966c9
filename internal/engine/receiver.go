package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/store"
	"haul/internal/wire"
	"haul/pipeline"
)

type receiver struct {
	Job
	dest   Destination
	filter *filter.Filter
	ring   *pipeline.Ring
	all    stages

	lists     *mailbox[*wire.Message]
	toHash    *mailbox[*inFile]
	answers   *mailbox[answer]
	patches   *mailbox[patch]
	toPublish *mailbox[*inFile]
	// events wait here for a sender that faces the user.
	events chan job.Event
	// The planner closes concluding, and the reporter answers by closing reported.
	concluding, reported chan struct{}
	// allRetired wakes the planner, and ackDue the acknowledger.
	allRetired, ackDue signal

	// senderFeatures is set from the sender's Begin, before any entry is compared.
	senderFeatures wire.Features
	overlap        *overlapGuard
	rechecker      *rechecker

	links  hardLinks
	ledger ledger
	room   shortage // counts the files that did not fit
	// sets is nil until the job has begun, and in one that cannot hold a set.
	sets      *keeper
	shard     *shard // nil in a job without
	onStorage atomic.Int32
	throttled atomic.Int32
	finished  atomic.Bool
	done      <-chan struct{}
	// inBatch is held by the publisher for a whole batch, and by the planner while it ends the job.
	inBatch sync.Mutex

	mu sync.Mutex
	// files are those that are being compared or received. Whoever takes a
	// file out of the table decides what becomes of it.
	files map[uint64]*inFile
	// Each listed entry is retired once, when it needs no more memory.
	listed, retired, listCredit int64
	sawFinal                    bool
	// awaited is the wanted bytes that have not arrived, and unasked those of
	// them that the planner has yet to ask for.
	awaited, unasked int64
	// writing counts the blocks that writers hold. At lastWrite one was begun or ended.
	writing   int
	lastWrite time.Time
	// heldBack are sealed files that wait for a deletion to make room.
	heldBack []*inFile
	reusing
	acks
	tally
}

// inFile is one attempt at receiving an entry that is no directory.
type inFile struct {
	id    uint64
	entry job.Entry
	cost  int64
	// blocked says that a directory has this name until the deletions are done.
	blocked bool
	// heldBack says that it waits for them, outside the list window.
	heldBack bool
	// replaces says that the destination has another version, and retried that this is a further attempt.
	replaces, retried bool
	// taken says that the version which it replaces has appeared during the job.
	taken bool
	// The writer of the first piece sets isRoot, or suspect if it takes the whole file to tell.
	isRoot, suspect bool

	// The receiver's mu guards these.
	comparison *comparison
	missing    ranges.Set
	unwritten  int64
	holeBytes  int64
	// reuse is nil for a file that is sent whole.
	reuse *reuse
	// counted says that the entry is in the progress totals, and arrived with how many bytes.
	counted bool
	arrived int64

	mu      sync.Mutex
	staged  store.Staged
	dropped bool
}

// Receive runs a job's receiving end, and leaves the outcome with the session.
// A selection, if not nil, is what a sender that is not trusted was asked for.
func Receive(ctx context.Context, j Job, dest Destination, selection *filter.Selection) job.Summary {
	rules, err := filter.Compile(j.Spec.Rules)
	if err != nil {
		j.Session.End(err)
		return job.Summary{}
	}
	ring, err := j.Pool.NewRing(ctx, j.marks())
	if err != nil {
		return job.Summary{}
	}
	defer ring.Close()
	r := &receiver{
		Job: j, dest: dest, filter: rules, ring: ring,
		all:        stages{session: j.Session},
		lists:      newMailbox[*wire.Message](),
		toHash:     newMailbox[*inFile](),
		answers:    newMailbox[answer](),
		patches:    newMailbox[patch](),
		toPublish:  newMailbox[*inFile](),
		events:     make(chan job.Event, wire.MaxListEntries),
		concluding: make(chan struct{}),
		reported:   make(chan struct{}),
		allRetired: newSignal(),
		ackDue:     newSignal(),
		done:       ctx.Done(),
		overlap:    newOverlapGuard(j),
		rechecker:  newRechecker(j.Session, ctx.Done()),
		files:      make(map[uint64]*inFile),
		listCredit: wire.InitialListCredit,
	}
	r.progress.Scanning = true
	defer r.overlap.close()
	defer r.links.close()
	defer r.ledger.close()
	plan := &planner{receiver: r, selection: selection}
	defer plan.close()
	j.Session.Watch(r.state)

	r.all.start(1, r.listen)
	r.all.start(1, func() error { return plan.run(ctx) })
	r.all.start(1, func() error { return r.report(ctx) })
	r.all.wait()
	plan.abandon(ctx)
	r.shard.close()
	return r.summary
}

// startData starts the stages that need the destination to be open.
func (r *receiver) startData(ctx context.Context) {
	if r.senderFeatures.Has(wire.FeatureRecheck) {
		_ = r.Session.Send(&wire.Message{Recheck: new(wire.Recheck)}) // only a frame that is too long fails here
	}
	writers := r.dest.Parallelism()
	r.all.start(1, func() error { return r.acknowledge(ctx, writers) })
	r.all.start(1, func() error { return r.sendAnswers(ctx) })
	r.all.start(writers, func() error { return r.hash(ctx) })
	r.all.start(1, func() error {
		r.Session.UseLanes(ctx, session.Stage{Ring: r.ring, Workers: writers}, r.collect)
		return nil
	})
	r.all.start(writers, func() error { return r.ring.Drain(r.newWriter(ctx)) })
	r.all.start(writers, func() error { return r.applyPatches(ctx) })
	r.all.start(1, func() error { return r.checkpoint(ctx) })
	r.all.start(1, func() error { return r.publish(ctx) })
	r.all.start(1, func() error { return r.sets.askAhead(ctx) })
	r.Bridge.start(ctx, r)
}

// abandonLimit is how long a job that was cut may read roots.
const abandonLimit = 2 * time.Second

// abandon runs after all stages. It publishes what a cut job has complete, so
// that a rerun can skip it, and leaves what is worth resuming, whatever ended the job.
// No root appears any more, since the sender can no longer be asked about its members.
func (p *planner) abandon(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abandonLimit)
	defer cancel()
	for batch := p.toPublish.poll(maxBatch); len(batch) > 0; batch = p.toPublish.poll(maxBatch) {
		_ = p.publishSealed(ctx, batch)
	}
	p.sets.close()
	for _, f := range slices.AppendSeq(p.heldBack, maps.Values(p.files)) {
		f.leave()
	}
}

// leave is drop, but keeps what a rerun can take up.
func (f *inFile) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.staged != nil {
		f.staged.Leave()
	}
	f.staged, f.dropped = nil, true
}

// hungWrite is how long all writers must be stuck for storage to be the limit, whatever else is awaited.
const hungWrite = time.Second

// state says what the receiver is waiting for.
func (r *receiver) state() wire.State {
	if r.throttled.Load() > 0 {
		return wire.StateThrottled
	}
	if level := r.ring.Level(); level.Queued > 0 || level.Blocked {
		return wire.StateStorage
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.writing > 0 && time.Since(r.lastWrite) > hungWrite:
		return wire.StateStorage
	case r.checking > 0 && r.onStorage.Load() > 0:
		return wire.StateStorage
	case r.awaited > r.unasked:
		return wire.StateNetwork
	case r.onStorage.Load() > 0:
		return wire.StateStorage
	}
	return wire.StateIdle
}

// busy counts the caller as waiting for storage until it calls idle.
func (r *receiver) busy() { r.onStorage.Add(1) }
func (r *receiver) idle() { r.onStorage.Add(-1) }

// listen reads the control connection until the job ends.
func (r *receiver) listen() error {
	for begun := false; ; {
		m, err := r.Session.Receive()
		switch {
		case err != nil && r.finished.Load():
			return nil
		case err != nil:
			return err
		case m.Begin != nil && !begun:
			begun = true
			r.lists.add(&wire.Message{Begin: m.Begin})
		case m.Begin != nil || (m.List != nil && !begun):
			return job.Violation("its messages are out of order")
		case m.List != nil:
			if err := r.charge(m.List); err != nil {
				return err
			}
			r.lists.add(&wire.Message{List: m.List})
		case m.Found != nil:
			r.overlap.hear(m.Found, r.done)
		case m.Rechecked != nil:
			if err := r.rechecker.hear(m.Rechecked); err != nil {
				return err
			}
		case m.Sums != nil:
			r.peerSums(m.Sums)
		case m.Chunks != nil || m.Holes != nil:
			if err := r.hearPatch(patch{m.Chunks, m.Holes}); err != nil {
				return err
			}
		}
	}
}

// charge holds the sender to its list credit. A last part may overshoot, and
// replacements need none.
func (r *receiver) charge(list *wire.List) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range list.Entries {
		r.listed += wire.Cost(&list.Entries[i].Entry)
	}
	if r.listed > r.listCredit+maxListWindow+wire.MaxFrame || (len(list.Entries) == 0 && (!list.Final || r.sawFinal)) {
		return job.Violation("it listed beyond its credit")
	}
	r.sawFinal = r.sawFinal || list.Final
	return nil
}

// retire frees an entry's share of the list window. The caller holds mu.
func (r *receiver) retire(f *inFile) {
	r.ledger.end(f.entry.Path)
	r.retired += f.cost
	if r.retired == r.listed {
		r.allRetired.raise()
	}
	r.ackDue.raise()
}

// take removes a file from the table, and reports whether it was still there.
func (r *receiver) take(f *inFile) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.takeLocked(f)
}

func (r *receiver) takeLocked(f *inFile) bool {
	if r.files[f.id] != f {
		return false
	}
	delete(r.files, f.id)
	r.awaited -= f.missing.Len()
	return true
}

// stage returns the file's staged version, which it creates at first use. It
// returns nil if the attempt has been dropped.
func (f *inFile) stage(dest Destination) (_ store.Staged, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.staged == nil && !f.dropped {
		f.staged, err = dest.Stage(&f.entry)
	}
	return f.staged, err
}

func (f *inFile) stagedSoFar() store.Staged {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.staged
}

func (f *inFile) drop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.staged != nil {
		f.staged.Discard()
	}
	f.staged, f.dropped = nil, true
}

// collect is the network stage for one lane.
func (r *receiver) collect(lane session.Lane) {
	r.laneEnded(lane.ID, lane.Receive(inbox{r.ring, lane.ID}))
}

// inbox tags each arrival with its lane.
type inbox struct {
	*pipeline.Ring
	lane uint32
}

func (i inbox) Put(slot *pipeline.Slot) {
	slot.Tag = uint64(i.lane)
	i.Ring.Put(slot)
}
