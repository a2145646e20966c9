package udp

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// end is one end of a session, whose control messages go straight to the other's endpoint.
type end struct {
	transport.Session
	peer     transport.Endpoint
	attached chan transport.Lane
	closed   []uint32
}

func (*end) RTT() time.Duration                                   { return time.Millisecond }
func (*end) PeerAddr() netip.Addr                                 { return loopback }
func (e *end) CloseLane(id uint32)                                { e.closed = append(e.closed, id) }
func (e *end) AttachLane(_ string, _ uint32, lane transport.Lane) { e.attached <- lane }

func (e *end) SendUrgent(m *wire.Message) error {
	if !e.peer.Handle(m) {
		return errors.New("the peer has not taken the message")
	}
	return nil
}

func TestAClientThatHasNotNamedUDPGetsAPortOnlyWhenItDials(t *testing.T) {
	taken, err := listen(netip.AddrPortFrom(loopback, 0))
	check.Must(t, err)
	defer taken.Close()
	listener := new(Listener)
	driver := Driver{Server{
		Listener: listener, Address: loopback, Range: transport.Ports{First: int(localAddress(taken).Port()), Count: 1},
		NoPort: func(error) error { return errors.New("the port is taken") },
	}}
	client, server := new(end), &end{attached: make(chan transport.Lane, 1)}
	c := &transport.Client{
		Session: client, Hello: &wire.Hello{Transports: []string{negotiate.TCP, negotiate.UDP}}, Welcome: new(wire.Welcome), Tuned: func(string) {},
	}
	var id uint32
	c.Maintain = func(ctx context.Context, source transport.LaneSource) error {
		id++
		lane, err := source.Dial(ctx, id)
		if err == nil {
			t.Cleanup(func() { lane.Close() })
			(<-server.attached).Close()
		}
		return err
	}
	dialer, err := driver.Offer(c)
	check.Must(t, err)
	acceptor, err := driver.Answer(server, c.Hello, c.Welcome)
	check.Must(t, err)
	client.peer, server.peer = acceptor, dialer
	if choice := dialer.Predict()[0]; c.Welcome.Offer.UDP != nil || listener.socket != nil || choice.Unusable != "" {
		t.Fatalf("the offer is %+v, and the prediction %+v", c.Welcome.Offer.UDP, choice)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var accepting sync.WaitGroup
	accepting.Go(func() { acceptor.Accept(ctx) })

	if err := dialer.Dial(ctx, negotiate.UDP); err == nil || !strings.Contains(err.Error(), "at the server, the port is taken") {
		t.Errorf("without a free port, Dial gives %v", err)
	}
	taken.Close()
	for range 2 {
		check.Must(t, dialer.Dial(ctx, negotiate.UDP))
	}
	cancel()
	accepting.Wait()
	acceptor.Close()
	if len(client.closed) != 2 || listener.socket != nil {
		t.Errorf("the lanes %v were closed, and the port is open: %t", client.closed, listener.socket != nil)
	}
}

func TestUDPIsNeverPredictedToBeatTCP(t *testing.T) {
	for _, window := range []int64{0, 8 << 10, 4 << 20} {
		c := &transport.Client{Session: new(end), Hello: &wire.Hello{Offer: wire.Offer{TCPWindow: window}}, Welcome: &wire.Welcome{Transports: []string{negotiate.UDP}}}
		choices := append([]negotiate.Choice{negotiate.PredictTCP(c.RTT(), window, 0)}, (&dialer{client: c}).Predict()...)
		if ranked := negotiate.Rank(choices); ranked[0].Transport != negotiate.TCP {
			t.Errorf("with a window of %d the ranking is %+v", window, ranked)
		}
	}
}
