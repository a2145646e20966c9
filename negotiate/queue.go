package negotiate

import "time"

const (
	// standingQueue is the delay in routers' queues from which a sender holds back. Those
	// of a well-built path never add so much, and the others' users all feel it.
	standingQueue = 200 * time.Millisecond
	// A delay that lasts fewer than standingPeriods is a busy host's, or a burst's.
	standingPeriods = 3
	// drainShare of the path's rate is sent until the queue is shorter.
	drainShare = 0.8
)

// queueing is the shortest delay that any lane at work has met, which one lane's late answers do not raise.
func queueing(lanes []Traffic) (least time.Duration) {
	for _, lane := range lanes {
		if lane.Delivered > 0 && (least == 0 || lane.Queueing < least) {
			least = max(lane.Queueing, 1)
		}
	}
	return least
}

// drain caps the lanes below what the path delivered when its queue began to stand. It goes no
// lower while the queue stays, as that is then another's, to whom haul would yield everything.
func (p *Pacer) drain(lanes int) int64 {
	var mean float64
	for _, rate := range p.recent {
		mean += rate / float64(len(p.recent))
	}
	p.beforeQueue = max(p.beforeQueue, mean)
	p.limit, p.step = drainShare*p.beforeQueue/float64(max(lanes, 1)), firstStep
	return int64(p.limit)
}
