package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	"haul/internal/async"
	"haul/internal/transport"
	"haul/internal/transport/tcp"
	"haul/internal/wire"
	"haul/negotiate"
)

const (
	maintainEvery = 25 * time.Millisecond
	// redialPause is how long a lane that failed to open waits for its next try, so that a server that refuses is not flooded.
	redialPause = 500 * time.Millisecond
	// spareRedialPause applies instead while other lanes are open, since the server then has no room for more.
	spareRedialPause = 4 * redialPause
	// At a crowded server, a job has only crowdedLanes until it has moved crowdedBytes.
	// For a short job, the handshakes of more lanes would cost more than those lanes carry.
	crowdedLanes, crowdedBytes = 2, 1 << 20
)

type dialFunc = func(ctx context.Context, id uint32) (transport.Lane, error)

// laneDialer opens a client's lanes of one transport on one path, and replaces those that fail.
type laneDialer struct {
	client *Client
	groupKey
	// most is this path's share of the lanes that a session may have.
	most int
	// fixed is the number of lanes, or 0 if that is tuned.
	fixed int
	dial  dialFunc

	// ctx is for the goroutines that open lanes, which outlive the call that starts them. close stops them.
	ctx     context.Context
	stop    context.CancelFunc
	openers sync.WaitGroup
	opening atomic.Int32
	// failure says why the latest lane did not open. It is nil if it did.
	failure atomic.Pointer[error]
	// crowded says that the server had no room for this client's login, or for lanes that came before it.
	crowded atomic.Bool
	// opened is raised whenever a lane has opened.
	opened async.Signal

	// Only maintain uses these. reportedDown says that the user has been told that all these lanes are gone.
	// tcpBytes is what TCP had carried when one of them was last open.
	reportedDown bool
	tcpBytes     int64
}

// newLaneDialer begins to open lanes. The caller must call close.
func (c *Client) newLaneDialer(ctx context.Context, key groupKey, fixed int, dial dialFunc) *laneDialer {
	d := &laneDialer{client: c, groupKey: key, most: negotiate.MaxLanes / len(c.options.Routes), fixed: fixed, dial: dial, opened: async.NewSignal()}
	d.ctx, d.stop = context.WithCancel(ctx)
	d.crowded.Store(c.crowded)
	d.topUp(cmp.Or(fixed, negotiate.InitialLanes(c.rtt)))
	return d
}

// maintain replaces lanes that fail, and keeps as many as the tuner asks for, until ctx ends.
func (d *laneDialer) maintain(ctx context.Context) {
	c := d.client
	tuner := negotiate.NewTuner(c.rtt)
	ticker := c.NewTicker(maintainEvery)
	for want, announced := d.fixed, 0; ; {
		open, standingBy := c.lanes.count(d.groupKey)
		d.reportOutage(open)
		if !standingBy && (d.groupKey != mainTCP || !c.tcpHasRival.Load()) {
			if d.fixed == 0 {
				sample := tunerSample(c.Totals())
				sample.Lanes = open
				want = tuner.Observe(sample)
				if retired := c.lanes.resize(d.groupKey, want); len(retired) > 0 {
					_ = c.SendUrgent(&wire.Message{Retire: retired}) // Only a frame that is too long fails here.
				}
			}
			if want != announced {
				announced = want
				c.options.Tuned(strings.TrimSpace(fmt.Sprintf("using %s of %s %s", english.Plural(min(want, d.most), "lane", ""), d.transport, d.path)))
			}
		}
		d.topUp(want)
		ticked := ticker.Wait(ctx)
		if !ticked {
			return
		}
	}
}

// reportOutage tells the user when the job has lost all of these lanes and goes on over others, and when they are back.
func (d *laneDialer) reportOutage(open int) {
	failure, tcpBytes, notice := d.failure.Load(), d.client.lanes.carried(mainTCP), d.client.options.Notice
	switch {
	case open > 0:
		if d.reportedDown && d.path == mainPath {
			notice(d.transport + " is back")
		} else if d.reportedDown {
			notice(fmt.Sprintf("the path %s is back", d.path))
		}
		d.reportedDown, d.tcpBytes = false, tcpBytes
	case d.reportedDown:
	case d.path != mainPath && failure != nil:
		d.reportedDown = true
		notice(fmt.Sprintf("the path %s is down, and the job goes on without it: %s", d.path, Reason(*failure)))
	case d.transport != negotiate.TCP && tcpBytes > d.tcpBytes && !d.client.onTrial(d.transport):
		// This does not wait for a new lane to fail, since TCP may finish the job before that.
		d.reportedDown = true
		notice(fallbackNotice(d.transport, *cmp.Or(failure, new(errors.New("its lanes were lost")))))
	}
}

// allowed returns the most lanes to have now.
func (d *laneDialer) allowed() int {
	switch {
	case !d.crowded.Load():
		return d.most
	case !d.client.Welcomed():
		return 0
	case tunerSample(d.client.Totals()).Bytes < crowdedBytes:
		return min(d.most, crowdedLanes)
	}
	d.crowded.Store(false)
	return d.most
}

func (d *laneDialer) topUp(want int) {
	// A lane is attached before it stops counting as opening, so this order
	// may count it twice but cannot miss it.
	opening := int(d.opening.Load())
	open, _ := d.client.lanes.count(d.groupKey)
	for range min(want, d.allowed()) - opening - open {
		d.opening.Add(1)
		d.openers.Go(func() {
			defer d.opening.Add(-1)
			if err := d.openLane(); err != nil {
				d.client.lastLaneFailure.Store(&err)
				d.failure.Store(&err)
				d.pause()
			}
		})
	}
}

// pause waits after a lane has failed to open. If that was before the answer to the login, the answer ends the wait.
func (d *laneDialer) pause() {
	welcomed, length := d.client.welcomed, redialPause
	if d.client.Welcomed() {
		welcomed = nil
	} else {
		d.crowded.Store(true)
	}
	if open, _ := d.client.lanes.count(d.groupKey); open > 0 {
		length = spareRedialPause
	}
	select {
	case <-d.ctx.Done():
	case <-welcomed:
	case <-time.After(length):
	}
}

func (d *laneDialer) openLane() error {
	ctx, cancel := context.WithTimeout(d.ctx, connectLimit)
	defer cancel()
	id := d.client.newLaneID()
	lane, err := d.dial(ctx, id)
	if err == nil {
		d.client.Attach(d.transport, d.path, id, lane)
		d.failure.Store(nil)
		d.opened.Raise()
	}
	return err
}

func (d *laneDialer) close() {
	d.stop()
	d.openers.Wait()
}

// maintainLanes is transport.Client.Maintain.
func (c *Client) maintainLanes(ctx context.Context, source transport.LaneSource) error {
	if c.options.Transport != "" && source.StallRemedy != "" {
		c.stallRemedy.Store(&source.StallRemedy)
	}
	d := c.newLaneDialer(ctx, groupKey{source.Name, mainPath}, cmp.Or(c.options.Lanes, source.Lanes), source.Dial)
	defer d.close()
	select {
	case <-d.opened:
		d.maintain(ctx)
	case <-ctx.Done():
	case <-time.After(source.FirstLaneLimit):
		if failure := d.failure.Load(); failure != nil && !timedOut(*failure) {
			return fmt.Errorf("no lane could be opened: %s", Reason(*failure))
		}
		return source.Unanswered
	}
	return nil
}

func (c *Client) wantsTCP() bool {
	return c.options.Lanes != NoLanes && cmp.Or(c.options.Transport, negotiate.TCP) == negotiate.TCP
}

// openTCP begins to open TCP lanes on each route, if they are wanted.
func (c *Client) openTCP(ctx context.Context) {
	for i := 0; c.wantsTCP() && i < len(c.options.Routes); i++ {
		c.tcp = append(c.tcp, c.newTCPDialer(ctx, i))
	}
}

// maintainTCP maintains the TCP lanes on each route, including those that the server adds, until ctx ends.
func (c *Client) maintainTCP(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	start := func(d *laneDialer) {
		all.Go(func() {
			defer d.close()
			d.maintain(ctx)
		})
	}
	for _, d := range c.tcp {
		start(d)
	}
	select {
	case <-c.welcomed:
	case <-ctx.Done():
		return
	}
	for i := len(c.tcp); i < len(c.options.Routes); i++ {
		start(c.newTCPDialer(ctx, i))
	}
}

// newTCPDialer begins to open lanes on the route with that index.
func (c *Client) newTCPDialer(ctx context.Context, index int) *laneDialer {
	route := c.options.Routes[index]
	path := route.String()
	if index == 0 {
		route.Remote, path = c.peer.String(), mainPath
	}
	return c.newLaneDialer(ctx, groupKey{negotiate.TCP, path}, c.options.Lanes, func(ctx context.Context, id uint32) (_ transport.Lane, err error) {
		var socket *net.TCPConn
		if c.tunnel != nil && path == mainPath {
			socket = c.tunnel.Socket(ctx)
		}
		if socket == nil {
			socket, _, err = tcp.DialFrom(ctx, route.Local, route.Remote)
		}
		if err != nil {
			return nil, err
		}
		return tcp.Open(ctx, nameSession(socket, c.hello.Session), c.laneTLS, id, c.options.Clear)
	})
}

// nameSession sends a lane's first line. If that fails, so does the next write.
func nameSession(socket *net.TCPConn, id wire.SessionID) *tcp.Conn {
	_, _ = fmt.Fprintf(socket, "%s %x\r\n", wire.LaneCommand, id)
	return &tcp.Conn{TCPConn: socket, BeforeRead: func() error { return awaitGreeting(socket) }}
}
