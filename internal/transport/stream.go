package transport

import (
	"encoding/binary"
	"errors"
	"io"
	"sync/atomic"

	"haul/pipeline"
)

// A block on a stream follows its length and that length's complement, so that
// a damaged length ends the lane instead of swallowing the blocks behind it.
const headerSize = 8

// ErrDamaged ends a lane whose framing arrived wrong.
var ErrDamaged = errors.New("a block's length arrived damaged")

type streamLane struct {
	stream   io.ReadWriteCloser
	received atomic.Int64
}

// OverStream makes a lane of a reliable byte stream. Each block is one Write.
func OverStream(stream io.ReadWriteCloser) Lane { return &streamLane{stream: stream} }

func (l *streamLane) Send(s *pipeline.Slot) error {
	defer s.Release()
	frame := s.Framed(headerSize)
	binary.BigEndian.PutUint32(frame, uint32(s.Len))
	binary.BigEndian.PutUint32(frame[4:], ^uint32(s.Len))
	_, err := l.stream.Write(frame)
	return err
}

func (l *streamLane) Receive(inbox Inbox) error {
	header := make([]byte, headerSize)
	for {
		if _, err := io.ReadFull(l, header); err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(header)
		if size != ^binary.BigEndian.Uint32(header[4:]) || size > pipeline.BodySize {
			return ErrDamaged
		}
		s, err := inbox.Take()
		if err != nil {
			return err
		}
		s.Len = int(size)
		if _, err := io.ReadFull(l, s.Body()[:size]); err != nil {
			s.Release()
			return err
		}
		inbox.Put(s)
	}
}

func (l *streamLane) Read(p []byte) (int, error) {
	n, err := l.stream.Read(p)
	l.received.Add(int64(n))
	return n, err
}

func (l *streamLane) Received() int64 { return l.received.Load() }

func (l *streamLane) Close() error { return l.stream.Close() }
