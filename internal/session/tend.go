package session

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/transport"
	"haul/internal/transport/quic"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	tendEvery = 25 * time.Millisecond
	// redialPause holds a failed lane's place, so that a refusal is not hammered.
	redialPause = 500 * time.Millisecond
	// spareRedialPause replaces it while other lanes are open, as the server is then short of room for more.
	spareRedialPause = 4 * redialPause
	// At a crowded server a job has crowdedLanes until it has moved crowdedBytes. More would cost a short job more in handshakes than they carry.
	crowdedLanes, crowdedBytes = 2, 1 << 20
)

// tender keeps up a client's lanes of one transport, TCP or QUIC, on one path.
type tender struct {
	*dialer
	session    *Session
	name, path string
	// most is this path's share of the lanes that a session may have.
	most int
	dial func(ctx context.Context, id uint32) (transport.Lane, error)

	// Lanes outlive the call that starts them. close stops them.
	ctx     context.Context
	stop    context.CancelFunc
	openers sync.WaitGroup
	opening atomic.Int32
	// failure is the last lane's, if that did not open.
	failure atomic.Pointer[error]
	// crowded says that the server has had no room for this client's login, or for lanes ahead of it.
	crowded atomic.Bool
	// crossed is closed when the first lane is open.
	crossed  chan struct{}
	crossing sync.Once

	// These are tend's. Down says that the user has been told so, and byTCP is what TCP had carried when a lane was last open.
	down  bool
	byTCP int64
}

// newTender begins to open lanes. The caller must call close.
func (d *dialer) newTender(ctx context.Context, s *Session, name, path string, dial func(context.Context, uint32) (transport.Lane, error)) *tender {
	t := &tender{dialer: d, session: s, name: name, path: path, most: negotiate.MaxLanes / len(d.Routes), dial: dial, crossed: make(chan struct{})}
	t.ctx, t.stop = context.WithCancel(ctx)
	t.crowded.Store(d.Crowded)
	if d.Lanes == 0 {
		t.topUp(negotiate.InitialLanes(s.rtt))
	} else {
		t.topUp(d.Lanes)
	}
	return t
}

// tend replaces lanes that die and adds those that the tuner asks for, until ctx ends.
func (t *tender) tend(ctx context.Context) {
	tuner := negotiate.NewTuner(t.session.rtt)
	ticker := t.session.NewTicker(tendEvery)
	for want, announced := t.Lanes, 0; ; {
		open, standingBy := t.session.lanes.count(t.name, t.path)
		t.report(open)
		if !standingBy {
			if t.Lanes == 0 {
				sample := t.session.tunerSample()
				sample.Lanes = open
				want = tuner.Observe(sample)
				t.session.shed(t.name, t.path, want)
			}
			if want != announced {
				announced = want
				t.Tuned(strings.TrimSpace(fmt.Sprintf("using %s of %s %s", english.Plural(min(want, t.most), "lane", ""), t.name, t.path)))
			}
		}
		t.topUp(want)
		if !ticker.Wait(ctx) {
			return
		}
	}
}

// report tells when the job loses all of these lanes and goes on over others, and when they are back.
func (t *tender) report(open int) {
	failure, byTCP := t.failure.Load(), t.session.lanes.carried(negotiate.TCP, mainPath)
	switch {
	case open > 0:
		if t.down && t.path == mainPath {
			t.Notice(t.name + " is back")
		} else if t.down {
			t.Notice(fmt.Sprintf("the path %s is back", t.path))
		}
		t.down, t.byTCP = false, byTCP
	case t.down:
	case t.path != mainPath && failure != nil:
		t.down = true
		t.Notice(fmt.Sprintf("the path %s is down, and the job goes on without it: %s", t.path, reason(*failure)))
	case t.name == negotiate.QUIC && byTCP > t.byTCP: // a new lane may take longer to fail than TCP to finish
		t.down = true
		t.Notice(fellBack(t.name, *cmp.Or(failure, new(errors.New("its lanes were lost")))))
	}
}

func (d *dialer) isWelcomed() bool {
	select {
	case <-d.welcomed:
		return true
	default:
		return false
	}
}

// allowed is the most lanes to have now.
func (t *tender) allowed() int {
	switch {
	case !t.crowded.Load():
		return t.most
	case !t.isWelcomed():
		return 0
	case t.session.tunerSample().Bytes < crowdedBytes:
		return min(t.most, crowdedLanes)
	}
	t.crowded.Store(false)
	return t.most
}

func (t *tender) topUp(want int) {
	// A lane is attached before it stops counting as opening, so this order
	// may count it twice but cannot miss it.
	opening := int(t.opening.Load())
	open, _ := t.session.lanes.count(t.name, t.path)
	for range min(want, t.allowed()) - opening - open {
		t.opening.Add(1)
		t.openers.Go(func() {
			defer t.opening.Add(-1)
			if err := t.openLane(); err != nil {
				t.lastFailure.Store(&err)
				t.failure.Store(&err)
				t.pause()
			}
		})
	}
}

// pause follows a lane that did not open. One that came before the answer to the login is opened again with that.
func (t *tender) pause() {
	welcomed, length := t.welcomed, redialPause
	if t.isWelcomed() {
		welcomed = nil
	} else if t.name == negotiate.TCP {
		t.crowded.Store(true)
	}
	if open, _ := t.session.lanes.count(t.name, t.path); open > 0 {
		length = spareRedialPause
	}
	select {
	case <-t.ctx.Done():
	case <-welcomed:
	case <-time.After(length):
	}
}

func (t *tender) openLane() error {
	ctx, cancel := context.WithTimeout(t.ctx, connectLimit)
	defer cancel()
	id := t.lastID.Add(1)
	lane, err := t.dial(ctx, id)
	if err == nil {
		t.session.Attach(t.name, t.path, id, lane)
		t.failure.Store(nil)
		t.crossing.Do(func() { close(t.crossed) })
	}
	return err
}

func (t *tender) close() {
	t.stop()
	t.openers.Wait()
}

func (d *dialer) newTCPTender(ctx context.Context, s *Session, index int) *tender {
	route, path := d.Routes[index], d.Routes[index].String()
	if index == 0 {
		route.Remote, path = d.peer.String(), mainPath
	}
	return d.newTender(ctx, s, negotiate.TCP, path, func(ctx context.Context, id uint32) (transport.Lane, error) { return d.dialTCP(ctx, route, path, id) })
}

// tendRoutes keeps up TCP's lanes on each route, and on those that the server adds, until ctx ends.
func (d *dialer) tendRoutes(ctx context.Context, s *Session) {
	var all sync.WaitGroup
	defer all.Wait()
	start := func(t *tender) { all.Go(func() { t.tend(ctx); t.close() }) }
	for _, t := range d.tcp {
		start(t)
	}
	select {
	case <-d.welcomed:
	case <-ctx.Done():
		return
	}
	for i := len(d.tcp); i < len(d.Routes); i++ {
		start(d.newTCPTender(ctx, s, i))
	}
}

// addAdvertised takes the server's further addresses for routes, from the address that the first is bound to.
func (d *dialer) addAdvertised(addresses []string) {
	d.Routes = slices.Clone(d.Routes)
	for _, text := range addresses {
		address, err := WithPort(text, "")
		known := address == d.peer.String() || slices.ContainsFunc(d.Routes, func(r Route) bool { return r.Remote == address })
		if err == nil && !known && !d.onlyGiven && len(d.Routes) < MaxRoutes {
			d.Routes = addRoute(d.Routes, Route{d.Routes[0].Local, address})
		}
	}
}

func (d *dialer) dialTCP(ctx context.Context, route Route, path string, id uint32) (transport.Lane, error) {
	socket, err := d.connect(ctx, route, path)
	if err != nil {
		return nil, err
	}
	return tcp.Open(ctx, nameSession(socket, d.hello.Session), d.laneTLS, id, d.Clear)
}

// nameSession sends a lane's first line. A failure to shows at the next write.
func nameSession(socket *net.TCPConn, id wire.SessionID) *tcp.Conn {
	_, _ = fmt.Fprintf(socket, "%s %x\r\n", wire.LaneCommand, id)
	return &tcp.Conn{TCPConn: socket, BeforeRead: func() error { return awaitGreeting(socket) }}
}

// useQUIC keeps up lanes, spread over the server's ports, until ctx ends. The
// first lane's handshake is the probe.
func (d *dialer) useQUIC(ctx context.Context, s *Session, offer wire.Offer) error {
	ports := offer.QUICPorts
	t := d.newTender(ctx, s, negotiate.QUIC, mainPath, func(ctx context.Context, id uint32) (transport.Lane, error) {
		servers := make([]netip.AddrPort, len(ports))
		for i := range ports {
			servers[i] = netip.AddrPortFrom(d.peer.Addr(), ports[(int(id-1)+i)%len(ports)])
		}
		return quic.Dial(ctx, d.Routes[0].Local, servers, hex.EncodeToString(d.hello.Session[:]), d.laneTLS, id, s.rtt)
	})
	defer t.close()
	return t.tendQUIC(ctx, offer)
}

// tendQUIC fails if no lane opens.
func (t *tender) tendQUIC(ctx context.Context, offer wire.Offer) error {
	select {
	case <-t.crossed:
		t.tend(ctx)
	case <-ctx.Done():
	case <-time.After(quic.HandshakeLimit + 3*t.session.rtt):
		if failure := t.failure.Load(); failure != nil && !timedOut(*failure) {
			return fmt.Errorf("no lane could be opened: %s", reason(*failure))
		}
		where := fmt.Sprint("port ", offer.QUICPorts[0])
		if all, err := transport.ParsePorts(offer.QUICRange); err == nil {
			where = fmt.Sprintf("ports %d to %d", all.First, all.First+all.Count-1)
		}
		return fmt.Errorf("nothing answered on UDP %s within %v; open them in the firewalls on the way", where, quic.HandshakeLimit)
	}
	return nil
}
