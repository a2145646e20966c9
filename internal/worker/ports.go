package worker

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/transport"
	"haul/internal/transport/quic"
	"haul/internal/transport/udp"
	"haul/internal/wire"
)

// quicServer lets a session borrow QUIC's share of the server's UDP ports.
func (w *worker) quicServer(o *Open) quic.Server {
	if o.Network.NoQUIC {
		return quic.Server{Disabled: "QUIC is turned off; start the server with other --quic-ports"}
	}
	all := o.Network.QUICPorts
	return quic.Server{Range: all, Open: func() ([]uint16, func(), error) {
		ports, release, err := w.quic.Borrow(o.Listen, all, &w.registry)
		if err != nil {
			return nil, nil, noPort("QUIC", all, err)
		}
		return ports, release, nil
	}}
}

// udpServer lets a session use the worker's port for the UDP transport. Its lanes count against the worker's descriptors.
func (w *worker) udpServer(o *Open, id wire.SessionID) udp.Server {
	if o.Network.NoQUIC {
		return udp.Server{Disabled: "UDP is turned off; start the server with other --quic-ports"}
	}
	all := o.Network.QUICPorts
	return udp.Server{
		Listener: &w.udp, Address: o.Listen, Range: all,
		NoPort: func(err error) error { return noPort("UDP", all, err) },
		Reserve: func() (func(), bool) {
			taken := w.lanes.take(id, &w.registry)
			return func() { w.lanes.proved(id) }, taken
		},
	}
}

// noPort words the failure of a transport to get any of the server's UDP ports.
func noPort(name string, all transport.Ports, err error) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return &job.Error{
			Code: job.ErrConnection, Cause: fmt.Sprintf("the server's %s ports, %v, are all in use", name, all),
			Remedy: "have it started with more --quic-ports, or " + session.AnyTransport, RetryAfter: time.Second,
		}
	}
	return &job.Error{
		Code: job.ErrConnection, Cause: fmt.Sprintf("the server cannot open its %s ports, %v: %s", name, all, session.Reason(err)),
		Remedy: "have it started with other --quic-ports, or " + session.AnyTransport, Permanent: true,
	}
}
