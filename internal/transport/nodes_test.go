package transport_test

// This file runs the conformance tests across two nodes, for `make check-hardware`. The tests run at the near node.
// The far node runs this program too, and holds the other end of each lane. The near node drives that end by
// remote calls, which travel through ssh.

import (
	"context"
	"errors"
	"flag"
	"io"
	"net/netip"
	"net/rpc"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/transport/rdma"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

var (
	nodeRole    = flag.String("node", "", "be the near node, which reads the far one on descriptor 3 and writes to it on 4, or the far node, on standard input and output")
	nodeAddress = flag.String("address", "", "this node's IP address")
	nodeDevice  = flag.String("rdma-device", "", "DEVICE[:PORT], instead of the one with that address")
)

// farNode is nil unless this is the near node.
var farNode *rpc.Client

type duplex struct {
	io.ReadCloser
	io.Writer
}

// inRole runs the tests, or the far node's part in them.
type inRole struct{ *testing.M }

func (m inRole) Run() int {
	flag.Parse()
	switch *nodeRole {
	case "far":
		serveFarEnds()
	case "near":
		_ = syscall.SetNonblock(3, true) // so that Close ends a read
		farNode = rpc.NewClient(duplex{os.NewFile(3, "from the far node"), os.NewFile(4, "to the far node")})
		defer farNode.Close()
	}
	return m.M.Run()
}

// LaneTerms describe one end of an RDMA lane.
type LaneTerms struct {
	Transport       string
	RTT             time.Duration
	Sealed, Sending bool
	MTU             int
}

// LaneEnd is what the other end connects to.
type LaneEnd struct {
	Address zerocopy.Address
	End     rdma.End
	MTU     int
}

func kindsAcrossNodes() map[string]kind {
	all := make(map[string]kind)
	for name, terms := range map[string]LaneTerms{
		"rdma/clear":     {Transport: negotiate.RDMA, RTT: time.Millisecond},
		"rdma/sealed":    {Transport: negotiate.RDMA, RTT: time.Millisecond, Sealed: true},
		"rdma/wide":      {Transport: negotiate.RDMA, RTT: 100 * time.Millisecond, Sealed: true},
		"rdma-ud/clear":  {Transport: negotiate.RDMAUD, RTT: time.Millisecond},
		"rdma-ud/sealed": {Transport: negotiate.RDMAUD, RTT: time.Millisecond, Sealed: true},
	} {
		all[name+"/up"] = func(t *testing.T) (from, to transport.Lane) { return acrossNodes(t, terms, true) }
		all[name+"/down"] = func(t *testing.T) (from, to transport.Lane) {
			to, from = acrossNodes(t, terms, false)
			return from, to
		}
	}
	return all
}

func openNodeLink(host *zerocopy.Host) (*zerocopy.Link, error) {
	address, err := netip.ParseAddr(*nodeAddress)
	if err != nil {
		return nil, err
	}
	return host.Open(address, *nodeDevice)
}

func (terms LaneTerms) open(link *zerocopy.Link, onPosted func(int64)) (rdma.Channel, error) {
	seal := func(_ int, lane transport.Lane) transport.Lane {
		if terms.Sealed {
			return transport.Sealed(lane, [16]byte{1})
		}
		return lane
	}
	// Both ends must have one plan. Soft-RoCE's fits the tests' small rings, and works on any device.
	plan := negotiate.PlanRDMA(terms.Transport, negotiate.Limits{Window: negotiate.SoftWindow}, terms.RTT, terms.MTU, 1)
	return rdma.Open(link, rdma.Config{
		Transport: terms.Transport, Plan: plan, MTU: terms.MTU, RTT: terms.RTT,
		Sending: terms.Sending, Seal: seal, OnPosted: onPosted,
	})
}

func acrossNodes(t *testing.T, terms LaneTerms, sending bool) (near, far transport.Lane) {
	host := new(zerocopy.Host)
	t.Cleanup(host.Close)
	link, err := openNodeLink(host)
	check.Must(t, err)
	t.Cleanup(link.Close)

	var theirs LaneEnd
	var credits errgroup.Group
	terms.Sending, terms.MTU = !sending, link.MTU
	check.Must(t, farNode.Call("far.Open", terms, &theirs))
	t.Cleanup(func() {
		if err := tellFarEnd("Release", nothing); err != nil {
			t.Errorf("at the far node: %v", err)
		}
		_ = credits.Wait()
	})
	terms.Sending, terms.MTU = sending, theirs.MTU
	channel, err := terms.open(link, func(total int64) { _ = tellFarEnd("Grant", total) })
	check.Must(t, err)
	t.Cleanup(channel.Close)
	lanes, err := channel.Connect(theirs.Address, theirs.End)
	check.Must(t, err)
	check.Must(t, tellFarEnd("Connect", LaneEnd{Address: link.Address, End: channel.End()}))
	credits.Go(func() error {
		for {
			var total int64
			if err := farNode.Call("far.Posted", nothing, &total); err != nil {
				return err
			}
			channel.Grant(total)
		}
	})
	return lanes[0], farLane{}
}

// nothing is the argument of a call that needs none.
const nothing = 0

func tellFarEnd[T int | int64 | []byte | LaneEnd](method string, argument T) error {
	return farNode.Call("far."+method, argument, new(int))
}

// farLane is the far node's end of a lane, as the tests at the near node see it.
type farLane struct{}

func (farLane) Send(slot *pipeline.Slot) error {
	defer slot.Release()
	return tellFarEnd("Send", slot.Body()[:slot.Len])
}

// Receive fetches a block only when it has a slot for it, so a full inbox here soon fills the one there.
func (farLane) Receive(inbox transport.Inbox) error {
	if err := tellFarEnd("Receive", nothing); err != nil {
		return err
	}
	for {
		slot, err := inbox.Take()
		if err != nil {
			return err
		}
		var block []byte
		if err := farNode.Call("far.Next", nothing, &block); err != nil {
			slot.Release()
			return err
		}
		slot.Len = copy(slot.Body(), block)
		inbox.Put(slot)
	}
}

func (farLane) Received() (bytes int64) {
	_ = farNode.Call("far.Received", nothing, &bytes) // After an error, the test finds too few.
	return bytes
}

func (farLane) Close() error { return tellFarEnd("Close", nothing) }

// serveFarEnds ends the process when the near node hangs up, even in the middle of a call.
func serveFarEnds() {
	server := rpc.NewServer()
	if err := server.RegisterName("far", new(farEnds)); err != nil {
		panic(err)
	}
	calls, relay := io.Pipe()
	go server.ServeConn(duplex{calls, os.Stdout})
	_, _ = io.Copy(relay, os.Stdin)
	os.Exit(0)
}

// farEnds takes the near node's calls. They concern the end that was opened last.
type farEnds struct{ current atomic.Pointer[farEnd] }

type farEnd struct {
	host    zerocopy.Host
	link    *zerocopy.Link
	pool    *pipeline.Pool
	ring    *pipeline.Ring
	channel rdma.Channel
	lane    transport.Lane
	// life ends the ring, and the calls that wait.
	life      context.Context
	end       context.CancelFunc
	posted    chan int64
	receiving errgroup.Group
}

// Open takes the lesser of the two nodes' MTUs. An end that fails to open is left to the end of the process.
func (f *farEnds) Open(terms LaneTerms, own *LaneEnd) (err error) {
	e := &farEnd{posted: make(chan int64)}
	e.life, e.end = context.WithTimeout(context.Background(), hangLimit)
	e.link, err = openNodeLink(&e.host)
	if err != nil {
		return err
	}
	e.pool, err = pipeline.NewPool(pipeline.MinPoolBytes)
	if err != nil {
		return err
	}
	e.ring, err = e.pool.NewRing(e.life, pipeline.Marks{Low: 1, High: 2})
	if err != nil {
		return err
	}
	terms.MTU = min(terms.MTU, e.link.MTU)
	e.channel, err = terms.open(e.link, func(total int64) {
		select {
		case e.posted <- total:
		case <-e.life.Done():
		}
	})
	if err != nil {
		return err
	}
	f.current.Store(e)
	*own = LaneEnd{e.link.Address, e.channel.End(), terms.MTU}
	return nil
}

func (f *farEnds) Connect(peer LaneEnd, _ *int) error {
	e := f.current.Load()
	lanes, err := e.channel.Connect(peer.Address, peer.End)
	if err == nil {
		e.lane = lanes[0]
	}
	return err
}

func (f *farEnds) Grant(total int64, _ *int) error {
	f.current.Load().channel.Grant(total)
	return nil
}

// Posted waits for the receiver's next credit.
func (f *farEnds) Posted(_ int, total *int64) error {
	e := f.current.Load()
	select {
	case *total = <-e.posted:
		return nil
	case <-e.life.Done():
		return e.life.Err()
	}
}

func (f *farEnds) Send(block []byte, _ *int) error {
	e := f.current.Load()
	slot, err := e.ring.Take()
	if err != nil {
		return err
	}
	slot.Len = copy(slot.Body(), block)
	return e.lane.Send(slot)
}

// Receive starts the lane's Receive, whose blocks and error Next returns.
func (f *farEnds) Receive(int, *int) error {
	e := f.current.Load()
	e.receiving.Go(func() error {
		defer e.ring.EndInput()
		return e.lane.Receive(e.ring)
	})
	return nil
}

func (f *farEnds) Next(_ int, block *[]byte) error {
	e := f.current.Load()
	slot, err := e.ring.Next()
	if errors.Is(err, io.EOF) {
		return errors.Join(err, e.receiving.Wait())
	} else if err != nil {
		return err
	}
	defer slot.Release()
	*block = append(*block, slot.Body()[:slot.Len]...)
	return nil
}

func (f *farEnds) Received(_ int, bytes *int64) error {
	*bytes = f.current.Load().lane.Received()
	return nil
}

func (f *farEnds) Close(int, *int) error { return f.current.Load().lane.Close() }

// Release frees the end. It fails if the closed lane has kept a slot.
func (f *farEnds) Release(int, *int) error {
	e := f.current.Load()
	e.channel.Close()
	_ = e.receiving.Wait()
	err := findAllSlots(e.ring)
	e.end()
	e.link.Close()
	e.host.Close()
	e.ring.Close()
	e.pool.Close()
	return err
}
