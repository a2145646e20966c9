package transport

import (
	"context"
	"io"
	"sync/atomic"

	"haul/pipeline"
)

// pipeDirection carries blocks from one end of a pipe to the other. The receiver
// offers an empty slot, and waits until the sender has filled it.
type pipeDirection struct {
	offered chan *pipeline.Slot
	filled  chan struct{}
}

type pipeLane struct {
	in, out  pipeDirection
	closed   <-chan struct{}
	close    func()
	received atomic.Int64
}

// Pipe returns the two ends of a lane within this process. It copies no data between rings of one pool.
func Pipe() (Lane, Lane) {
	forth := pipeDirection{make(chan *pipeline.Slot), make(chan struct{}, 1)}
	back := pipeDirection{make(chan *pipeline.Slot), make(chan struct{}, 1)}
	open, closeBoth := context.WithCancel(context.Background())
	return &pipeLane{in: back, out: forth, closed: open.Done(), close: closeBoth},
		&pipeLane{in: forth, out: back, closed: open.Done(), close: closeBoth}
}

func (l *pipeLane) Send(s *pipeline.Slot) error {
	defer s.Release()
	select {
	case <-l.closed:
		return io.ErrClosedPipe
	case empty := <-l.out.offered:
		s.MoveTo(empty)
		l.out.filled <- struct{}{}
		return nil
	}
}

func (l *pipeLane) Receive(inbox Inbox) error {
	for {
		s, err := inbox.Take()
		if err != nil {
			return err
		}
		select {
		case <-l.closed:
			s.Release()
			return io.EOF
		case l.in.offered <- s:
			<-l.in.filled
		}
		l.received.Add(int64(s.Len))
		inbox.Put(s)
	}
}

func (l *pipeLane) Received() int64 { return l.received.Load() }

func (l *pipeLane) Close() error {
	l.close()
	return nil
}
