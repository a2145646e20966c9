package tcp

import (
	"context"

	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// Driver gives TCP its place in the ranking. The session itself opens
// the TCP lanes, because they connect to the login's port during the login.
type Driver struct{}

func (Driver) Names() []string { return []string{negotiate.TCP} }

func (Driver) Offer(c *transport.Client) (transport.Dialer, error) { return dialer{client: c}, nil }

func (Driver) Answer(_ transport.Session, _ *wire.Hello, welcome *wire.Welcome) (transport.Acceptor, error) {
	welcome.Transports = append(welcome.Transports, negotiate.TCP)
	return nil, nil
}

type dialer struct {
	transport.NoSetUp
	client *transport.Client
}

func (d dialer) Predict() []negotiate.Choice {
	c := d.client
	return []negotiate.Choice{negotiate.PredictTCP(c.RTT(), c.Hello.Offer.TCPWindow, c.Welcome.Offer.TCPWindow)}
}

// Dial succeeds at once, since the lanes are already there.
func (dialer) Dial(context.Context, string) error { return nil }
