package rdma

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/lab/guest"
	"haul/internal/transport"
	"haul/internal/transport/rdma"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

// idleSession is one end of a session whose job has no blocks.
type idleSession struct {
	transport.Session
	peer     transport.Endpoint
	ring     *pipeline.Ring
	sending  bool
	attached chan struct{}
}

func newIdleSession(t *testing.T, sending bool) *idleSession {
	pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
	check.Must(t, err)
	ring, err := pool.NewRing(t.Context(), pipeline.Marks{Low: 1, High: 2})
	check.Must(t, err)
	t.Cleanup(func() { ring.Close(); pool.Close() })
	return &idleSession{ring: ring, sending: sending, attached: make(chan struct{}, 1)}
}

func (*idleSession) RTT() time.Duration                          { return time.Millisecond }
func (*idleSession) LocalAddr() netip.Addr                       { return guest.Address() }
func (*idleSession) PeerAddr() netip.Addr                        { return guest.Address() }
func (*idleSession) HoldTCP(time.Duration)                       {}
func (*idleSession) CloseLane(uint32)                            {}
func (s *idleSession) AttachLane(string, uint32, transport.Lane) { s.attached <- struct{}{} }

func (s *idleSession) SendUrgent(m *wire.Message) error {
	s.peer.Handle(m)
	return nil
}

func (s *idleSession) AwaitRing(context.Context) (*pipeline.Ring, bool, int, error) {
	return s.ring, s.sending, 1, nil
}

func TestACancelledDialFreesBothEnds(t *testing.T) {
	if !guest.Inside() {
		newSite(t, guest.Link{}).inside("rdma.test -test.run "+t.Name(), t.Name())
		return
	}
	// The first release lists no features.
	for _, features := range []wire.Features{wire.OwnFeatures(), nil} {
		near, far := newIdleSession(t, true), newIdleSession(t, false)
		driver := rdma.Driver{Host: new(zerocopy.Host)}
		t.Cleanup(driver.Host.Close)
		client := &transport.Client{
			Session: near, Hello: &wire.Hello{Features: features}, Welcome: &wire.Welcome{Features: features},
			Lanes: 1, Tuned: func(string) {}, NewLaneID: func() uint32 { return 1 },
		}
		dialer, err := driver.Offer(client)
		check.Must(t, err)
		acceptor, err := driver.Answer(far, client.Hello, client.Welcome)
		check.Must(t, err)
		near.peer, far.peer = acceptor, dialer
		var ends sync.WaitGroup
		ends.Go(func() { acceptor.Accept(t.Context()) })
		check.Must(t, dialer.Probe(t.Context()))
		ctx, cancel := context.WithCancel(t.Context())
		ends.Go(func() {
			<-near.attached
			<-far.attached
			cancel()
		})
		if err := dialer.Dial(ctx, negotiate.RDMA); !errors.Is(err, context.Canceled) {
			t.Fatalf("Dial returned %v", err)
		}
		ends.Wait()
		if err := dialer.Dial(t.Context(), negotiate.RDMAUD); !errors.Is(err, transport.ErrDeclined) {
			t.Errorf("a later Dial returned %v", err)
		}
	}
	awaitNoQueues(t)
}
