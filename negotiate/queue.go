package negotiate

import "time"

const (
	// standingQueue is the delay in routers' queues at which a sender slows down. A well-built
	// path never adds so much, and on any other path all of its users suffer from the delay.
	standingQueue = 200 * time.Millisecond
	// A delay that lasts fewer than standingPeriods comes from a busy host or from a burst.
	standingPeriods = 3
	// The sender keeps to queuedShare of the path's rate until the queue is shorter.
	queuedShare = 0.8
)

// queueing returns the shortest queueing delay among the lanes at work. Taking the minimum ignores a single lane with late answers.
func queueing(lanes []Traffic) (least time.Duration) {
	for _, lane := range lanes {
		if lane.Delivered > 0 && (least == 0 || lane.Queueing < least) {
			least = max(lane.Queueing, 1)
		}
	}
	return least
}

// shortenQueue caps the lanes below what the path delivered when its queue began to stand. The cap goes no lower even
// if the queue stays. Other traffic is then filling the queue, and haul would end up leaving the whole path to it.
func (p *Pacer) shortenQueue(lanes int) int64 {
	var mean float64
	for _, rate := range p.recent {
		mean += rate / float64(len(p.recent))
	}
	p.beforeQueue = max(p.beforeQueue, mean)
	p.limit, p.step = queuedShare*p.beforeQueue/float64(max(lanes, 1)), firstStep
	return int64(p.limit)
}
