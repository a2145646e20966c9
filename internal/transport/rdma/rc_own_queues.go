package rdma

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"haul/internal/transport"
)

// ownQueues counts the buffers of pairs that each have their own receive queue. It is safe for concurrent use.
type ownQueues struct {
	mu sync.Mutex
	// posts and arrivals are totals, by pair.
	posts, arrivals []int64
}

func newOwnQueues(pairs int) *ownQueues {
	return &ownQueues{posts: make([]int64, pairs), arrivals: make([]int64, pairs)}
}

func (q *ownQueues) notePost(pair int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.posts[pair]++
}

func (q *ownQueues) noteArrival(pair int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arrivals[pair]++
}

// totals returns for how many messages each pair has had buffers posted.
func (q *ownQueues) totals() []int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clone(q.posts)
}

// queueState is the state of all pairs' queues at one moment.
type queueState struct {
	// emptiest is the pair with the fewest buffers, and least is how many it has. Among equals it is the one
	// that has had the fewest, so every pair gets its first before any gets a second.
	emptiest int
	least    int64
	// These are sums over all pairs.
	waiting, arrived int64
}

func (q *ownQueues) state() (s queueState) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for pair, arrived := range q.arrivals {
		waiting := q.posts[pair] - arrived
		if pair == 0 || waiting < s.least || waiting == s.least && q.posts[pair] < q.posts[s.emptiest] {
			s.emptiest, s.least = pair, waiting
		}
		s.waiting += waiting
		s.arrived += arrived
	}
	return s
}

// credit is how many messages in all may be sent by a sender that takes the queues for one. It might send
// all the rest on the emptiest pair.
func (s queueState) credit() int64 { return s.arrived + s.least }

// detectStarvation ends a channel whose sender waits for an empty queue, while the other queues hold all of the job's
// memory. A buffer cannot be taken back from a queue. A sender with credits by pair waits only for a pair's first buffer.
func (c *rcChannel) detectStarvation(inbox transport.Inbox) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var before queueState
	for {
		select {
		case <-ticker.C:
		case <-c.ctx.Done():
			return nil
		}
		now := c.own.state()
		senderWaits := now.least == 0 && (c.OnPostedByPair == nil || c.posts.Load() < int64(c.Lanes))
		if senderWaits && now == before && now.waiting >= int64(inbox.Share()) {
			return fmt.Errorf("the job's memory is too small for %d receive queues, as the device has no shared one; give fewer --lanes, or the receiver more memory", c.Lanes)
		}
		before = now
	}
}
