package ftp

import (
	"context"
	"path"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage/staging"
)

// FTP has no locks, and a job on another host has no process that could be looked at. So a job shows
// that it is alive: beside its staged files it makes and removes an empty directory, in turn.
const (
	beatEvery = time.Second
	// silenceLimit is how long a job may show no sign of life before another takes up its files.
	silenceLimit = 5 * time.Second
	listenEvery  = 300 * time.Millisecond
)

// heartbeat beats in the directories where a job has had staged files for a while. It is safe for concurrent use.
type heartbeat struct {
	dest *Dest
	name string
	// stop ends the goroutine that is running.
	stop    context.CancelFunc
	running sync.WaitGroup

	// beating is held while commands are under way, and guards present and stuck in each dirHeartbeat.
	beating sync.Mutex

	mu sync.Mutex
	// held maps a staged file's path to 1 until it is released.
	held   spill.Table
	pulses map[string]*dirHeartbeat
}

// dirHeartbeat is the heartbeat in one directory.
type dirHeartbeat struct {
	file  string
	since time.Time
	// files counts the staged files there. begun says that a beat has been sent, or is about to be.
	files int
	begun bool
	// present says that the last beat made the directory.
	present bool
	// stuck says that the server has refused to remove it.
	stuck bool
}

func newHeartbeat(d *Dest) *heartbeat {
	return &heartbeat{dest: d, stop: func() {}, name: staging.HeartbeatName(staging.Self()), pulses: make(map[string]*dirHeartbeat)}
}

// hold notes that the job has a staged file.
func (h *heartbeat) hold(at string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	// If the table fails, the directory beats until the job ends.
	_ = h.held.Put(at, spill.Value{1})
	dir, _ := job.Split(at)
	if h.pulses[dir] == nil {
		h.pulses[dir] = &dirHeartbeat{file: path.Join(h.dest.locate(dir), h.name), since: time.Now()}
	}
	h.pulses[dir].files++
}

// release undoes hold, if that has been called. After a directory's last file, nothing of the heartbeat is left there.
func (h *heartbeat) release(at string) {
	if p := h.count(at); p != nil {
		h.remove(p)
	}
}

// count takes a staged file off its directory's count. It returns that directory's heartbeat if this was the last file and a beat has been sent.
func (h *heartbeat) count(at string) *dirHeartbeat {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state, _, _ := h.held.Get(at); state[0] == 0 {
		return nil
	}
	_ = h.held.Put(at, spill.Value{}) // After a failure the table holds nothing.
	dir, _ := job.Split(at)
	p := h.pulses[dir]
	p.files--
	if p.files > 0 {
		return nil
	}
	delete(h.pulses, dir)
	if !p.begun {
		return nil
	}
	return p
}

func (h *heartbeat) remove(p *dirHeartbeat) {
	h.beating.Lock()
	defer h.beating.Unlock()
	if p.present || p.stuck {
		_ = h.dest.client.removeOwn("RMD", p.file) // What stays is swept by the next job.
		p.present, p.stuck = false, false
	}
}

// start beats until ctx ends or close is called.
func (h *heartbeat) start(ctx context.Context) {
	ctx, h.stop = context.WithCancel(ctx)
	h.running.Go(func() {
		for async.Sleep(ctx, beatEvery) == nil {
			h.beat()
		}
	})
}

func (h *heartbeat) close() {
	h.stop()
	h.running.Wait()
	for _, p := range h.pulses {
		h.remove(p)
	}
	h.held.Close()
}

func (h *heartbeat) due() (due []*dirHeartbeat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.pulses {
		if time.Since(p.since) >= beatEvery {
			p.begun, due = true, append(due, p)
		}
	}
	return due
}

func (h *heartbeat) beat() {
	h.beating.Lock()
	defer h.beating.Unlock()
	for flight := range slices.Chunk(h.due(), batchSize) {
		commands := make([]string, len(flight))
		for i, p := range flight {
			commands[i] = "MKD " + p.file
			if p.present {
				commands[i] = "RMD " + p.file
			}
		}
		// A beat does not wait for a server that is lost. After a failure, the directory may be there.
		replies, err := h.dest.client.exchangeOnce(h.dest.client.cleanupCtx, commands)
		for i, p := range flight {
			if err == nil && p.present {
				p.stuck = !replies[i].ok()
			}
			p.present = !p.present || err != nil
		}
	}
}
