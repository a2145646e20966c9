package udp

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"haul/negotiate"
)

// maxApplicants is how many of a session's lanes may be in their handshake at once.
const maxApplicants = 2 * negotiate.MaxLanes

// admitter is the server's side of the handshakes of one session.
type admitter struct {
	*login
	listener *Listener
	// reserve is Server.Reserve. attach takes over a lane's port.
	reserve func() (done func(), ok bool)
	attach  func(lane uint32, p *port)
	waiting sync.WaitGroup

	mu         sync.Mutex
	applicants map[uint32]*applicant
	// used has the lanes that have been answered, so that a replayed hello opens nothing.
	used   window
	closed bool
}

// applicant is a lane whose hello has been answered, and whose client has yet to show that it got the answer.
type applicant struct {
	socket *socket
	client netip.AddrPort
	salt   [16]byte
}

// answer replies to an authentic hello with as many bytes. All answers for one lane go to the address of its first hello.
func (a *admitter) answer(hello greeting, from, to netip.AddrPort) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.closed && a.used.isNew(uint64(hello.lane)) && len(a.applicants) < maxApplicants {
		a.begin(hello.lane, from, to)
	}
	if lane := a.applicants[hello.lane]; lane != nil && lane.client == from {
		lane.socket.sendOnce(greeting{kind: kindAnswer, value: lane.salt, lane: hello.lane, size: hello.size}.encode(a.greetingKey))
	}
}

// begin gives a lane its socket. If there is no room for one, the client's next hello tries again. The caller holds mu.
func (a *admitter) begin(id uint32, from, to netip.AddrPort) {
	done, ok := a.reserve()
	if !ok {
		return
	}
	s, err := connect(to, from)
	if err != nil {
		done()
		return
	}
	lane := &applicant{socket: s, client: from}
	_, _ = rand.Read(lane.salt[:])
	a.used.add(uint64(id))
	a.applicants[id] = lane
	a.waiting.Go(func() {
		defer done()
		a.admit(id, lane)
	})
}

// admit attaches a lane once its client has proved that it knows the salt, or else closes its socket.
func (a *admitter) admit(id uint32, lane *applicant) {
	in := opener{keys: laneKeys(a.secret, "client", id, lane.salt)}
	size, err := a.awaitProof(lane.socket, &in)
	a.mu.Lock()
	delete(a.applicants, id)
	a.mu.Unlock()
	if err != nil {
		lane.socket.Close()
		return
	}
	out := sealer{keys: laneKeys(a.secret, "server", id, lane.salt)}
	a.attach(id, newPort(lane.socket, out, in, size, a.rtt))
}

// awaitProof waits for the client's first keepalive, and returns the size of packets that it names.
func (a *admitter) awaitProof(s *socket, in *opener) (size int, err error) {
	if err := s.SetReadDeadline(time.Now().Add(a.handshakeLimit())); err != nil {
		return 0, err
	}
	buffer := make([]byte, maxPacket)
	for {
		n, from, err := s.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return 0, err
		}
		if err != nil { // ICMP has reported an answer as lost.
			continue
		}
		// This lane's further hellos arrive here. So do those of other lanes that came between bind and connect.
		a.listener.dispatch(buffer[:n], from, localAddress(s.UDPConn))
		plain, control, ok := in.open(buffer[:n])
		if !ok || !control {
			continue
		}
		if len(plain) == keepaliveSize {
			size = int(binary.BigEndian.Uint16(plain))
		}
		if size < minPacket || size > maxPacket {
			return 0, errPeerClosed
		}
		return size, nil
	}
}

// close ends the handshakes that are under way. Lanes that have been attached belong to the session.
func (a *admitter) close() {
	a.mu.Lock()
	a.closed = true
	for _, lane := range a.applicants {
		lane.socket.Close()
	}
	a.mu.Unlock()
	a.waiting.Wait()
	a.listener.leave(a)
}
