//go:build !nordma

package zerocopy_test

import (
	"context"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/transport/rdma"
	"haul/negotiate"
	"haul/pipeline"
	"haul/zerocopy"
)

// rationedPath is a wide path of two lanes, whose receiver makes room only for the messages that it is allowed.
type rationedPath struct {
	*rcPath
	rations chan struct{}
}

func (p rationedPath) Put(slot *pipeline.Slot) { p.in.Put(slot) }
func (p rationedPath) Share() int              { return p.in.Share() }
func (p rationedPath) Need(slots int)          { p.in.Need(slots) }

func (p rationedPath) Take() (*pipeline.Slot, error) {
	select {
	case <-p.rations:
		return p.in.Take()
	case <-p.life.Done():
		return nil, context.Cause(p.life)
	}
}

func (p rationedPath) allow(messages int) {
	for range messages * p.plan.Width {
		p.rations <- struct{}{}
	}
}

// stalledPath has a block in flight on its first lane, and credit for so many messages more.
// The receiver never gave that credit, so nothing completes until it is allowed a message.
func stalledPath(t *testing.T, credit int) rationedPath {
	const untilWide = 12
	p := rationedPath{newRCPath(t, time.Second, 2), make(chan struct{}, untilWide*negotiate.MaxWidth)}
	p.allow(untilWide)
	p.receiveInto(p).carry(untilWide)
	time.Sleep(500 * time.Millisecond) // for the sender's last completion
	p.ends[0].Grant(int64(untilWide + 1 + credit))
	p.send(0)
	return p
}

// deliver allows one message, and expects so many blocks of it.
func (p rationedPath) deliver(blocks int) {
	p.allow(1)
	for range blocks {
		p.expect()
	}
}

func TestAMessageGathersBlocksWithoutACopy(t *testing.T) {
	for name, c := range map[string]struct{ lane, credit int }{
		"behind its pair's message": {0, 9},
		"with the last credit":      {1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := stalledPath(t, c.credit)
			p.send(c.lane)
			p.send(c.lane)
			p.deliver(1)
			p.deliver(2)
		})
	}
}

func TestClosingFreesAMessageThatWasNeverPosted(t *testing.T) {
	p := stalledPath(t, 1)
	p.send(0)
	p.ends[0].Close()
	for range p.out.Share() {
		slot, err := p.out.Take()
		check.Must(t, err)
		defer slot.Release()
	}
}

func TestANarrowPeerLeavesLockedMemoryToOthers(t *testing.T) {
	link := zerocopy.GuestLink(t, new(zerocopy.Host))
	plan := negotiate.PlanRDMA(negotiate.RDMA, link.Limits(), time.Second, link.MTU, 1)
	end, err := rdma.Open(link, rdma.Config{
		Transport: negotiate.RDMA, Plan: plan, MTU: link.MTU,
		Seal: func(_ int, lane transport.Lane) transport.Lane { return lane },
	})
	check.Must(t, err)
	defer end.Close()
	opened := link.Reserved()
	_, err = end.Connect(link.Address, rdma.End{Pairs: end.End().Pairs, Width: 1})
	check.Must(t, err)
	connected := link.Reserved()
	end.Close()
	if opened != negotiate.MaxWidth*plan.Depth || connected != plan.Depth || link.Reserved() != 0 {
		t.Errorf("for %d messages, %d slots were reserved, then %d, and %d at the end", plan.Depth, opened, connected, link.Reserved())
	}
}
