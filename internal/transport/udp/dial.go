package udp

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"haul/internal/auth"
	"haul/internal/transport/datagram"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	// handshakeLimit is how long a lane may take to open, plus a few round trips.
	handshakeLimit = 5 * time.Second
	// A round of hellos waits for its answers for a little over the round trip. After quickRounds, each waits twice as long as the last.
	roundSlack, quickRounds = 20 * time.Millisecond, 3
	// sizeRounds is how many rounds must have been answered before a client settles for less than its largest size, which may just have been lost.
	sizeRounds = 2
)

// login is what all lanes at one end of a session share.
type login struct {
	id     wire.SessionID
	secret [32]byte
	// greetingKey signs hellos and answers.
	greetingKey [32]byte
	rtt         time.Duration
	group       *datagram.Group
}

func newLogin(hello *wire.Hello, rtt time.Duration) *login {
	group := datagram.NewGroup(rtt)
	group.ExpectsLoss = slices.Contains(hello.Transports, negotiate.TCP) // A client that may use TCP turns to UDP only for that reason.
	return &login{
		id: hello.Session, secret: hello.SessionSecret, greetingKey: auth.SessionKey(hello.SessionSecret, "haul udp greeting"),
		rtt: rtt, group: group,
	}
}

func (l *login) handshakeLimit() time.Duration { return handshakeLimit + 3*l.rtt }

// dial opens a lane's port. It sends from local, if that is valid.
func (l *login) dial(ctx context.Context, local netip.Addr, server netip.AddrPort, lane uint32) (*port, error) {
	ctx, cancel := context.WithTimeout(ctx, l.handshakeLimit())
	defer cancel()
	s, err := connect(netip.AddrPortFrom(local, 0), server)
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { s.Close() })
	answer, err := l.greet(s, packetSizes(s.routeMTU(), server.Addr()), lane)
	kept := keep()
	if !kept {
		err = ctx.Err()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	out := sealer{keys: laneKeys(l.secret, "client", lane, answer.value)}
	in := opener{keys: laneKeys(l.secret, "server", lane, answer.value)}
	return newPort(s, out, in, answer.size, l.rtt), nil
}

// greet sends rounds of hellos, and returns the largest answer. Its size has crossed the path in both directions.
func (l *login) greet(s *socket, sizes []int, lane uint32) (best greeting, err error) {
	wait := l.rtt*5/4 + roundSlack
	for round, answered := 1, 0; best.size < sizes[0] && answered < sizeRounds; round++ {
		for _, size := range sizes {
			if size > best.size {
				s.sendOnce(greeting{kind: kindHello, value: l.id, lane: lane, size: size}.encode(l.greetingKey))
			}
		}
		best, err = l.awaitAnswers(s, lane, best, sizes[0], wait)
		if err != nil {
			return best, err
		}
		if best.size > 0 {
			answered++
		}
		if round >= quickRounds {
			wait *= 2
		}
	}
	return best, nil
}

// awaitAnswers returns the largest of best and the answers that arrive in time. It returns early once it has one of the wanted size.
func (l *login) awaitAnswers(s *socket, lane uint32, best greeting, wanted int, wait time.Duration) (greeting, error) {
	if err := s.SetReadDeadline(time.Now().Add(wait)); err != nil {
		return best, err
	}
	buffer := make([]byte, wanted)
	for best.size < wanted {
		n, err := s.Read(buffer)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return best, nil
		case errors.Is(err, net.ErrClosed):
			return best, err
		case err != nil: // ICMP has reported a hello as lost.
			continue
		}
		answer, ok := parseGreeting(buffer[:n], kindAnswer)
		if ok && answer.lane == lane && answer.size > best.size && isSigned(buffer[:n], l.greetingKey) {
			best = answer
		}
	}
	return best, nil
}
