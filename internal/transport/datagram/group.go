package datagram

import (
	"time"
)

// Group is what the lanes of one end of a session share. It is safe for concurrent use, and needs no closing.
type Group struct {
	// ExpectsLoss says that the path is known to lose packets at random. It is set before the first lane is made.
	ExpectsLoss bool

	rtt    time.Duration
	epoch  time.Time
	pacer  pacer
	budget budget
}

// NewGroup returns a group for a path with about that round trip.
func NewGroup(rtt time.Duration) *Group {
	return &Group{rtt: rtt, epoch: time.Now(), budget: budget{rtt: rtt}}
}

// now is the clock of the group's lanes.
func (g *Group) now() time.Duration { return time.Since(g.epoch) }
