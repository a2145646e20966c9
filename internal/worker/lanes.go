package worker

import (
	"context"
	"net"
	"os"
	"sync"
	"time"

	"haul/internal/session"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/prefork"
)

const (
	// proofLimit is how long a lane has to prove its session's secret, and maxUnproved how many may be at it.
	proofLimit  = 15 * time.Second
	maxUnproved = 1024
	// leastLanes are never denied to a session for the sake of the others.
	leastLanes = 2
	// descriptorsPerSession is a job's share of a worker's limit: for its lanes, its open directories and its files.
	descriptorsPerSession = 64
	leastSessions         = 2
)

// MostSessions is how many sessions a worker has descriptors for.
func MostSessions() int { return max(prefork.DescriptorLimit()/descriptorsPerSession, leastSessions) }

// laneBudget keeps lanes from taking the descriptors that jobs need for files. The zero value is ready.
type laneBudget struct {
	mu sync.Mutex
	// unproved counts the lanes that have yet to reach their sessions.
	unproved map[wire.SessionID]int
	total    int
}

// take reports whether a session may have a further lane: a quarter of the descriptors are for lanes, in equal shares.
// If so, the caller calls proved once the registry has dealt with the lane.
func (b *laneBudget) take(id wire.SessionID, registry *session.Registry) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	own, all, sessions := registry.Lanes(id)
	own, all = own+b.unproved[id], all+b.total
	budget := prefork.DescriptorLimit() / 4
	if b.total >= maxUnproved || own >= leastLanes && (all >= budget || own >= budget/max(sessions, 1)) {
		return false
	}
	if b.unproved == nil {
		b.unproved = make(map[wire.SessionID]int)
	}
	b.unproved[id]++
	b.total++
	return true
}

func (b *laneBudget) proved(id wire.SessionID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total--
	b.unproved[id]--
	if b.unproved[id] == 0 {
		delete(b.unproved, id)
	}
}

// join drops a lane that it has no room for. The client opens another later. It owns the file.
func (w *worker) join(ctx context.Context, lane *Lane, file *os.File) {
	if !w.lanes.take(lane.Session, &w.registry) {
		file.Close()
		return
	}
	w.tasks.Go(func() {
		defer w.lanes.proved(lane.Session)
		socket, err := prefork.Socket[*net.TCPConn](file)
		if err != nil {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, proofLimit)
		defer cancel()
		w.registry.Join(ctx, lane.Session, &tcp.Conn{TCPConn: socket, Unread: lane.Unread})
	})
}
