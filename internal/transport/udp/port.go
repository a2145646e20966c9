package udp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"haul/internal/transport/datagram"
	"haul/pipeline"
)

const (
	// A control packet is a keepalive, which holds the size of the lane's packets, or an empty goodbye.
	keepaliveSize = 2
	// The client's first keepalive completes the handshake, and may be lost. So the pause between keepalives starts short, and doubles.
	firstKeepalive, keepaliveEvery = 10 * time.Millisecond, 2 * time.Second
	// silenceLimit, plus some round trips, is how long a peer may send nothing authentic.
	silenceLimit = 10 * time.Second
	// goodbyes is how many are sent, since nobody acknowledges them.
	goodbyes = 3
)

var errPeerClosed = errors.New("the other end closed the lane")

// trains has the buffers in which packets are sealed. A lane holds one only while it sends.
var trains = sync.Pool{New: func() any { return new([maxTrain]byte) }}

// port is a datagram.Port that seals what it sends, and passes on only what is authentic and new.
type port struct {
	socket *socket
	// size is that of a full packet, with its seal.
	size     int
	patience time.Duration

	closing   sync.Once
	closed    chan struct{}
	keepalive sync.WaitGroup

	sending sync.Mutex
	out     sealer

	// Only Receive uses the rest. handle is its argument, and take is takePacket, which is bound once to save allocations.
	in           opener
	handle, take func([]byte)
	heard, left  bool
	// extended is when the read deadline was last moved.
	extended time.Time
}

// newPort owns the socket, and sends the first keepalive. The caller must call Close.
func newPort(s *socket, out sealer, in opener, size int, rtt time.Duration) *port {
	p := &port{socket: s, size: size, patience: silenceLimit + 10*rtt, closed: make(chan struct{}), out: out, in: in, heard: true}
	p.take = p.takePacket
	s.offload(size)
	message := binary.BigEndian.AppendUint16(nil, uint16(size))
	p.sendControl(message)
	p.keepalive.Go(func() {
		for pause := firstKeepalive; ; pause = min(2*pause, keepaliveEvery) {
			select {
			case <-time.After(pause):
				p.sendControl(message)
			case <-p.closed:
				return
			}
		}
	})
	return p
}

func (p *port) sendControl(message []byte) {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.socket.sendOnce(p.out.seal(nil, controlBit, message, nil))
}

// Send sends trains: runs of full packets, of which only the last may be shorter.
func (p *port) Send(_ *pipeline.Slot, datagrams []datagram.Datagram) error {
	p.sending.Lock()
	defer p.sending.Unlock()
	select {
	case <-p.closed:
		return net.ErrClosed
	default:
	}
	buffer := trains.Get().(*[maxTrain]byte)
	defer trains.Put(buffer)
	train, longest := buffer[:0], min(maxTrain/p.size, maxSegments)*p.size
	for i, d := range datagrams {
		train = p.out.seal(train, 0, d.Header, d.Payload)
		if len(train)%p.size == 0 && len(train) < longest && i < len(datagrams)-1 {
			continue
		}
		if err := p.socket.sendTrain(train, p.size); err != nil {
			return err
		}
		train = train[:0]
	}
	return nil
}

func (p *port) Receive(handle func([]byte)) error {
	if p.heard && time.Since(p.extended) > keepaliveEvery/2 {
		p.extended = time.Now()
		if err := p.socket.SetReadDeadline(p.extended.Add(p.patience)); err != nil {
			return err
		}
	}
	p.handle, p.heard = handle, false
	err := p.socket.receive(p.take)
	switch {
	case p.left:
		return errPeerClosed
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("no datagram arrived for %v", silenceLimit)
	}
	return err
}

func (p *port) takePacket(packet []byte) {
	plain, control, ok := p.in.open(packet)
	if !ok {
		return
	}
	p.heard = true
	if !control {
		p.handle(plain)
	} else if len(plain) == 0 {
		p.left = true
	}
}

func (p *port) Close() {
	p.closing.Do(func() {
		close(p.closed)
		_ = p.socket.SetWriteDeadline(time.Now()) // This ends a Send that waits for room. It fails only on a closed socket.
		p.keepalive.Wait()
		for range goodbyes {
			p.sendControl(nil)
		}
		p.socket.Close()
	})
}
