package rdma

import (
	"bytes"
	"errors"
	"testing"

	"haul/internal/lab/check"
	"haul/internal/lab/slots"
	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
	"haul/pipeline"
)

// slotLane is a lane and an inbox that leave their one slot where it is, as a device does.
type slotLane struct {
	transport.Lane
	transport.Inbox
	slot *pipeline.Slot
}

func newSlotLane(t *testing.T) *slotLane { return &slotLane{slot: slots.Take(t, 1)[0]} }

func (*slotLane) Send(*pipeline.Slot) error { return nil }
func (*slotLane) Put(*pipeline.Slot)        {}

func (l *slotLane) Receive(inbox transport.Inbox) error {
	l.Inbox = inbox
	return nil
}

// sealing is one direction of one lane of one session.
type sealing struct {
	secret byte
	lane   uint32
	push   bool
}

// ends returns what the sender and the receiver make of a block, in place in one slot.
func (c sealing) ends(t *testing.T) (seal, open func([]byte) []byte) {
	client := &endpoint{isClient: true, secret: [32]byte{c.secret}}
	server := &endpoint{secret: client.secret}
	from, to, l := client, server, newSlotLane(t)
	if !c.push {
		from, to = server, client
	}
	sender := from.seal(l, c.lane, true)
	check.Must(t, to.seal(l, c.lane, false).Receive(l))
	through := func(step func(*pipeline.Slot)) func([]byte) []byte {
		return func(block []byte) []byte {
			l.slot.Len = copy(l.slot.Body(), block)
			step(l.slot)
			return l.slot.Body()[:l.slot.Len]
		}
	}
	return through(func(s *pipeline.Slot) { check.Must(t, sender.Send(s)) }), through(l.Inbox.Put)
}

var plainBlock = []byte("the same block, each and every time")

func TestAnAlteredBlockArrivesEmpty(t *testing.T) {
	seal, open := sealing{}.ends(t)
	sealed := bytes.Clone(seal(plainBlock))
	for i := range sealed {
		flipped := bytes.Clone(sealed)
		flipped[i] ^= 1
		if len(open(flipped)) > 0 || len(open(sealed[:i])) > 0 {
			t.Errorf("a block that was changed or cut at byte %d was opened", i)
		}
	}
	if got := open(sealed); !bytes.Equal(got, plainBlock) {
		t.Errorf("the block that was left alone opened as %q", got)
	}
}

// One block has the same ciphertext twice only under the same key and nonce.
func TestNoTwoSealingsShareAKeyAndNonce(t *testing.T) {
	seen := map[string]bool{string(plainBlock): true}
	for _, c := range []sealing{{}, {secret: 1}, {lane: 1}, {push: true}} {
		seal, open := c.ends(t)
		for i := range 300 {
			sealed := seal(plainBlock)
			text := string(sealed[:len(plainBlock)])
			if seen[text] || !bytes.Equal(open(sealed), plainBlock) {
				t.Fatalf("sealing %d of %+v is a repeat, or does not open", i, c)
			}
			seen[text] = true
		}
	}
}

func TestSealingAllocatesNothing(t *testing.T) {
	seal, open := sealing{}.ends(t)
	block := make([]byte, maxBlock)
	if n := testing.AllocsPerRun(10, func() { block = open(seal(block)) }); n > 0 || len(block) != maxBlock {
		t.Errorf("%v allocations for a block, of which %d bytes are left", n, len(block))
	}
}

func TestADeclinedEndpointProposesNoChannel(t *testing.T) {
	d := &dialer{endpoint: &endpoint{closed: true}}
	if err := d.Dial(t.Context(), negotiate.RDMA); !errors.Is(err, transport.ErrDeclined) {
		t.Errorf("Dial returned %v", err)
	}
}

// maxBlock leaves room in a slot for the tag and the counter of a seal.
const maxBlock = pipeline.BodySize - 24

func TestAPartitionIsUsedOnlyIfBothEndsNameIt(t *testing.T) {
	for _, c := range []struct {
		client, server uint16
		shared         bool
	}{{0x8001, 0x8001, true}, {0x8001, 0x0001, true}, {0x8001, 0x8002, false}, {0x8001, 0, false}, {0, 0, false}, {0x8000, 0x8000, false}} {
		d := &dialer{endpoint: &endpoint{prober: new(prober), firstEntryProber: new(prober)}, client: &transport.Client{
			Hello:   &wire.Hello{Offer: wire.Offer{RDMA: &wire.RDMAPort{Partition: c.client}}},
			Welcome: &wire.Welcome{Offer: wire.Offer{RDMA: &wire.RDMAPort{Partition: c.server}}},
		}}
		if (d.agreedProber() == d.prober) != c.shared {
			t.Errorf("%+v has the wrong prober", c)
		}
	}
}
