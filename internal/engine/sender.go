package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/overlap"
	"haul/internal/recheck"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// sender connects the parts of a job's sending end, starts their goroutines, and hands them the
// receiver's messages. Each part owns its state and its lock. A file passes through them in this order:
//
//   - lister scans the source and lists the file. It is then among the offers, until all of it has been cut.
//   - inspector hashes it or finds its holes, if the receiver's answer calls for that.
//   - cutter cuts the ranges that the receiver wants into blocks. For a source that streams, downloader reads them instead.
//   - The pipeline reads each block through a blockReader, sends it, and keeps it in flights until it is acknowledged.
type sender struct {
	job    *Job
	source storage.Source
	ring   *pipeline.Ring

	offers    *offers
	lister    *lister
	inspector *inspector
	cutter    *cutter
	// downloader is nil unless the source streams.
	downloader *downloader
	// pump is nil unless the source is a stream of unknown size.
	pump     *pump
	reads    *pipeline.ReadStage
	sends    *pipeline.SendStage[session.Lane]
	flights  *pipeline.Flights[piece]
	searches *overlap.Responder
	rechecks *recheck.Responder

	// summary belongs to the goroutine that reads the control connection.
	summary job.Summary
	// inOnEvent says that the goroutine is in the user's OnEvent, which may take long.
	inOnEvent atomic.Bool
}

// Send runs a job's sending end. It returns what the receiver last reported,
// and leaves the outcome with the session.
func Send(ctx context.Context, j Job, source storage.Source) job.Summary {
	ring, err := j.Pool.NewRing(ctx, j.marks())
	if err != nil {
		return job.Summary{}
	}
	defer ring.Close()
	s := newSender(&j, source, ring)
	if j.Local != nil {
		j.Local.offers.Store(s.offers)
	}
	defer s.rechecks.Close()
	defer s.offers.close()
	defer s.cutter.close()
	defer context.AfterFunc(ctx, s.stop)()
	j.Session.Watch(s.state)

	workers := source.Caps().IO
	all := stages{ctx: ctx, session: j.Session}
	all.start(1, s.listen)
	all.start(1, s.searches.Run)
	all.start(1, s.rechecks.Run)
	all.start(1, s.lister.scan)
	all.start(1, s.lister.list)
	all.start(workers, s.lister.relist)
	all.start(workers, s.inspector.files.Run)
	all.start(1, s.inspector.sendSums)
	all.start(workers, s.inspector.parts.Run)
	if s.pump != nil {
		all.start(1, s.pump.run)
	}
	readers := workers
	if s.downloader != nil {
		readers = repeatReaders
		all.start(workers, s.downloader.run)
	}
	all.start(1, func(context.Context) error {
		return s.reads.Run(readers, func() pipeline.Reader { return s.newReader(ctx) })
	})
	all.start(1, func(context.Context) error {
		s.useLanes(ctx, pipeline.BatchSlots(workers, source.Caps().Request))
		return nil
	})
	all.start(1, func(context.Context) error { j.Session.Pace(ctx); return nil })
	all.start(1, s.watchLanes)
	all.wait()
	return s.summary
}

func newSender(j *Job, source storage.Source, ring *pipeline.Ring) *sender {
	s := &sender{
		job: j, source: source, ring: ring,
		offers:   newOffers(source, j.listWindow),
		reads:    &pipeline.ReadStage{Ring: ring, Request: source.Caps().Request, Fail: j.Session.End},
		sends:    &pipeline.SendStage[session.Lane]{Ring: ring, Turns: j.Session, Throttle: pipeline.Throttle{Shared: j.Throttle}},
		searches: overlap.NewResponder(j.Session, source),
		rechecks: recheck.NewResponder(j.Session, source),
	}
	maxBlock := min(max(cmp.Or(j.BlockSize, pipeline.Payload), pipeline.PageSize), pipeline.Payload)
	if j.Spec.BytesPerSecond > 0 {
		maxBlock = s.sends.Throttle.Limit(j.Spec.BytesPerSecond, maxBlock)
	}
	if j.Spec.Compress {
		s.reads.Compressor = pipeline.NewCompressor(ring)
	}
	s.cutter = newCutter(maxBlock, source.Caps().Request)
	s.flights = pipeline.NewFlights(s.cutter.repeat)
	s.sends.Credit = s.flights
	s.lister = &lister{
		job: j, source: source, offers: s.offers, rechecks: s.rechecks,
		scanned: make(chan *storage.Info, wire.MaxListEntries),
	}
	s.inspector = &inspector{session: j.Session, offers: s.offers, cutter: s.cutter, sendsData: j.Spec.Writes(), sums: async.NewQueue[wire.Sum]()}
	s.inspector.files, s.inspector.parts = pipeline.NewTasks(&s.inspector.busy), pipeline.NewTasks(&s.inspector.busy)
	if source.Caps().Streaming.Streams > 0 {
		s.downloader = &downloader{sender: s, parts: async.NewQueue[part]()}
	}
	if stream := source.Optional().Unsized; stream != nil {
		s.pump = &pump{sender: s, stream: stream, asked: async.NewSignal()}
		s.flights.Delivered = s.pump.release
	}
	return s
}

// stop wakes the goroutines that wait in a part, once the job has ended.
func (s *sender) stop() {
	s.offers.stop()
	s.cutter.stop()
	s.flights.Stop()
}

// state says what the sender is waiting for.
func (s *sender) state() wire.State {
	switch {
	case s.inOnEvent.Load():
		return wire.StateIdle
	case s.sends.Throttle.Waiting.Any():
		return wire.StateThrottled
	case s.ring.Level().Queued > 0:
		return wire.StateNetwork
	case s.isReading() || s.lister.isScanning() || s.pump.isWaiting():
		return wire.StateStorage
	case s.flights.Len() > 0:
		return wire.StateNetwork
	}
	return wire.StateIdle
}

func (s *sender) isReading() bool {
	return s.reads.Busy.Any() || s.inspector.busy.Any() || s.lister.reading.Any()
}

// listen reads the control connection until the job ends.
func (s *sender) listen(context.Context) error {
	for {
		m, err := s.job.Session.Receive()
		switch {
		case err != nil:
			err = s.explainLoss(err)
		case m.Answer != nil:
			err = s.receiveAnswer(m.Answer)
		case m.Search != nil:
			err = s.searches.Receive(m.Search)
		case m.Recheck != nil:
			err = s.rechecks.Receive(m.Recheck)
		case m.Ack != nil:
			s.receiveAck(m.Ack)
		case m.Report != nil:
			s.receiveReport(m.Report)
		}
		if err != nil {
			return err
		}
	}
}

// explainLoss marks the loss of the connection as unconfirmed, unless the receiver must still lack something.
// Blocks that are yet to be acknowledged prove nothing, as their acknowledgements may have been lost too.
func (s *sender) explainLoss(err error) error {
	_, fromPeer := errors.AsType[*session.PeerError](err)
	if fromPeer || !errors.Is(err, job.ErrConnection) || s.hasUnsent() {
		return err
	}
	return &session.UnconfirmedError{Cause: err}
}

// hasUnsent reports whether there are entries that have never been listed, or wanted ranges that have never been read.
func (s *sender) hasUnsent() bool {
	return !s.lister.scanEnded.Load() || len(s.lister.scanned) > 0 || s.cutter.hasUncut() || s.pump.hasMore()
}

// receiveAnswer starts the work that the receiver asks for. It passes over
// an id that is not among the offers, since that attempt has been abandoned.
func (s *sender) receiveAnswer(a *wire.Answer) error {
	for _, id := range a.Hash {
		if f := s.offers.find(id); f != nil && !f.hashed {
			f.hashed = true
			s.inspector.hashFile(f, a.SparseSums)
		}
	}
	if s.downloader != nil && len(a.Want)+len(a.Part)+len(a.Check) > 0 { // Such a receiver would not check what it gets.
		return wire.NeedStream.Unmet()
	}
	// The cutter gets all ranges at once, so that small files share their blocks.
	toCut, err := s.receiveStreams(a.Stream)
	if err != nil {
		return err
	}
	toCut = slices.Grow(toCut, len(a.Want)+len(a.Part))
	for i, want := range slices.Concat(a.Want, a.Part) {
		f := s.offers.find(want.File)
		if f == nil {
			continue
		}
		isLast := i < len(a.Want)
		allowed := f.noteWanted(want.Ranges, isLast)
		if !allowed || !s.job.Spec.Writes() {
			return job.Violation("it asked for data that %q does not offer", f.item.Path)
		}
		if f.item.Sparse {
			s.inspector.sendWithoutHoles(part{f, want.Ranges})
		} else {
			toCut = append(toCut, part{f, want.Ranges})
		}
	}
	for _, check := range a.Check {
		if err := s.inspector.receiveCheck(check); err != nil {
			return err
		}
	}
	for _, request := range a.Digest {
		if err := s.inspector.receiveDigestRequest(request); err != nil {
			return err
		}
	}
	for _, id := range a.Skip {
		if f := s.offers.find(id); f != nil {
			f.cancelled.Store(true)
			s.offers.remove(f)
		}
	}
	s.cutter.add(toCut...)
	return nil
}

func (s *sender) receiveAck(ack *wire.Ack) {
	s.flights.Acknowledge(ack.Blocks, ack.Credit)
	s.dropLanes(ack.LostLanes)
	s.offers.grant(ack.ListCredit)
}

func (s *sender) receiveReport(r *wire.Report) {
	s.summary = r.Summary
	s.inOnEvent.Store(true)
	defer s.inOnEvent.Store(false)
	for _, event := range r.Events {
		// The receiver is not trusted, so only the events that are its to report reach the user.
		allowed := event.IsFromReceiver() || event.Type == job.Confirmed && s.job.Spec.Confirm
		if s.job.OnEvent != nil && allowed {
			s.job.OnEvent(event)
		}
	}
	if r.Final && r.Error != nil {
		s.job.Session.End(&session.PeerError{Err: r.Error})
	} else if r.Final {
		s.job.Session.End(nil)
	}
}
