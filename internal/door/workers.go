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

// workerConn is the door's end of its connection to a worker. The door believes a worker's reports only about that
// worker's own sessions.
type workerConn struct {
	door *door
	user string
	// conn is nil if there was no descriptor for it.
	conn    *prefork.Conn[worker.Order, worker.Report]
	started time.Time

	// The door's mu guards these.
	pid           int
	clients       map[uint64]*clientConn
	jobs          map[uint64]*activity
	registrations zerocopy.Registrations
}

var errWorkerLost = &job.Error{Code: job.ErrFailed, Cause: "its worker ended unexpectedly"}

// startWorker is called by the pool, under its lock. Orders wait in the socket until the worker is up.
func (d *door) startWorker(pool string) *workerConn {
	w := &workerConn{door: d, user: userOfPool(pool), started: time.Now(), clients: make(map[uint64]*clientConn), jobs: make(map[uint64]*activity)}
	near, far, err := prefork.Pair()
	if err != nil {
		d.log.Error("cannot start a worker", "user", w.user, "cause", err)
		d.workerReaders.Go(func() { d.pool.Lost(w) })
		return w
	}
	s := d.site.Load()
	w.conn = prefork.NewConn[worker.Order, worker.Report](near)
	w.send(&worker.Order{Setup: &worker.Setup{
		Memory: s.WorkerMemory(), MostLent: worker.Loan{Shares: s.poolSizes().MostLent(pool)}, RDMADevice: s.RDMADevice, Idle: s.Workers.Idle,
	}})
	d.mu.Lock()
	d.workers[w] = true
	d.mu.Unlock()
	d.workerReaders.Go(func() {
		_ = d.parent.Send(&Request{Worker: w.user}, far) // If no worker starts, readReports sees the socket end.
		far.Close()
		w.readReports()
		w.onExit()
	})
	return w
}

// send ignores a broken socket, which readReports notices.
func (w *workerConn) send(order *worker.Order) {
	if w.conn != nil {
		_ = w.conn.Send(order)
	}
}

// Retire is called by the pool. It does not block, since an idle worker's socket has room.
func (w *workerConn) Retire() { w.send(&worker.Order{Stop: true}) }

// Recall is called by the pool, which must not wait for room in a busy worker's socket.
func (w *workerConn) Recall() { w.door.tasks.Go(func() { w.send(&worker.Order{Recall: true}) }) }

func (w *workerConn) readReports() {
	d := w.door
	for {
		r, files, err := w.conn.Receive()
		if err != nil {
			return
		}
		d.mu.Lock()
		w.pid, w.registrations = r.PID, r.Registrations
		for id, bytes := range r.Moved {
			if a := w.jobs[id]; a != nil {
				d.metrics.advance(a, bytes)
			}
		}
		closed, securing := w.clients[r.Closed], w.clients[r.Secure]
		delete(w.clients, r.Closed)
		d.mu.Unlock()
		switch {
		case securing != nil && len(files) == 3:
			d.tasks.Go(func() { securing.secure(files) })
			continue
		case closed != nil:
			close(closed.closed)
		case r.Began != nil:
			w.begin(r.Began)
		case r.Ended != nil:
			w.end(r.Ended)
		case r.Borrow != nil:
			w.send(&worker.Order{Lent: &worker.Loan{Shares: d.pool.Lend(w, r.Borrow.Shares)}})
		}
		files.Close()
	}
}

// onExit ends the jobs and sessions of a worker that is gone. Its clients find their connections closed, and resume.
func (w *workerConn) onExit() {
	d := w.door
	w.conn.Close()
	crashed := d.pool.Lost(w)
	d.mu.Lock()
	delete(d.workers, w)
	pid, jobs, clients := w.pid, slices.Collect(maps.Keys(w.jobs)), slices.Collect(maps.Values(w.clients))
	d.mu.Unlock()
	if crashed {
		d.metrics.crashes.Inc()
		d.log.Error("a worker ended unexpectedly", "user", w.user, "pid", pid, "sessions", len(clients))
	}
	for _, id := range jobs {
		w.end(&worker.Ended{ID: id, Error: errWorkerLost})
	}
	for _, cc := range clients {
		close(cc.closed)
	}
}

func (d *door) allWorkers() []*workerConn {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.workers))
}

func (d *door) sendToAll(order *worker.Order) {
	for _, w := range d.allWorkers() {
		d.tasks.Go(func() { w.send(order) })
	}
}

// stopWorkers returns when all workers have ended, or have been cut off.
func (d *door) stopWorkers() {
	d.draining.Store(true)
	d.sendToAll(&worker.Order{Stop: true})
	defer time.AfterFunc(stopLimit, func() {
		for _, w := range d.allWorkers() {
			w.conn.Close()
		}
	}).Stop()
	d.workerReaders.Wait()
	// Their last messages are still being relayed to their clients.
	for deadline := time.Now().Add(time.Second); d.status().Sessions > 0 && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}
