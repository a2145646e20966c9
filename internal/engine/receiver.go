package engine

import (
	"context"
	"time"

	"haul/internal/async"
	"haul/internal/compare"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/recheck"
	"haul/internal/report"
	"haul/internal/reuse"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// Destination is where a receiver puts a job's files, and how.
type Destination struct {
	FS        storage.WriteFS
	Publisher NewPublisher
	// Selection, unless nil, is what a sender that is not trusted was asked for.
	Selection *filter.Selection
}

// receiver makes the parts of a job's receiving end, starts their goroutines, and hands them the sender's messages.
type receiver struct {
	env  *Receiving
	dest Destination
	all  stages
	// writes runs the workers that hand the blocks in the ring to the writeStage.
	writes   *pipeline.WriteStage
	acks     *acknowledger
	reporter *report.Reporter
	recheck  *recheck.Asker
	// lists brings the parts of the list to the planner.
	lists *async.Queue[*wire.List]
	// patches fill the ranges for which the sender has sent hashes or holes in place of data.
	patches pipeline.Tasks
}

// Receive runs a job's receiving end, and leaves the outcome with the session.
func Receive(ctx context.Context, j Job, dest Destination) job.Summary {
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

	r := newReceiver(ctx, &j, dest, ring)
	r.env.Rules = rules
	j.Session.Watch(r.state)
	r.all.start(1, r.listen)
	r.all.start(1, r.reporter.Run)
	r.all.wait()
	r.close(ctx)
	summary, _ := r.env.Results.Snapshot()
	return summary
}

// newReceiver makes the parts that do not need the destination to be open.
func newReceiver(ctx context.Context, j *Job, dest Destination, ring *pipeline.Ring) *receiver {
	s, reporter, window := j.Session, report.New(ctx, j.Session, j.OnEvent), listing.NewWindow(j.listWindow)
	acks := &acknowledger{session: s, window: window, notice: reporter.Totals.Notice}
	env := &Receiving{
		Spec: j.Spec, Session: s, Dest: dest.FS, Listing: &listing.Listing{Window: window}, Ledger: new(listing.Ledger), job: j,
		table:   &fileTable{totals: &reporter.Totals},
		overlap: overlap.NewGuard(ctx, j.Spec, s, s.RTT() < nearby),
		answers: async.NewQueue[wire.Answer](),
	}
	env.Results = &Results{Totals: &reporter.Totals, env: env}
	env.hasher = &hasher{env: env, tasks: pipeline.NewTasks(&env.waits)}
	env.writer = &writeStage{env: env, acks: acks}
	env.sealed = &publishStage{env: env, queue: async.NewQueue[*File](), blocked: async.NewQueue[*File]()}
	env.reuser = &reuse.Checker{
		Spec: j.Spec, Dest: dest.FS, Nearby: s.RTT() < nearby, ArrivalRate: s.ArrivalRate,
		Ask: env.answers.Add, Gaps: env.table.gaps, Fill: env.writer.fill,
	}
	return &receiver{
		env: env, dest: dest, acks: acks, reporter: reporter,
		all:     stages{ctx: ctx, session: s},
		writes:  &pipeline.WriteStage{Ring: ring, Throttle: pipeline.Throttle{Shared: j.Throttle}, Fail: s.End},
		recheck: recheck.NewAsker(ctx, s),
		lists:   async.NewQueue[*wire.List](),
		patches: pipeline.NewTasks(&env.waits),
	}
}

// listen reads the control connection until the job ends. It starts the planner when the sender begins.
func (r *receiver) listen(context.Context) error {
	env, begun := r.env, false
	for {
		m, err := env.Session.Receive()
		switch {
		case err != nil && r.reporter.Concluded():
			return nil
		case err != nil:
		case m.Begin != nil && !begun:
			begun = true
			r.all.start(1, func(ctx context.Context) error { return r.plan(ctx, m.Begin) })
		case m.Begin != nil || (m.List != nil && !begun):
			err = job.Violation("its messages are out of order")
		case m.List != nil:
			err = env.Listing.Window.Charge(m.List)
			if err == nil {
				env.table.interruptReplaced(m.List)
				r.lists.Add(m.List)
			}
		case m.Found != nil:
			env.overlap.Receive(m.Found)
		case m.Rechecked != nil:
			err = r.recheck.Receive(m.Rechecked)
		case m.Sums != nil:
			for _, sum := range m.Sums {
				env.hasher.receive(sum)
			}
		case m.Chunks != nil:
			err = env.reuser.Receive(m.Chunks, r.patches)
		case m.Digest != nil:
			env.receiveDigest(m.Digest)
		case m.End != nil:
			err = r.receiveEnd(m.End)
		case m.Holes != nil:
			var needed bool
			needed, err = env.table.checkHoles(m.Holes)
			if needed {
				r.patches.Add(func(ctx context.Context) error { return env.writer.fillHoles(ctx, m.Holes) })
			}
		}
		if err != nil {
			return err
		}
	}
}

// plan is the planner's goroutine. It opens the destination, takes the list, and ends the job.
func (r *receiver) plan(ctx context.Context, begin *wire.Begin) error {
	env, spec := r.env, r.env.Spec
	if spec.Sets == nil { // Otherwise the sender applies the rules, to members alone.
		env.ownRules, env.protected = env.Rules, env.Rules.Protection(spec.DeleteExcluded)
	}
	p := planner{env: env, scope: listing.Scope{Spec: spec, Listing: env.Listing, Rules: env.ownRules, Selection: r.dest.Selection}}
	notices, err := p.scope.Begin(begin.Origins)
	if err != nil {
		return err
	}
	for _, notice := range notices {
		env.Results.Emit(notice)
	}
	if len(env.Listing.Tops) == 0 { // Every operand is left out, so the destination is not even made.
		env.Results.Amend(func(s *job.Summary) { s.Verified, s.Durable = !spec.DryRun, !spec.NoFsync })
		return r.reporter.Conclude(nil)
	}
	if err := r.begin(ctx, begin); err != nil {
		return err
	}
	end, err := p.run(ctx, r.lists)
	if err != nil {
		return err
	}
	// A job whose sets are all refused leaves no directory. Other shards and later passes still need theirs.
	if env.TopRemover != nil && spec.Sets != nil && spec.Shard == nil && !spec.AwaitsSets() {
		env.TopRemover.RemoveUnusedTop(ctx)
	}
	env.room.ReportUnnamed(env.Results.Notice)
	durable := env.Dest.Caps().Durable && !end.NotDurable
	proved := env.streams == nil || env.streams.proved()
	env.Results.Amend(func(s *job.Summary) {
		s.Verified = !spec.DryRun && proved
		if spec.Mode == job.Verify {
			s.Verified = !spec.DryRun && s.Differing+s.Failed == 0
		}
		s.Durable = durable
	})
	if end.Refusal != nil && end.Refusal.Path == "" && spec.Shard != nil { // Without a path, a client would name the top of the server.
		end.Refusal.Path = spec.Dest
	}
	return r.reporter.Conclude(end.Refusal)
}

// begin opens the destination, and makes the parts that depend on it.
func (r *receiver) begin(ctx context.Context, begin *wire.Begin) error {
	env, spec, fs := r.env, r.env.Spec, r.env.Dest
	defer env.OnStorage()()
	tops := env.Listing.Tops
	if fs.Caps().Streaming.NeedsFeature() && !begin.Features.Has(wire.FeatureStream) {
		return wire.NeedStream.Unmet()
	}
	if fs.Caps().Streaming.Streams > 0 && begin.Streaming != nil {
		return job.Violation("its source streams, and so does the destination")
	}
	var err error
	env.overrides, err = newOverrides(ctx, spec, fs.Optional().Owners)
	if err != nil {
		return err
	}
	env.links.Omit, env.links.Overridden = spec.Omit, env.overrides.alter
	if spec.FromStream && begin.Streaming != nil {
		return job.Violation("it offers a stream from storage that streams")
	}
	if len(spec.LinkDest) > 0 && fs.Optional().Snapshots == nil {
		return storage.Unsupported("hard links to an earlier copy")
	}
	if err := fs.Begin(ctx, begin.Origins, env.Results.Notice); err != nil {
		return err
	}
	env.Origins, env.Optional = begin.Origins, fs.Optional()
	env.Listing.Dest = env.Optional
	if begin.Features.Has(wire.FeatureRecheck) {
		env.Source = r.recheck
	}
	env.hasher.sparse = begin.Features.Has(wire.FeatureSparseSum)
	env.consumer = newConsumer(env)
	env.judge = compare.Judge{Spec: spec, Dest: env.Optional, Links: &env.links}
	env.streams = newStreams(env, begin)
	env.overlap.Begin(env.Optional, begin.Features, tops)
	publisher, err := r.dest.Publisher(ctx, env)
	if err != nil {
		return err
	}
	env.publisher = publisher
	env.Results.newTop()
	r.startDataStages(ctx)
	if !tops["."] && spec.Writes() && env.Resumer != nil {
		env.Resumer.FindLeftovers(ctx, ".")
	}
	return nil
}

// startDataStages starts the goroutines that need the destination to be open.
func (r *receiver) startDataStages(ctx context.Context) {
	env, ring, workers := r.env, r.writes.Ring, r.env.Dest.Caps().IO
	if env.Source != nil {
		env.Source.Announce()
	}
	if env.Space != nil {
		env.Space.WhenFull(func() bool { return env.room.AwaitReplacements(ctx) })
	}
	r.writes.Request = r.requestSize()
	inWorkers := pipeline.BatchSlots(workers, r.writes.Request)
	r.all.start(1, func(ctx context.Context) error { return r.acks.run(ctx, env.job.marks().High+inWorkers) })
	r.all.start(1, env.sendAnswers)
	r.all.start(workers, env.hasher.tasks.Run)
	r.all.start(1, func(ctx context.Context) error {
		gatherer := pipeline.NewGatherer(ring, r.writes.Request, wire.PlaceOf)
		defer gatherer.Flush()
		env.Session.UseLanes(ctx, session.Stage{Ring: ring, Workers: inWorkers}, func(lane session.Lane) {
			r.acks.laneEnded(lane.ID, lane.Receive(pipeline.Inbox{To: gatherer, Lane: lane.ID}))
		})
		return nil
	})
	r.all.start(1, func(ctx context.Context) error {
		return r.writes.Run(ctx, workers, func() pipeline.Writer { return env.writer.newWorker(ctx) })
	})
	r.all.start(workers, r.patches.Run)
	r.all.start(1, r.maintain)
	r.all.start(1, env.sealed.run)
	if env.streams != nil {
		r.all.start(env.streams.workers(), env.streams.tasks.Run)
	}
}

// requestSize is how much of a file is gathered for one write. A compressed block does not show where it belongs.
func (r *receiver) requestSize() int {
	if r.env.Spec.Compress {
		return 0
	}
	return r.env.Dest.Caps().Request
}

// maintain does what the files under way need once a second.
func (r *receiver) maintain(ctx context.Context) error {
	for async.Sleep(ctx, time.Second) == nil {
		if err := r.env.writer.abortWithoutRoom(ctx); err != nil {
			return err
		}
		r.env.reuser.AskForMore()
		if err := r.env.writer.checkpoint(ctx); err != nil {
			return err
		}
	}
	return nil
}

// closeLimit is how long the Publisher of a job that was cut may read files.
const closeLimit = 2 * time.Second

// close runs after all stages. It publishes the files that a cut job has complete, so
// that a rerun can skip them, and leaves those that are worth resuming.
func (r *receiver) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeLimit)
	defer cancel()
	if r.env.publisher != nil {
		r.env.sealed.close(ctx)
		for _, f := range r.env.table.matching(func(*File) bool { return true }) {
			f.KeepForResume()
		}
		r.env.publisher.Close(ctx)
	}
	r.env.Listing.Close()
	r.env.Ledger.Close()
	r.env.links.Close()
	r.env.overlap.Close()
}

// state says what the receiver is waiting for.
func (r *receiver) state() wire.State {
	level := r.writes.Ring.Level()
	onStorage := r.env.waits.Any() || r.writes.Busy.Any()
	switch {
	case r.writes.Throttle.Waiting.Any():
		return wire.StateThrottled
	case level.Queued > 0 || level.Blocked || r.writes.IsStuck():
		return wire.StateStorage
	case onStorage && r.env.reuser.IsChecking():
		return wire.StateStorage
	case r.env.Awaited() > r.env.table.unasked.Load():
		return wire.StateNetwork
	case onStorage:
		return wire.StateStorage
	}
	return wire.StateIdle
}
