package sshlaunch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"sync"
	"time"

	"haul/internal/job"
)

// maxStreams is far more than the sessions that a command has at once.
const maxStreams = 64

// channel carries streams over ssh's standard input and output. Streams take
// turns a frame at a time, and reading never waits for any of them, so a full
// lane holds up neither credits nor heartbeats. Its owner runs read and write.
type channel struct {
	// accept, at the far end, is given each stream that the client opens. It must not wait.
	accept func(s *stream, purpose []byte)

	mu sync.Mutex
	// work wakes write.
	work    sync.Cond
	streams map[uint32]*stream
	lastID  uint32
	// urgent go ahead of the streams' data.
	urgent []frame
	// pong, unless nil, is the last ping, which has yet to be answered.
	pong []byte
	// finishing makes write return once it has nothing to send.
	finishing bool
	failure   error
	failed    chan struct{}

	started, heard time.Time
	// leastRTT is set before measured is closed.
	leastRTT time.Duration
	pongs    int
	measured chan struct{}
}

func newChannel() *channel {
	c := &channel{streams: make(map[uint32]*stream), started: time.Now(), heard: time.Now(), failed: make(chan struct{}), measured: make(chan struct{})}
	c.work.L = &c.mu
	return c
}

// open costs no round trip. The caller must close the stream.
func (c *channel) open(purpose []byte) *stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.send(frame{openFrame, c.lastID, purpose})
	return c.newStream(c.lastID)
}

// send needs mu.
func (c *channel) send(f frame) {
	c.urgent = append(c.urgent, f)
	c.work.Signal()
}

// fail ends all streams, once they have been read to their end.
func (c *channel) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failure = err
		close(c.failed)
	}
	for _, s := range c.streams {
		s.changed.Broadcast()
	}
	c.work.Signal()
}

// refuseStreams returns when accept will not be called again.
func (c *channel) refuseStreams() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.accept = nil
}

func (c *channel) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finishing = true
	c.work.Signal()
}

// write returns when the channel has failed or is finished. It leaves a broken pipe
// for read to notice, as the peer's last words may still be on their way.
func (c *channel) write(out io.Writer) {
	var batch []byte
	for {
		if batch = c.gather(batch[:0]); len(batch) == 0 {
			return
		}
		for rest := batch; len(rest) > 0; {
			size := headerSize + int(binary.BigEndian.Uint16(rest[headerSize-2:]))
			if _, err := out.Write(rest[:size]); err != nil {
				return
			}
			rest = rest[size:]
		}
	}
}

// gather waits for frames, and gives each stream one turn.
func (c *channel) gather(batch []byte) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; c.failure == nil; c.work.Wait() {
		if c.pong != nil {
			batch, c.pong = frame{kind: pongFrame, payload: c.pong}.appendTo(batch), nil
		}
		for _, f := range c.urgent {
			batch = f.appendTo(batch)
		}
		c.urgent = nil
		for _, s := range c.streams {
			batch = s.takeTurn(batch)
		}
		if len(batch) > 0 || c.finishing {
			break
		}
	}
	return batch
}

// read returns when the channel has failed.
func (c *channel) read(in *frameReader) {
	for {
		f, err := in.next()
		if err == nil {
			err = c.hear(f)
		}
		if err != nil {
			c.fail(err)
			return
		}
	}
}

// hear ignores kinds that it does not know, and streams that have been closed.
func (c *channel) hear(f frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now()
	switch s := c.streams[f.stream]; {
	case c.failure != nil:
		return c.failure
	case f.kind == pingFrame:
		c.pong = append([]byte{}, f.payload...)
		c.work.Signal()
	case f.kind == pongFrame && len(f.payload) == 8:
		c.hearPong(time.Since(c.started) - time.Duration(binary.BigEndian.Uint64(f.payload)))
	case f.kind == openFrame:
		if c.accept == nil || f.stream <= c.lastID || len(c.streams) == maxStreams {
			return job.Violation("it opened a stream that it may not")
		}
		c.lastID = f.stream
		c.accept(c.newStream(f.stream), bytes.Clone(f.payload))
	case s != nil:
		return s.hear(f)
	}
	return nil
}

// ping measures the round trip, and tells the far end that the client lives.
func (c *channel) ping() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.urgent) < maxStreams { // or else ssh takes nothing
		c.sendPing()
	}
}

func (c *channel) sendPing() {
	c.send(frame{kind: pingFrame, payload: binary.BigEndian.AppendUint64(nil, uint64(time.Since(c.started)))})
}

func (c *channel) hearPong(rtt time.Duration) {
	const quickPings = 4 // the first may have waited for the far end to start
	rtt = max(rtt, time.Microsecond)
	c.leastRTT = min(cmp.Or(c.leastRTT, rtt), rtt)
	if c.pongs++; c.pongs == 1 {
		close(c.measured)
	}
	if c.pongs < quickPings {
		c.sendPing()
	}
}

func (c *channel) roundTrip() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.leastRTT
}

// heardWithin reports whether the channel works and the peer has lately said anything.
func (c *channel) heardWithin(limit time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure == nil && time.Since(c.heard) < limit+3*c.leastRTT
}
