package verbs

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Err says why a work request failed, or is nil.
func (c *Completion) Err() error {
	if c.status == 0 {
		return nil
	}
	return errors.New(goString(call(wcStatusString.address, uintptr(c.status))))
}

// CQ is a completion queue that waits in Go's poller.
type CQ struct {
	device      *Device
	channel, cq uintptr
	file        *os.File
	raw         syscall.RawConn
	stopping    sync.Once

	// These are fields so that a wait allocates nothing of its own.
	attempt  func(uintptr) bool
	batch    [64]Completion
	polled   int
	failure  error
	blocking bool
	armed    bool
	notified [2]uintptr
}

// NewCQ makes a queue with room for so many completions.
func (d *Device) NewCQ(entries int) (_ *CQ, err error) {
	q := &CQ{device: d}
	q.attempt = q.try
	q.channel, err = createCompChannel.object(d.context)
	if err != nil {
		return nil, err
	}
	q.cq, err = createCQ.object(d.context, uintptr(entries), 0, q.channel, 0)
	if err == nil {
		q.file, q.raw, err = pollable(view[cChannel](q.channel).fd)
		if err == nil {
			return q, nil
		}
		destroyCQ.release(q.cq)
	}
	destroyCompChannel.release(q.channel)
	return nil, err
}

// Wait returns the next completions, which are valid until the next call.
func (q *CQ) Wait() ([]Completion, error) { return q.next(true) }

// Poll is Wait without the waiting.
func (q *CQ) Poll() ([]Completion, error) { return q.next(false) }

func (q *CQ) next(blocking bool) ([]Completion, error) {
	q.blocking = blocking
	if err := q.raw.Read(q.attempt); err != nil {
		return nil, err
	}
	return q.batch[:q.polled], q.failure
}

// try arms the queue and polls it once more before it agrees to wait, since
// what completed before the arming raises no event.
func (q *CQ) try(uintptr) bool {
	found := q.poll()
	if found || !q.blocking {
		return true
	}
	for q.armed {
		result, errno := getCQEvent.withErrno(q.channel, uintptr(unsafe.Pointer(&q.notified[0])), uintptr(unsafe.Pointer(&q.notified[1])))
		if int32(result) == 0 {
			call(ackCQEvents.address, q.cq, 1)
			continue
		}
		q.armed = false
		if errno != unix.EAGAIN {
			q.failure = fmt.Errorf("the device is gone: %w", errno)
			return true
		}
	}
	q.armed, q.failure = true, q.device.reqNotifyCQ.status(q.cq, 0)
	return q.failure != nil || q.poll()
}

func (q *CQ) poll() (done bool) {
	n := int32(call(q.device.pollCQ.address, q.cq, uintptr(len(q.batch)), uintptr(unsafe.Pointer(&q.batch))))
	q.polled = int(max(n, 0))
	if n < 0 {
		q.failure = errors.New("ibv_poll_cq failed")
	}
	return n != 0
}

// SetDeadline makes Wait and Poll fail after a time. It is safe to call while they run.
func (q *CQ) SetDeadline(t time.Time) { _ = q.file.SetReadDeadline(t) }

// Stop makes Wait and Poll fail for good. It is safe to call while they run, and returns
// once they have left the library.
func (q *CQ) Stop() { q.stopping.Do(func() { q.file.Close() }) }

// Close releases the queue, after its queue pairs.
func (q *CQ) Close() {
	q.Stop()
	destroyCQ.release(q.cq)
	destroyCompChannel.release(q.channel)
}
