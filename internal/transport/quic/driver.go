package quic

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"haul/internal/job"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// Driver is the transport.Driver for QUIC. A client leaves Server empty.
type Driver struct{ Server Server }

// Server is how a server gets its QUIC ports.
type Server struct {
	// Disabled, if set, says why the server offers no QUIC.
	Disabled string
	// Range, unless zero, is the range that the ports are taken from.
	Range transport.Ports
	// Open returns the ports of a running Listener. The session calls release when it has ended.
	// If Open fails with a *job.Error, a client that has no other transport is refused with that error.
	Open func() (ports []uint16, release func(), err error)
}

func (Driver) Names() []string { return []string{negotiate.QUIC} }

func (Driver) Offer(c *transport.Client) (transport.Dialer, error) { return dialer{client: c}, nil }

// Answer opens ports only for a client that would use them, because all of a site's workers share one range.
func (d Driver) Answer(_ transport.Session, hello *wire.Hello, welcome *wire.Welcome) (transport.Acceptor, error) {
	welcome.Offer.NoQUIC = d.Server.Disabled
	if d.Server.Disabled != "" || d.Server.Open == nil || !preferred(hello, welcome) {
		return nil, nil
	}
	ports, release, err := d.Server.Open()
	if err != nil {
		if _, refusal := errors.AsType[*job.Error](err); refusal && !slices.Contains(hello.Transports, negotiate.TCP) {
			return nil, err
		}
		welcome.Offer.NoQUIC = err.Error()
		return nil, nil
	}
	welcome.Transports = append(welcome.Transports, negotiate.QUIC)
	welcome.Offer.QUICPorts = ports
	if d.Server.Range.Count > 1 {
		welcome.Offer.QUICRange = d.Server.Range.String()
	}
	return acceptor{release: sync.OnceFunc(release)}, nil
}

// preferred reports whether the client would take QUIC rather than TCP.
func preferred(hello *wire.Hello, welcome *wire.Welcome) bool {
	ranked := negotiate.Rank([]negotiate.Choice{
		negotiate.PredictTCP(hello.RTT, hello.Offer.TCPWindow, welcome.Offer.TCPWindow),
		negotiate.PredictQUIC(hello.RTT),
	})
	ranked = slices.DeleteFunc(ranked, func(c negotiate.Choice) bool { return !slices.Contains(hello.Transports, c.Transport) })
	return len(ranked) > 0 && ranked[0].Transport == negotiate.QUIC
}

// acceptor only holds the ports. The Listener attaches the lanes of all sessions.
type acceptor struct {
	transport.NoSetUp
	release func()
}

func (a acceptor) Close() { a.release() }

type dialer struct {
	transport.NoSetUp
	client *transport.Client
}

func (d dialer) Predict() []negotiate.Choice {
	choice, welcome := negotiate.PredictQUIC(d.client.RTT()), d.client.Welcome
	if !slices.Contains(welcome.Transports, negotiate.QUIC) {
		choice.Unusable = "at the server, " + cmp.Or(welcome.Offer.NoQUIC, transport.NotOffered)
	}
	return []negotiate.Choice{choice}
}

// Dial spreads the lanes over the server's ports. The first lane's handshake serves as the probe.
func (d dialer) Dial(ctx context.Context, name string) error {
	c := d.client
	ports := c.Welcome.Offer.QUICPorts
	where := fmt.Sprint("port ", ports[0])
	if all, err := transport.ParsePorts(c.Welcome.Offer.QUICRange); err == nil {
		where = fmt.Sprintf("ports %d to %d", all.First, all.First+all.Count-1)
	}
	return c.Maintain(ctx, transport.LaneSource{
		Name: name,
		Dial: func(ctx context.Context, id uint32) (transport.Lane, error) {
			servers := make([]netip.AddrPort, len(ports))
			for i := range ports {
				servers[i] = netip.AddrPortFrom(c.PeerAddr(), ports[(int(id-1)+i)%len(ports)])
			}
			return Dial(ctx, c.Bind, servers, hex.EncodeToString(c.Hello.Session[:]), c.LaneTLS, id, c.RTT())
		},
		FirstLaneLimit: handshakeLimit + 3*c.RTT(),
		Unanswered:     fmt.Errorf("nothing answered on UDP %s within %v; open them in the firewalls on the way", where, handshakeLimit),
		StallRemedy:    "check that the path lets UDP through to the server's QUIC ports",
	})
}
