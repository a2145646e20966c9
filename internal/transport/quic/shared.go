package quic

import (
	"context"
	"net/netip"
	"sync"

	"haul/internal/transport"
)

// maxPorts is how many sockets a process spreads its lanes over.
const maxPorts = 8

// Shared is the ports of a range that a process holds, while it has sessions that
// want them. The kernel sees to it that each has one holder. The zero value is ready.
type Shared struct {
	mu      sync.Mutex
	users   int
	ports   []uint16
	stop    context.CancelFunc
	serving sync.WaitGroup
}

// Borrow returns the ports for a session, which calls release when it has ended. It fails as Listen does.
func (s *Shared) Borrow(address netip.Addr, all transport.Ports, sessions Sessions) (ports []uint16, release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		listener, err := Listen(address, all, min(max(all.Count/4, 1), maxPorts))
		if err != nil {
			return nil, nil, err
		}
		var ctx context.Context
		ctx, s.stop = context.WithCancel(context.Background())
		s.ports = listener.Ports()
		s.serving.Go(func() { listener.Serve(ctx, sessions) })
	}
	s.users++
	return s.ports, s.release, nil
}

func (s *Shared) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		s.stop()
		s.serving.Wait()
	}
}
