package udp

import (
	"net"
	"sync"

	"haul/internal/transport"
	"haul/internal/transport/datagram"
	"haul/pipeline"
)

// lane is a port that becomes a datagram sender or receiver when it is first used, since it may open before its job has a direction.
type lane struct {
	port  *port
	group *datagram.Group

	mu sync.Mutex
	// inner is nil until the first Send or Receive.
	inner  transport.Lane
	closed bool
}

// directed returns the sender or receiver, which the first call makes.
func (l *lane) directed(sending bool) (transport.Lane, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	config := datagram.Config{MTU: l.port.size - sealSize, Trusted: true}
	switch {
	case l.inner != nil:
	case l.closed:
		return nil, net.ErrClosed
	case sending:
		l.inner = l.group.NewSender(l.port, config)
	default:
		l.inner = l.group.NewReceiver(l.port, config)
	}
	return l.inner, nil
}

func (l *lane) Send(slot *pipeline.Slot) error {
	sender, err := l.directed(true)
	if err != nil {
		slot.Release()
		return err
	}
	return sender.Send(slot)
}

func (l *lane) Receive(inbox transport.Inbox) error {
	receiver, err := l.directed(false)
	if err != nil {
		return err
	}
	return receiver.Receive(inbox)
}

func (l *lane) Received() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inner == nil {
		return 0
	}
	return l.inner.Received()
}

func (l *lane) isClosed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.closed
}

func (l *lane) Close() error {
	l.mu.Lock()
	l.closed = true
	inner := l.inner
	l.mu.Unlock()
	if inner != nil {
		return inner.Close()
	}
	l.port.Close()
	return nil
}
