package worker

import "sync"

// loans is the pipeline.Lender of a worker. The door lends the server's memory in whole shares, each as large as
// the worker's own, and this divides them among the worker's jobs.
type loans struct {
	share int64
	// ask tells the door how many shares the worker wants in all. The door answers with how many it has then.
	ask     func(shares int)
	answers chan int
	// stopped is closed when no more answers will come.
	stopped <-chan struct{}

	// mu is held until the door has answered, so that one question is open at a time.
	mu     sync.Mutex
	shares int
	used   int64
}

func (l *loans) Borrow(bytes int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cover(l.used + bytes)
	bytes = min(bytes, int64(l.shares)*l.share-l.used)
	l.used += bytes
	return bytes
}

func (l *loans) Repay(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used -= bytes
	l.cover(l.used)
}

// cover asks for as many shares as hold so many bytes, and gives up any others.
func (l *loans) cover(bytes int64) {
	wanted := int((bytes + l.share - 1) / l.share)
	if wanted == l.shares {
		return
	}
	l.ask(wanted)
	select {
	case l.shares = <-l.answers:
	case <-l.stopped:
	}
}

// answer passes on the door's answer. It never waits.
func (l *loans) answer(shares int) {
	select {
	case l.answers <- shares:
	default:
	}
}
