package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/ranges"
	"haul/internal/recheck"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

type sender struct {
	Job
	source  storage.Source
	ring    *pipeline.Ring
	limiter *rate.Limiter // nil without a cap
	summary job.Summary   // the control goroutine's

	scanned  chan *storage.Info
	retries  *async.Queue[retry]
	toHash   *async.Queue[*outFile]
	sums     *async.Queue[wire.Sum]
	parts    *async.Queue[part]
	searches *overlap.Responder
	rechecks *recheck.Responder
	// compressor is nil unless the job compresses.
	compressor *compressor

	// listing makes ids reach the wire in order.
	listing sync.Mutex

	scanning atomic.Bool
	// telling says that the user is being told something, and may take long to listen.
	telling   atomic.Bool
	onStorage atomic.Int32
	throttled atomic.Int32

	mu      sync.Mutex
	stopped bool
	// files are those that await an answer or are being cut into blocks.
	files      map[uint64]*outFile
	lastID     uint64
	held       int64 // the cost of files
	listed     int64
	listCredit int64
	listRoom   sync.Cond
	// checking is the bytes that wait to be hashed in chunks.
	checking int64
	cutter
	flights
}

// outFile is one attempt at sending a file.
type outFile struct {
	id      uint64
	item    *storage.Info
	attempt int
	// void is set once no more of this attempt is to be sent.
	void atomic.Bool

	// The sender's mu guards these. Answered says that nothing more will be wanted.
	hashed, answered bool
	wanted           int64
	uncut            ranges.Set

	// users keep reader open: the cutter's queue and each unread piece.
	users  atomic.Int32
	mu     sync.Mutex
	reader storage.Reader
}

// Send runs a job's sending end. It returns what the receiver last reported,
// and leaves the outcome with the session.
func Send(ctx context.Context, j Job, source storage.Source) job.Summary {
	ring, err := j.Pool.NewRing(ctx, j.marks())
	if err != nil {
		return job.Summary{}
	}
	defer ring.Close()
	searches, rechecks := overlap.NewResponder(j.Session, source), recheck.NewResponder(j.Session, source)
	defer rechecks.Close()
	s := newSender(j, source, ring)
	s.searches, s.rechecks = searches, rechecks
	defer context.AfterFunc(ctx, s.stop)()
	j.Session.Watch(s.state)
	j.Bridge.attach(s)

	all := stages{session: j.Session}
	all.start(1, s.listen)
	all.start(1, func() error { return searches.Run(ctx) })
	all.start(1, func() error { return rechecks.Run(ctx) })
	all.start(1, func() error { return s.scan(ctx) })
	all.start(1, func() error { return s.list(ctx) })
	all.start(1, func() error { return s.relist(ctx) })
	all.start(source.Caps().IO, func() error { return s.hash(ctx) })
	all.start(1, func() error { return s.sendSums(ctx) })
	all.start(source.Caps().IO, func() error { return s.workOnParts(ctx) })
	all.start(source.Caps().IO, func() error { return ring.Fill(s.newReader(ctx)) })
	all.start(1, func() error {
		stage := session.Stage{Ring: ring, Sending: true, Workers: source.Caps().IO}
		j.Session.UseLanes(ctx, stage, func(lane session.Lane) { s.feed(ctx, lane) })
		return nil
	})
	all.start(1, func() error { j.Session.Pace(ctx); return nil })
	all.start(1, func() error { return s.watchStragglers(ctx) })
	all.wait()
	for _, f := range s.queue {
		f.release()
	}
	return s.summary
}

func newSender(j Job, source storage.Source, ring *pipeline.Ring) *sender {
	s := &sender{
		Job: j, source: source, ring: ring,
		scanned:    make(chan *storage.Info, wire.MaxListEntries),
		retries:    async.NewQueue[retry](),
		toHash:     async.NewQueue[*outFile](),
		sums:       async.NewQueue[wire.Sum](),
		parts:      async.NewQueue[part](),
		files:      make(map[uint64]*outFile),
		listCredit: wire.InitialListCredit,
	}
	s.listRoom.L, s.work.L, s.creditRoom.L = &s.mu, &s.mu, &s.mu
	s.unacked = make(map[uint64]*block)
	s.blockLimit = min(max(cmp.Or(j.BlockSize, pipeline.Payload), pageSize), pipeline.Payload)
	if limit := j.Spec.BytesPerSecond; limit > 0 {
		// Blocks of a twentieth of a second keep a low rate smooth.
		s.blockLimit = int(min(max(limit/20/pageSize*pageSize, pageSize), int64(s.blockLimit)))
		s.limiter = rate.NewLimiter(rate.Limit(limit), max(s.blockLimit, int(limit/50)))
	}
	if j.Spec.Compress {
		s.compressor = &compressor{ring: ring, started: time.Now()}
	}
	s.scanning.Store(true)
	return s
}

func (s *sender) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.listRoom.Broadcast()
	s.work.Broadcast()
	s.creditRoom.Broadcast()
}

// state says what the sender is waiting for.
func (s *sender) state() wire.State {
	switch {
	case s.telling.Load():
		return wire.StateIdle
	case s.throttled.Load() > 0:
		return wire.StateThrottled
	case s.ring.Level().Queued > 0:
		return wire.StateNetwork
	case s.onStorage.Load() > 0 || (s.scanning.Load() && len(s.scanned) < cap(s.scanned)):
		return wire.StateStorage
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unacked) > 0 {
		return wire.StateNetwork
	}
	return wire.StateIdle
}

// listen reads the control connection until the job ends.
func (s *sender) listen() error {
	for {
		m, err := s.Session.Receive()
		switch {
		case err != nil:
			return err
		case m.Answer != nil:
			if err := s.answered(m.Answer); err != nil {
				return err
			}
		case m.Search != nil:
			if err := s.searches.Receive(m.Search); err != nil {
				return err
			}
		case m.Recheck != nil:
			if err := s.rechecks.Receive(m.Recheck); err != nil {
				return err
			}
		case m.Ack != nil:
			s.acknowledged(m.Ack)
		case m.Report != nil:
			s.reported(m.Report)
		}
	}
}

func (s *sender) answered(a *wire.Answer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// An id that is unknown here belongs to an attempt that was given up.
	for _, id := range a.Hash {
		if f := s.files[id]; f != nil && !f.hashed {
			f.hashed = true
			s.toHash.Add(f)
		}
	}
	for i, want := range slices.Concat(a.Want, a.Part) {
		if err := s.want(want, i >= len(a.Want)); err != nil {
			return err
		}
	}
	for _, check := range a.Check {
		if err := s.check(check); err != nil {
			return err
		}
	}
	for _, id := range a.Skip {
		if f := s.files[id]; f != nil {
			f.void.Store(true)
			s.forget(f)
		}
	}
	return nil
}

// forget takes a file out of the table. The caller holds mu.
func (s *sender) forget(f *outFile) {
	if s.files[f.id] == f {
		delete(s.files, f.id)
		s.held -= wire.Cost(&f.item.Entry)
		s.listRoom.Signal()
	}
}

func (s *sender) reported(r *wire.Report) {
	s.summary = r.Summary
	s.telling.Store(true)
	defer s.telling.Store(false)
	for _, event := range r.Events {
		known := (event.Type < job.Tuned || event.Type == job.Confirmed && s.Spec.Confirm) && (event.Type != job.Progressed || event.Progress != nil)
		if s.OnEvent != nil && known {
			s.OnEvent(event)
		}
	}
	if r.Final && r.Error != nil {
		s.Session.End(&session.PeerError{Err: r.Error})
	} else if r.Final {
		s.Session.End(nil)
	}
}
