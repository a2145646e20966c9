package sshlaunch

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"haul/internal/access"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/transport/drivers"
	"haul/internal/transport/quic"
	"haul/internal/transport/udp"
	"haul/internal/wire"
	"haul/pipeline"
	"haul/zerocopy"
)

const (
	// orphanLimit is how long the far end runs on after its client has fallen silent.
	orphanLimit  = 30 * time.Second
	notListening = "no port is open"
)

var errStopped = &job.Error{Code: job.ErrConnection, Cause: "haul was stopped at the far end", Remedy: "run the same command again to carry on"}

// farEnd serves the sessions of the one client that started it, with its account's own rights.
type farEnd struct {
	settings
	// local and client are the ends of ssh's connection, if they are known.
	local, client netip.Addr
	pool          *pipeline.Pool
	rdma          zerocopy.Host
	registry      session.Registry
	quic          quic.Shared
	udp           udp.Listener
	tasks         sync.WaitGroup
}

// Serve is the far end. It returns when its input or ctx ends, or the client has long
// been silent. The process must then exit, as it may still be reading in and writing out.
func Serve(ctx context.Context, args []string, in io.Reader, out io.Writer) (err error) {
	f := new(farEnd)
	f.settings, err = parseSettings(args)
	if err != nil {
		return err
	}
	if home, err := os.UserHomeDir(); err == nil && !f.stay { // A start-up file may have changed the directory.
		_ = os.Chdir(home) // If it is missing, sshd has already said so.
	}
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) == 4 {
		f.client, _ = netip.ParseAddr(ends[0])
		f.local, _ = netip.ParseAddr(ends[2])
		f.client, f.local = f.client.Unmap(), f.local.Unmap()
	}
	f.pool, err = pipeline.NewClientPool()
	if err != nil {
		return err
	}
	defer f.pool.Close()
	defer f.rdma.Close()

	serving, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	c := newChannel()
	c.urgent = []frame{{kind: greetingFrame, payload: f.greet(serving)}}
	c.accept = func(s *stream, purpose []byte) { f.tasks.Go(func() { f.serveStream(serving, s, purpose) }) }
	flushed := make(chan struct{})
	go func() { c.write(out); close(flushed) }()
	go c.read(newFrameReader(in, io.Discard))

	for ctx.Err() == nil && c.isAlive(orphanLimit) {
		select {
		case <-ctx.Done():
		case <-c.failed:
		case <-time.After(pingEvery):
		}
	}
	c.refuseStreams()
	stop(errStopped)
	f.tasks.Wait()
	c.finish()
	select {
	case <-flushed:
	case <-time.After(flushLimit):
	}
	return nil
}

// address is where lanes are accepted. The zero value stands for all addresses.
func (f *farEnd) address() netip.Addr {
	if f.everywhere {
		return netip.Addr{}
	}
	return f.local
}

// greet begins to take TCP lanes, if they are wanted, and returns the greeting.
func (f *farEnd) greet(ctx context.Context) []byte {
	g := greeting{Version: min(f.version, version), Address: f.local}
	if f.listen {
		if listener, err := f.ports.ListenTCP(f.address()); err != nil {
			g.NoPort = f.noPort("TCP", err).Error()
		} else {
			g.Port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
			f.tasks.Go(func() { f.registry.ServeLanes(ctx, listener) })
		}
	}
	text, _ := json.Marshal(g) // No field has a type that can fail.
	return text
}

func (f *farEnd) openQUIC() (ports []uint16, release func(), err error) {
	ports, release, err = f.quic.Borrow(f.address(), f.ports, &f.registry)
	if err != nil {
		return nil, nil, f.noUDPPort(err)
	}
	return ports, release, nil
}

// noUDPPort has a client wait for ports that are in use. Its own other transport may have them, as in `haul doctor`.
func (f *farEnd) noUDPPort(err error) error {
	failure := f.noPort("UDP", err)
	if !errors.Is(err, syscall.EADDRINUSE) {
		return failure
	}
	return &job.Error{Code: job.ErrConnection, Cause: failure.Error(), Remedy: "give more --ports, or " + session.AnyTransport, RetryAfter: time.Second}
}

func (f *farEnd) noPort(protocol string, err error) error {
	if f.ports.Count > 0 {
		protocol += " " + f.ports.String()
	}
	return fmt.Errorf("the far end got no port of %s: %s", protocol, session.Reason(err))
}

// serveStream runs a lane or a session on a stream. It closes a stream whose purpose it does not know.
func (f *farEnd) serveStream(ctx context.Context, s *stream, purpose []byte) {
	const idSize = len(wire.SessionID{})
	switch len(purpose) {
	case idSize + 4:
		f.registry.JoinThrough(ctx, wire.SessionID(purpose), binary.BigEndian.Uint32(purpose[idSize:]), s)
		return
	case 0:
		s.local, s.remote = netip.AddrPortFrom(f.local, 0), netip.AddrPortFrom(f.client, 0)
		if err := f.serveSession(ctx, s); err != nil {
			session.Refuse(s, err)
		}
	}
	s.Close()
}

// serveSession runs a session to its end. An error says why it did not accept the session.
func (f *farEnd) serveSession(ctx context.Context, control *stream) error {
	waiting := context.AfterFunc(ctx, func() { control.Close() })
	hello, err := session.ReadHello(control)
	waiting()
	if err != nil {
		return err
	}
	s, forget, err := f.accept(control, hello)
	if err != nil {
		return err
	}
	defer forget()
	site := &remote.Site{Pool: f.pool, RDMA: &f.rdma, RDMAMarking: f.marking, Host: remote.Host{Registry: &f.registry, Accept: f.accept}, Login: access.Login{
		Peers: access.Peers{"0.0.0.0/0", "::/0"}, // The account could dial any host without haul too.
		View:  access.View{{Unconfined: true, Rights: access.AllRights, Privileged: f.privileged}},
		Begin: func(ctx context.Context, a access.Activity) func(job.Summary, error) {
			leave := func() {}
			if a.Receiving {
				leave = lockDestination(ctx, a.Path, s)
			}
			return func(job.Summary, error) { leave() }
		},
	}}
	_ = site.Serve(ctx, s) // The client has been told the outcome.
	return nil
}

func (f *farEnd) accept(control net.Conn, hello *wire.Hello) (_ *session.Session, unregister func(), err error) {
	config := drivers.Config{RDMA: &f.rdma, RDMAMarking: f.marking, QUIC: quic.Server{Range: f.ports, Open: f.openQUIC}}
	config.UDP = udp.Server{Listener: &f.udp, Address: f.address(), Range: f.ports, NoPort: f.noUDPPort}
	if !f.listen {
		config.QUIC.Disabled, config.UDP.Disabled = notListening, notListening
	}
	return f.registry.Accept(control, hello, session.Offer{Drivers: drivers.New(config)})
}
