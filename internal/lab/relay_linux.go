package lab

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// tick is how often a busy link is served. Waking for every frame would be
	// more exact, but would take the CPU from the programs being measured.
	tick = 250 * time.Microsecond
	// idlePoll is how long an idle relay takes to notice that it should stop.
	idlePoll = 20 * time.Millisecond
)

// A relay is the one goroutine that moves frames along both lines. It is not
// locked to a thread: the runtime preempts it every 10 ms, and resuming a locked
// goroutine takes a second thread, which on a busy machine stalls the link.
type relay struct {
	lines    [2]*line
	cut      atomic.Bool
	stopping atomic.Bool
	done     chan error // receives run's result
}

func startRelay(cfg Config, a, b int) (*relay, error) {
	out, err := newLine(cfg, 0, a, b)
	if err != nil {
		return nil, err
	}
	back, err := newLine(cfg, 1, b, a)
	if err != nil {
		return nil, errors.Join(err, out.flight.free())
	}
	r := &relay{lines: [2]*line{out, back}, done: make(chan error, 1)}
	go func() { r.done <- r.run() }()
	return r, nil
}

func (r *relay) run() error {
	start := time.Now()
	clock := func() time.Duration { return time.Since(start) }
	pause := unix.NsecToTimespec(int64(tick))
	devices := []unix.PollFd{
		{Fd: int32(r.lines[0].from), Events: unix.POLLIN},
		{Fd: int32(r.lines[1].from), Events: unix.POLLIN},
	}
	for !r.stopping.Load() {
		for _, l := range r.lines {
			if err := l.accept(clock, &r.cut); err != nil {
				return err
			}
			l.deliver(clock(), &r.cut)
		}
		var err error
		if r.lines[0].flight.empty() && r.lines[1].flight.empty() {
			_, err = unix.Poll(devices, int(idlePoll.Milliseconds()))
		} else {
			err = unix.Nanosleep(&pause, nil) // time.Sleep would round up to a millisecond
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("waiting for packets: %w", err)
		}
	}
	return nil
}

// stop ends the relay and reports why, if it had ended already.
func (r *relay) stop() error {
	r.stopping.Store(true)
	return errors.Join(<-r.done, r.lines[0].flight.free(), r.lines[1].flight.free())
}
