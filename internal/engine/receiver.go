package engine

import (
	"context"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/recheck"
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

// receiver connects the parts of a job's receiving end, and starts their goroutines.
// Each part owns its state and its lock.
type receiver struct {
	job  *Job
	dest Destination
	ring *pipeline.Ring
	// writes runs the workers that hand the blocks in the ring to writer.
	writes *pipeline.WriteStage
	all    stages

	// lists brings the sender's Begin, and then the parts of its list, to the planner.
	lists   *async.Queue[*wire.Message]
	answers *async.Queue[answer]
	waits   pipeline.Gauge
	room    shortage
	links   hardLinks
	ledger  listing.Ledger

	window   *listing.Window
	reporter *reporter
	results  *Results
	table    *fileTable
	acks     *acknowledger
	overlap  *overlap.Guard
	recheck  *recheck.Asker
	hasher   *hasher
	writer   *writeStage
	reuser   *reuser
	sealed   *publishStage
	// streams is set when the sender has begun, if one end streams.
	streams atomic.Pointer[streams]
	// planner is nil until the sender has begun.
	planner *planner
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
	j.Session.Watch(r.state)
	r.all.start(1, r.listen)
	r.all.start(1, func() error { return r.plan(ctx, rules) })
	r.all.start(1, func() error { return r.reporter.run(ctx, r.results) })
	r.all.wait()
	r.close(ctx)
	summary, _ := r.results.Snapshot()
	return summary
}

func newReceiver(ctx context.Context, j *Job, dest Destination, ring *pipeline.Ring) *receiver {
	r := &receiver{
		job: j, dest: dest, ring: ring,
		all:      stages{session: j.Session},
		writes:   &pipeline.WriteStage{Ring: ring, Throttle: pipeline.Throttle{Shared: j.Throttle}, Fail: j.Session.End},
		lists:    async.NewQueue[*wire.Message](),
		answers:  async.NewQueue[answer](),
		window:   listing.NewWindow(j.listWindow),
		reporter: newReporter(ctx, j),
		overlap:  overlap.NewGuard(ctx, j.Spec, j.Session, j.Session.RTT() < nearby),
		recheck:  recheck.NewAsker(ctx, j.Session),
	}
	r.results = &Results{spec: j.Spec, emit: r.reporter.emit, window: r.window, ledger: &r.ledger, links: &r.links, room: &r.room}
	r.results.progress.Scanning = true
	r.table = &fileTable{results: r.results, files: make(map[uint64]*File)}
	r.acks = &acknowledger{session: j.Session, window: r.window, notice: r.results.Notice}
	r.hasher = &hasher{dest: dest.FS, table: r.table, waits: &r.waits, queue: async.NewQueue[*comparison](), pending: make(map[uint64]*comparison)}
	r.sealed = &publishStage{session: j.Session, results: r.results, overlap: r.overlap, room: &r.room, waits: &r.waits, queue: async.NewQueue[*File]()}
	r.writer = &writeStage{job: j, dest: dest.FS, table: r.table, results: r.results, acks: r.acks, answers: r.answers, sealed: r.sealed}
	r.reuser = &reuser{job: j, dest: dest.FS, table: r.table, writer: r.writer, answers: r.answers, waits: &r.waits, patches: async.NewQueue[patch](), asked: make(map[wire.Check]bool)}
	return r
}

// listen reads the control connection until the job ends.
func (r *receiver) listen() error {
	begun := false
	for {
		m, err := r.job.Session.Receive()
		switch {
		case err != nil && r.reporter.concluded.Load():
			return nil
		case err != nil:
		case m.Begin != nil && !begun:
			begun = true
			r.lists.Add(&wire.Message{Begin: m.Begin})
		case m.Begin != nil || (m.List != nil && !begun):
			err = job.Violation("its messages are out of order")
		case m.List != nil:
			err = r.window.Charge(m.List)
			if err == nil {
				r.table.interruptReplaced(m.List)
				r.lists.Add(&wire.Message{List: m.List})
			}
		case m.Found != nil:
			r.overlap.Receive(m.Found)
		case m.Rechecked != nil:
			err = r.recheck.Receive(m.Rechecked)
		case m.Sums != nil:
			r.hasher.receive(m.Sums)
		case m.Chunks != nil:
			err = r.reuser.receiveChunks(m.Chunks)
		case m.Digest != nil && r.streams.Load() != nil:
			r.streams.Load().receiveDigest(m.Digest)
		case m.Holes != nil:
			err = r.reuser.receiveHoles(m.Holes)
		}
		if err != nil {
			return err
		}
	}
}

// plan is the planner's goroutine. It opens the destination, takes the list, and ends the job.
func (r *receiver) plan(ctx context.Context, rules *filter.Filter) error {
	if r.lists.Ready.Wait(ctx) != nil {
		return nil
	}
	if err := r.begin(ctx, r.lists.Take(1)[0].Begin, rules); err != nil {
		return err
	}
	end, err := r.planner.run(ctx, r.lists)
	if err != nil {
		return err
	}
	r.room.reportUnnamed(r.results)
	spec := r.job.Spec
	durable := r.dest.FS.Caps().Durable && !end.NotDurable
	proved := r.streams.Load() == nil || r.streams.Load().proved()
	r.results.Amend(func(s *job.Summary) {
		s.Verified = !spec.DryRun && proved
		if spec.Mode == job.Verify {
			s.Verified = !spec.DryRun && s.Differing+s.Failed == 0
		}
		s.Durable = durable
	})
	summary, _ := r.results.Snapshot()
	return r.reporter.conclude(summary, end.Refusal)
}

// begin opens the destination, and makes the parts that depend on it.
func (r *receiver) begin(ctx context.Context, begin *wire.Begin, rules *filter.Filter) error {
	r.waits.Begin()
	defer r.waits.End()
	spec, fs := r.job.Spec, r.dest.FS
	tops, err := checkOrigins(spec, begin.Origins, rules, r.results)
	if err != nil {
		return err
	}
	if fs.Caps().Streaming.Streams > 0 && !begin.Features.Has(wire.FeatureStream) {
		return wire.NeedStream.Unmet()
	}
	if fs.Caps().Streaming.Streams > 0 && begin.Streaming != nil {
		return job.Violation("its source streams, and so does the destination")
	}
	if err := fs.Begin(ctx, begin.Origins, r.results.Notice); err != nil {
		return err
	}
	env := &Receiving{
		Spec: spec, Session: r.job.Session, Origins: begin.Origins, Rules: rules, Dest: fs, Optional: fs.Optional(),
		Ledger: &r.ledger, Results: r.results, table: r.table, sealed: r.sealed, waits: &r.waits,
	}
	env.Listing = &listing.Listing{Tops: tops, Window: r.window, Dest: env.Optional}
	if begin.Features.Has(wire.FeatureRecheck) {
		env.Source = r.recheck
	}
	r.writer.streams = newStreams(env, begin.Streaming, r.writer)
	r.streams.Store(r.writer.streams)
	r.overlap.Begin(env.Optional, begin.Features, tops)
	publisher, err := r.dest.Publisher(ctx, env)
	if err != nil {
		return err
	}
	r.results.publisher, r.results.resumer = publisher, env.Resumer
	r.sealed.publisher, r.writer.publisher = publisher, publisher

	if spec.Sets != nil {
		rules = nil // The sender applies the rules, to members alone.
	}
	act := r.newConsumer(env, publisher)
	compare := &comparer{
		env: env, job: r.job, rules: rules, publisher: publisher, consumer: act,
		links: &r.links, hasher: r.hasher, answers: r.answers, streams: r.streams.Load(),
	}
	r.planner = &planner{
		env: env, rules: rules, selection: r.dest.Selection, publisher: publisher, consumer: act,
		comparer: compare, links: &r.links, room: &r.room, overlap: r.overlap,
	}
	r.startDataStages(ctx, env, compare)
	if !tops["."] && spec.Writes() && env.Resumer != nil {
		env.Resumer.FindLeftovers(ctx, ".")
	}
	return nil
}

// newConsumer chooses what the job does about the differences that it finds.
func (r *receiver) newConsumer(env *Receiving, publisher Publisher) consumer {
	switch spec := r.job.Spec; {
	case spec.Mode == job.Verify:
		return verifier{dryRun{env, &r.links}}
	case spec.Confirm:
		return confirmer{dryRun{env, &r.links}, r.overlap}
	case !spec.Writes():
		return dryRun{env, &r.links}
	}
	return &copier{
		env: env, publisher: publisher, links: &r.links, room: &r.room, overlap: r.overlap,
		writer: r.writer, reuser: r.reuser, streams: r.streams.Load(),
	}
}

// startDataStages starts the goroutines that need the destination to be open.
func (r *receiver) startDataStages(ctx context.Context, env *Receiving, compare *comparer) {
	s, workers := r.job.Session, env.Dest.Caps().IO
	if env.Source != nil {
		env.Source.Announce()
	}
	if env.Space != nil {
		env.Space.WhenFull(func() bool { return r.room.awaitReplacements(ctx) })
	}
	r.all.start(1, func() error { return r.acks.run(ctx, func() int { return r.job.marks().High + workers }) })
	r.all.start(1, func() error { return sendAnswers(ctx, s, r.answers) })
	r.all.start(workers, func() error { return r.hasher.run(ctx, compare.hashed) })
	r.all.start(1, func() error {
		s.UseLanes(ctx, session.Stage{Ring: r.ring, Workers: workers}, func(lane session.Lane) {
			r.acks.laneEnded(lane.ID, lane.Receive(pipeline.Inbox{Ring: r.ring, Lane: lane.ID}))
		})
		return nil
	})
	r.all.start(1, func() error {
		return r.writes.Run(ctx, workers, func() pipeline.Writer { return r.writer.newWorker(ctx) })
	})
	r.all.start(workers, func() error { return r.reuser.run(ctx) })
	r.all.start(1, func() error { return r.maintain(ctx, env.Space) })
	r.all.start(1, func() error { return r.sealed.run(ctx) })
	if streams := r.streams.Load(); streams != nil {
		r.all.start(streams.workers(), func() error { return streams.run(ctx) })
	}
}

// maintain does what the files under way need once a second. The space may be nil.
func (r *receiver) maintain(ctx context.Context, space storage.Space) error {
	for async.Sleep(ctx, time.Second) == nil {
		if space != nil && r.room.isFull() {
			if err := r.writer.abortWithoutRoom(ctx, space); err != nil {
				return err
			}
		}
		r.reuser.askForMore()
		if err := r.writer.checkpoint(ctx); err != nil {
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
	if r.planner != nil {
		r.sealed.close(ctx)
		for _, f := range r.table.matching(func(*File) bool { return true }) {
			f.KeepForResume()
		}
		r.planner.publisher.Close(ctx)
		r.planner.env.Listing.Close()
	}
	r.ledger.Close()
	r.links.close()
	r.overlap.Close()
}

// state says what the receiver is waiting for.
func (r *receiver) state() wire.State {
	level := r.ring.Level()
	awaited, unasked := r.table.outstanding()
	onStorage := r.waits.Any() || r.writes.Busy.Any()
	switch {
	case r.writes.Throttle.Waiting.Any():
		return wire.StateThrottled
	case level.Queued > 0 || level.Blocked || r.writes.IsStuck():
		return wire.StateStorage
	case onStorage && r.reuser.isChecking():
		return wire.StateStorage
	case awaited > unasked:
		return wire.StateNetwork
	case onStorage:
		return wire.StateStorage
	}
	return wire.StateIdle
}
