package session

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

const (
	trialRTT   = 100 * time.Millisecond
	trialBlock = 16 << 10
)

// slowLane is a stream lane that sends at a fixed rate. If it is lossy, it reports loss without a queue.
type slowLane struct {
	transport.Lane
	blocksPerSecond int
	lossy           bool
	sent            atomic.Int64
}

func (l *slowLane) Send(slot *pipeline.Slot) error {
	time.Sleep(time.Second / time.Duration(l.blocksPerSecond))
	l.sent.Add(int64(slot.Len))
	return l.Lane.Send(slot)
}

func (l *slowLane) Traffic() negotiate.Traffic {
	sent := l.sent.Load()
	return negotiate.Traffic{Sent: sent, Delivered: sent, Resent: sent / 100, Packet: 1448, LeastRTT: trialRTT, Yields: l.lossy}
}

// slowDriver gives both ends one slowLane while its Dial runs. Without a rate it is blocked.
type slowDriver struct {
	scripted
	rig             *trialRig
	blocksPerSecond int
	fail            chan error
}

func (d *slowDriver) Offer(*transport.Client) (transport.Dialer, error) { return d, nil }

func (d *slowDriver) Dial(ctx context.Context, name string) error {
	if name == negotiate.TCP {
		return nil
	}
	if d.blocksPerSecond == 0 {
		return errors.New("nothing answered")
	}
	id := d.rig.attach(name, d.blocksPerSecond, false)
	defer d.rig.client.CloseLane(id)
	defer d.rig.server.CloseLane(id)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-d.fail:
		return err
	}
}

// trialRig is both ends of a job that never ends.
type trialRig struct {
	client   *Client
	server   *Session
	receiver *Session
	// fail makes the transport fail that is not TCP.
	fail chan error

	mu             sync.Mutex
	tuned, notices []string
}

// trialCase has each transport's rate in blocks a second.
type trialCase struct {
	other           string
	tcpRate, rate   int
	lossy, released bool
}

func (r *trialRig) attach(name string, blocksPerSecond int, lossy bool) (id uint32) {
	near, far := net.Pipe()
	id = r.client.newLaneID()
	r.client.Attach(name, mainPath, id, &slowLane{Lane: transport.OverStream(near), blocksPerSecond: blocksPerSecond, lossy: lossy})
	r.server.Attach(name, mainPath, id, &slowLane{Lane: transport.OverStream(far), blocksPerSecond: blocksPerSecond, lossy: lossy})
	return id
}

func (r *trialRig) noteIn(list *[]string) func(string) {
	return func(text string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		*list = append(*list, text)
	}
}

func (r *trialRig) said(list *[]string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(*list, "\n")
}

func (c trialCase) start(t *testing.T, push bool) *trialRig {
	r := &trialRig{fail: make(chan error)}
	drivers := transport.Table{
		&slowDriver{scripted: scripted{name: negotiate.TCP, rate: 1, calls: new([]string)}},
		&slowDriver{scripted{name: c.other, rate: 1, calls: new([]string)}, r, c.rate, r.fail},
	}
	if c.other == negotiate.RDMA {
		slices.Reverse(drivers)
	}
	near, far := net.Pipe()
	var err error
	r.client, err = newClient(DialOptions{Routes: []Route{{}}, Drivers: drivers, Tuned: r.noteIn(&r.tuned), Notice: r.noteIn(&r.notices)}, near, trialRTT)
	check.Must(t, err)
	check.Must(t, r.client.makeOffer())
	welcome := &wire.Welcome{Version: 1, Features: wire.OwnFeatures()}
	if c.released {
		welcome.Features = nil
	}
	_, err = r.client.handle(&wire.Message{Welcome: welcome})
	check.Must(t, err)
	r.server = New(far, trialRTT)
	r.attach(negotiate.TCP, c.tcpRate, c.lossy)
	sender := r.client.Session
	r.receiver = r.server
	if !push {
		sender, r.receiver = r.receiver, sender
	}
	pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
	check.Must(t, err)
	var ends sync.WaitGroup
	t.Cleanup(func() {
		ends.Wait()
		pool.Close()
	})
	ends.Go(func() { runEnd(t, sender, pool, true) })
	ends.Go(func() { runEnd(t, r.receiver, pool, false) })
	return r
}

// runEnd moves blocks without content until the test ends.
func runEnd(t *testing.T, s *Session, pool *pipeline.Pool, sending bool) {
	_ = s.Run(t.Context(), func(ctx context.Context) error {
		ring, err := pool.NewRing(ctx, pipeline.Marks{Low: 1, High: 2})
		if err != nil {
			return err
		}
		defer ring.Close()
		var stages sync.WaitGroup
		defer stages.Wait()
		stages.Go(func() { s.End(listen(s)) })
		use := func(lane Lane) { _ = lane.Receive(pipeline.Inbox{To: pipeline.Ungathered(ring)}) }
		next, pass := ring.Next, (*pipeline.Slot).Release
		if sending {
			send := pipeline.SendStage[Lane]{Ring: ring, Turns: s}
			use = func(lane Lane) { _ = send.Send(ctx, lane, lane.ID) }
			next, pass = ring.Take, ring.Put
			stages.Go(func() { s.Pace(ctx) })
		}
		stages.Go(func() { s.UseLanes(ctx, Stage{Ring: ring, Sending: sending}, use) })
		for {
			slot, err := next()
			if err != nil {
				return err
			}
			slot.Len = trialBlock
			pass(slot)
		}
	})
}

// wantOnly checks that after a while just one transport carries data, and that just so many lanes are open.
func (r *trialRig) wantOnly(t *testing.T, name string, open int) {
	t.Helper()
	time.Sleep(15 * time.Second)
	_, before := r.receiver.lanes.received()
	time.Sleep(time.Second)
	_, after := r.receiver.lanes.received()
	grown := slices.DeleteFunc(after, func(count wire.TransportCount) bool { return slices.Contains(before, count) })
	if len(grown) != 1 || grown[0].Transport != name || r.client.Chosen() != name {
		t.Errorf("%+v carry data and %s is chosen, want %s:\n%s", grown, r.client.Chosen(), name, r.said(&r.tuned))
	}
	if r.client.lanes.size() != open || r.server.lanes.size() != open {
		t.Errorf("the ends have %d and %d lanes, want %d", r.client.lanes.size(), r.server.lanes.size(), open)
	}
}

func eachDirection(t *testing.T, name string, test func(t *testing.T, push bool)) {
	for direction, push := range map[string]bool{"push": true, "pull": false} {
		t.Run(name+"/"+direction, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, push) })
		})
	}
}

func TestTheFasterTransportIsKept(t *testing.T) {
	const rdma, tcp, udp = negotiate.RDMA, negotiate.TCP, negotiate.UDP
	for name, c := range map[string]struct {
		trialCase
		want, says string
		open       int
	}{
		"slow RDMA":          {trialCase{other: rdma, rate: 50, tcpRate: 200}, tcp, "going on over tcp", 1},
		"fast RDMA":          {trialCase{other: rdma, rate: 200, tcpRate: 100}, rdma, "going on over rdma", 2},
		"a released server":  {trialCase{other: rdma, rate: 50, tcpRate: 200, released: true}, rdma, "", 2},
		"loss":               {trialCase{other: udp, rate: 200, tcpRate: 50, lossy: true}, udp, "going on over udp", 2},
		"loss with slow UDP": {trialCase{other: udp, rate: 50, tcpRate: 200, lossy: true}, tcp, "going on over tcp", 1},
		"loss without UDP":   {trialCase{other: udp, tcpRate: 50, lossy: true}, tcp, "udp is not used: nothing answered", 1},
		"no loss":            {trialCase{other: udp, rate: 200, tcpRate: 50}, tcp, "", 1},
	} {
		eachDirection(t, name, func(t *testing.T, push bool) {
			r := c.start(t, push)
			r.wantOnly(t, c.want, c.open)
			if tuned := r.said(&r.tuned); !strings.Contains(tuned, c.says) || c.says == "" && tuned != "" {
				t.Errorf("it says %q, want %q", tuned, c.says)
			}
			if notices := r.said(&r.notices); notices != "" {
				t.Errorf("a trial is no failure, but the notices are %q", notices)
			}
		})
	}
}

func TestTCPTakesOverFromTheWinnerOfATrial(t *testing.T) {
	for _, other := range []string{negotiate.UDP, negotiate.RDMA} {
		eachDirection(t, other, func(t *testing.T, push bool) {
			r := trialCase{other: other, rate: 200, tcpRate: 50, lossy: true}.start(t, push)
			r.wantOnly(t, other, 2)
			r.fail <- errors.New("it broke")
			r.wantOnly(t, negotiate.TCP, 1)
			if got, want := r.said(&r.notices), other+" failed, and the job goes on over tcp: it broke"; got != want {
				t.Errorf("the notices are %q, want %q", got, want)
			}
		})
	}
}
