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
	// proofLimit is how long a lane has to prove its session's secret, and maxUnproved how many lanes may be doing so at once.
	proofLimit  = 15 * time.Second
	maxUnproved = 1024
	// leastLanes is how many lanes a session may always have, whatever the others use.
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

// take reports whether a session may have a further lane. A quarter of the descriptors are for lanes, in equal shares.
// After true, the caller calls proved once the registry has dealt with the lane.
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

// join attaches a lane to its session, and owns the file. It drops a lane that it has no room for, and the client then
// opens another.
func (w *worker) join(ctx context.Context, lane *Lane, file *os.File) {
	taken := w.lanes.take(lane.Session, &w.registry)
	if !taken {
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
