package door

import (
	"maps"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/worker"
	"haul/prefork"
	"haul/zerocopy"
)

// link is the door's end of a worker. What that says is believed of its own sessions only.
type link struct {
	door *door
	user string
	// conn is nil if there was no descriptor for it.
	conn    *prefork.Conn[worker.Order, worker.Report]
	started time.Time

	// The door's mu guards these.
	pid           int
	guests        map[uint64]*guest
	jobs          map[uint64]*activity
	registrations zerocopy.Registrations
}

var errWorkerLost = &job.Error{Code: job.ErrFailed, Cause: "its worker ended unexpectedly"}

// startWorker is called by the pool, under its lock. Orders wait in the socket until the worker is up.
func (d *door) startWorker(pool string) *link {
	l := &link{door: d, user: userOfPool(pool), started: time.Now(), guests: make(map[uint64]*guest), jobs: make(map[uint64]*activity)}
	near, far, err := prefork.Pair()
	if err != nil {
		d.log.Error("cannot start a worker", "user", l.user, "cause", err)
		d.links.Go(func() { d.pool.Lost(l) })
		return l
	}
	s := d.site.Load()
	l.conn = prefork.NewConn[worker.Order, worker.Report](near)
	l.tell(&worker.Order{Setup: &worker.Setup{Memory: s.WorkerMemory(), RDMADevice: s.RDMADevice, Idle: s.Workers.Idle}})
	d.mu.Lock()
	d.workers[l] = true
	d.mu.Unlock()
	d.links.Go(func() {
		_ = d.parent.Send(&Request{Worker: l.user}, far) // if none starts, the socket ends
		far.Close()
		l.listen()
		l.mourn()
	})
	return l
}

// tell leaves a broken socket for listen to notice.
func (l *link) tell(order *worker.Order) {
	if l.conn != nil {
		_ = l.conn.Send(order)
	}
}

// Retire is for the pool. An idle worker's socket has room.
func (l *link) Retire() { l.tell(&worker.Order{Stop: true}) }

func (l *link) listen() {
	d := l.door
	for {
		r, files, err := l.conn.Receive()
		if err != nil {
			return
		}
		d.mu.Lock()
		l.pid, l.registrations = r.PID, r.Registrations
		for id, bytes := range r.Moved {
			if a := l.jobs[id]; a != nil {
				d.metrics.advance(a, bytes)
			}
		}
		closed, securing := l.guests[r.Closed], l.guests[r.Secure]
		delete(l.guests, r.Closed)
		d.mu.Unlock()
		switch {
		case securing != nil && len(files) == 3:
			d.tasks.Go(func() { securing.secure(files) })
			continue
		case closed != nil:
			close(closed.closed)
		case r.Began != nil:
			l.begin(r.Began)
		case r.Ended != nil:
			l.end(r.Ended)
		}
		files.Close()
	}
}

// mourn ends what a worker that is gone has left. Its clients find their connections closed, and resume.
func (l *link) mourn() {
	d := l.door
	l.conn.Close()
	crashed := d.pool.Lost(l)
	d.mu.Lock()
	delete(d.workers, l)
	pid, jobs, guests := l.pid, slices.Collect(maps.Keys(l.jobs)), slices.Collect(maps.Values(l.guests))
	d.mu.Unlock()
	if crashed {
		d.metrics.crashes.Inc()
		d.log.Error("a worker ended unexpectedly", "user", l.user, "pid", pid, "sessions", len(guests))
	}
	for _, id := range jobs {
		l.end(&worker.Ended{ID: id, Error: errWorkerLost})
	}
	for _, g := range guests {
		close(g.closed)
	}
}

func (d *door) allWorkers() []*link {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.workers))
}

func (d *door) tellAll(order *worker.Order) {
	for _, l := range d.allWorkers() {
		d.tasks.Go(func() { l.tell(order) })
	}
}

// stopWorkers returns when all have ended, or been cut off.
func (d *door) stopWorkers() {
	d.draining.Store(true)
	d.tellAll(&worker.Order{Stop: true})
	defer time.AfterFunc(stopLimit, func() {
		for _, l := range d.allWorkers() {
			l.conn.Close()
		}
	}).Stop()
	d.links.Wait()
	// What they told their clients is still being relayed.
	for deadline := time.Now().Add(time.Second); len(d.guests()) > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}
