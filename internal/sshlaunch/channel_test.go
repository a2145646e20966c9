package sshlaunch

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
)

// joined returns a client's channel, and the streams that its far end accepts.
func joined(t *testing.T) (*channel, <-chan *stream) {
	t.Helper()
	near, far, accepted := newChannel(), newChannel(), make(chan *stream, maxStreams)
	far.accept = func(s *stream, _ []byte) { accepted <- s }
	var loops sync.WaitGroup
	t.Cleanup(func() { near.fail(io.EOF); far.fail(io.EOF); loops.Wait() })
	for from, to := range map[*channel]*channel{near: far, far: near} {
		in, out := io.Pipe()
		loops.Go(func() { from.write(out); out.Close() })
		loops.Go(func() { to.read(newFrameReader(in, io.Discard)); in.Close() })
	}
	return near, accepted
}

func TestAFullStreamHoldsUpNoOther(t *testing.T) {
	near, accepted := joined(t)
	data := make([]byte, 8*firstWindow)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var writers sync.WaitGroup
	defer writers.Wait()
	for range 2 {
		s := near.open(nil)
		writers.Go(func() { _, _ = s.Write(data); s.Close() }) // the reader sees what is lost
	}
	first, second := <-accepted, <-accepted
	for _, s := range []*stream{second, first} {
		if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, data) {
			t.Errorf("stream %d gave %d bytes, %v", s.id, len(got), err)
		}
	}
}

// FuzzChannel reads a peer's script, a kind, a stream and an amount for each frame, and
// holds that the peer cannot make the far end keep more than its limits.
func FuzzChannel(f *testing.F) {
	f.Add(append([]byte{byte(openFrame), 1, 0}, bytes.Repeat([]byte{byte(dataFrame), 1, 255}, 40)...))
	f.Add([]byte{byte(openFrame), 1, 0, byte(creditFrame), 1, 255, byte(pingFrame), 0, 255, byte(pongFrame), 0, 255, byte(closeFrame), 1, 0})
	var crowd []byte
	for id := range byte(2 * maxStreams) {
		crowd = append(crowd, byte(openFrame), id+1, 0)
	}
	f.Add(crowd)
	f.Fuzz(func(t *testing.T, script []byte) {
		c := newChannel()
		c.accept = func(s *stream, _ []byte) { s.out.WriteString("an answer") }
		c.finish()
		for ; len(script) >= 3; script = script[3:] {
			next := frame{frameKind(script[0]), uint32(script[1]), binary.BigEndian.AppendUint64(nil, uint64(script[2])<<56)}
			if next.kind == dataFrame {
				next.payload = make([]byte, min(16*int(script[2]), maxPayload))
			}
			if c.receive(next) != nil {
				return
			}
			c.gather(nil)
			if s := c.streams[next.stream]; len(c.streams) > maxStreams || s != nil && s.in.Len() > firstWindow {
				t.Fatalf("it holds too much after %v", next)
			}
		}
	})
}
