package rdma

import (
	"math/rand/v2"
	"testing"
)

// The sender spends its credits on any pairs, and its messages arrive at any later time.
func TestOneCountOfCreditsOverrunsNoQueue(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		pairs := 1 + random.IntN(6)
		depth := int64(pairs + random.IntN(20))
		q, sent := newOwnQueues(pairs), make([]int64, pairs)
		var spent, granted int64
		for range 1000 {
			pair := random.IntN(1 + random.IntN(pairs))
			switch state := q.state(); random.IntN(3) {
			case 0:
				if state.waiting < depth {
					q.notePost(state.emptiest)
					granted = max(granted, q.state().credit())
				}
			case 1:
				if spent < granted {
					spent++
					sent[pair]++
				}
			case 2:
				if q.arrivals[pair] < sent[pair] {
					q.noteArrival(pair)
				}
			}
			if sent[pair] > q.posts[pair] {
				t.Fatalf("seed %d: %v are sent, and %v posted", seed, sent, q.posts)
			}
			for i, posts := range q.posts {
				if posts-q.arrivals[i] > depth/int64(pairs)+1 {
					t.Fatalf("seed %d: %v are posted and %v have arrived, in queues for %d together", seed, q.posts, q.arrivals, depth)
				}
			}
		}
		if spent < 10 {
			t.Errorf("seed %d: only %d were sent", seed, spent)
		}
	}
}
