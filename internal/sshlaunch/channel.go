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
	// urgent are frames that go ahead of the streams' data.
	urgent []frame
	// pong, unless nil, is the last ping, which has yet to be answered.
	pong []byte
	// finishing makes write return once it has nothing to send.
	finishing bool
	failure   error
	failed    chan struct{}

	started, lastReceived time.Time
	// leastRTT is set before measured is closed.
	leastRTT time.Duration
	pongs    int
	measured chan struct{}
}

func newChannel() *channel {
	c := &channel{streams: make(map[uint32]*stream), started: time.Now(), lastReceived: time.Now(), failed: make(chan struct{}), measured: make(chan struct{})}
	c.work.L = &c.mu
	return c
}

// open opens a stream, which costs no round trip. The caller must close it.
func (c *channel) open(purpose []byte) *stream {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastID++
	c.send(frame{openFrame, c.lastID, purpose})
	return c.newStream(c.lastID)
}

// send queues an urgent frame. The caller holds mu.
func (c *channel) send(f frame) {
	c.urgent = append(c.urgent, f)
	c.work.Signal()
}

// fail makes all streams return err, once what they have received has been read.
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

// write sends frames until the channel has failed or is finished. It leaves a broken pipe for read to notice, since the
// peer's last frames may still be on their way.
func (c *channel) write(out io.Writer) {
	var batch []byte
	for {
		batch = c.gather(batch[:0])
		if len(batch) == 0 {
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

// read receives frames until the channel has failed.
func (c *channel) read(in *frameReader) {
	for {
		f, err := in.next()
		if err == nil {
			err = c.receive(f)
		}
		if err != nil {
			c.fail(err)
			return
		}
	}
}

// receive handles one frame. It ignores kinds that it does not know, and streams that have been closed.
func (c *channel) receive(f frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastReceived = time.Now()
	switch s := c.streams[f.stream]; {
	case c.failure != nil:
		return c.failure
	case f.kind == pingFrame:
		c.pong = append([]byte{}, f.payload...)
		c.work.Signal()
	case f.kind == pongFrame && len(f.payload) == 8:
		c.receivePong(time.Since(c.started) - time.Duration(binary.BigEndian.Uint64(f.payload)))
	case f.kind == openFrame:
		if c.accept == nil || f.stream <= c.lastID || len(c.streams) == maxStreams {
			return job.Violation("it opened a stream that it may not")
		}
		c.lastID = f.stream
		c.accept(c.newStream(f.stream), bytes.Clone(f.payload))
	case s != nil:
		return s.receive(f)
	}
	return nil
}

// ping measures the round trip, and tells the far end that the client lives.
func (c *channel) ping() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.urgent) < maxStreams { // A longer queue means that ssh is taking nothing.
		c.sendPing()
	}
}

func (c *channel) sendPing() {
	c.send(frame{kind: pingFrame, payload: binary.BigEndian.AppendUint64(nil, uint64(time.Since(c.started)))})
}

func (c *channel) receivePong(rtt time.Duration) {
	const quickPings = 4 // The first ping may have waited for the far end to start.
	rtt = max(rtt, time.Microsecond)
	c.leastRTT = min(cmp.Or(c.leastRTT, rtt), rtt)
	c.pongs++
	if c.pongs == 1 {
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

// isAlive reports whether the channel works, and the peer has been silent for less than limit and some round trips.
func (c *channel) isAlive(limit time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure == nil && time.Since(c.lastReceived) < limit+3*c.leastRTT
}
