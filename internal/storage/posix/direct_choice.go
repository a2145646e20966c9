package posix

import (
	"sync"
	"time"
)

// ioMode is the way in which a request reaches storage.
type ioMode int

const (
	// directIO goes round the page cache. It costs about half the processor time, but each request waits for the storage.
	directIO ioMode = iota
	cachedIO
)

const (
	// A rate is measured over a window of this length. In a shorter one, read-ahead and chance would decide.
	windowTime = 250 * time.Millisecond
	// Storage limits the job if it is without a request for less than this share of a window.
	idleShare = 0.1
	// The cache is tried after so many such windows in a row, and has to beat the best of them.
	busyWindows = 4
	// From fastRate on, in bytes a second, the cache seldom wins and its trial costs much processor time. So it waits longer.
	fastRate, fastBusyWindows = 500e6, 16
	// cacheMargin is how much faster the cache must be to be chosen. It allows for the noise of a short window.
	cacheMargin = 1.3
	// A choice holds for firstHold windows. Each later one holds twice as long as the one before, up to longestHold.
	firstHold, longestHold = 32, 4096
)

type choicePhase int

const (
	measuringDirect choicePhase = iota
	tryingCache
	// awaitingWriteback follows a trial of cached writes, which have not cost all their time until they have reached storage.
	awaitingWriteback
	holding
)

// modeChooser picks the mode for one job's large reads, or its large writes, on one file system. It uses direct I/O
// for as long as the storage keeps up. Once the storage limits the job, it tries the cache for one window and keeps the
// faster mode. It measures only requests that the job makes anyway. The zero value is ready, and it is safe for concurrent use.
type modeChooser struct {
	mu sync.Mutex
	// refused says that the file system has no direct I/O.
	refused  bool
	mode     ioMode
	phase    choicePhase
	inFlight [2]int
	window   window
	// trial is the window of cached writes that awaits writeback.
	trial window
	// busy counts the windows in a row in which storage has limited direct I/O, and directRate is that of the fastest.
	busy       int
	directRate float64
	// hold is the length of the latest choice in windows, and held is how many of them have passed.
	hold, held int
}

// window is a span of time in which all requests had one mode. It has not begun while start is zero.
type window struct {
	start time.Time
	bytes int64
	// idle is the time in which no request was in flight, apart from the time since idleSince.
	idle      time.Duration
	idleSince time.Time
}

func (w window) rate() float64 { return float64(w.bytes) / time.Since(w.start).Seconds() }

// begin returns the mode for a request. The caller must call end when the request has ended.
func (c *modeChooser) begin() ioMode {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refused {
		c.mode = cachedIO
	}
	w := &c.window
	if !w.start.IsZero() && c.inFlight[c.mode] == 0 {
		w.idle += time.Since(w.idleSince)
	}
	c.inFlight[c.mode]++
	return c.mode
}

// end counts a request. If it returns true, the request has ended a trial of the cache, and the caller must call
// judgeTrial. For writes, it must first wait until the storage has them.
func (c *modeChooser) end(mode ioMode, bytes int64) (trialEnded bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight[mode]--
	now, w := time.Now(), &c.window
	if c.refused || c.inFlight[1-c.mode] > 0 { // Requests of the former mode would slow this one's window down.
		return false
	}
	if w.start.IsZero() {
		*w = window{start: now, idleSince: now}
		return false
	}
	w.bytes, w.idleSince = w.bytes+bytes, now
	if now.Sub(w.start) < windowTime {
		return false
	}
	ended := *w
	*w = window{start: now, idleSince: now}
	return c.advance(ended)
}

// advance goes to the phase that follows a window, and reports whether that window was a trial.
func (c *modeChooser) advance(ended window) (wasTrial bool) {
	switch c.phase {
	case measuringDirect:
		c.busy, c.directRate = c.busy+1, max(c.directRate, ended.rate())
		if ended.idle.Seconds() >= idleShare*time.Since(ended.start).Seconds() {
			c.busy, c.directRate = 0, 0
		}
		if c.busy >= busyWindows && c.directRate < fastRate || c.busy >= fastBusyWindows {
			c.enter(tryingCache, cachedIO)
		}
	case tryingCache:
		c.trial = ended
		c.enter(awaitingWriteback, directIO)
		return true
	case awaitingWriteback:
	case holding:
		c.held++
		if c.held >= c.hold {
			c.busy, c.directRate = 0, 0
			c.enter(measuringDirect, directIO)
		}
	}
	return false
}

func (c *modeChooser) enter(phase choicePhase, mode ioMode) {
	if mode != c.mode {
		c.window = window{}
	}
	c.phase, c.mode = phase, mode
}

// judgeTrial chooses the mode for the next windows.
func (c *modeChooser) judgeTrial() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hold, c.held = min(max(2*c.hold, firstHold), longestHold), 0
	if c.trial.rate() > cacheMargin*c.directRate {
		c.enter(holding, cachedIO)
	} else {
		c.enter(holding, directIO)
	}
}

func (c *modeChooser) isRefused() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refused
}

// refuse makes all further requests use the cache.
func (c *modeChooser) refuse() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refused = true
}
