package transport_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"haul/internal/auth"
	"haul/internal/lab/check"
	"haul/internal/transport"
	"haul/internal/transport/quic"
	"haul/pipeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(inRole{m}) }

// hangLimit stops the rings of a test that hangs.
const hangLimit = time.Minute

// rig is a lane between two rings.
type rig struct {
	t                  *testing.T
	from, to           transport.Lane
	out, in            *pipeline.Ring
	sending, receiving errgroup.Group
}

func eachLane(t *testing.T, test func(*testing.T, *rig)) { eachOf(t, kinds(), test) }

// eachOf runs a test for those kinds of lane, and then checks that the closed lane holds no slot.
func eachOf(t *testing.T, all map[string]kind, test func(*testing.T, *rig)) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
			defer cancel()
			pool, err := pipeline.NewPool(pipeline.MinPoolBytes)
			check.Must(t, err)
			t.Cleanup(func() { pool.Close() })
			r := &rig{t: t}
			for _, ring := range []**pipeline.Ring{&r.out, &r.in} {
				*ring, err = pool.NewRing(ctx, pipeline.Marks{Low: 1, High: 2})
				check.Must(t, err)
				defer (*ring).Close()
			}
			r.from, r.to = all[name](t)
			defer func() { cancel(); r.close() }()
			test(t, r)
			r.close()
			check.Must(t, findAllSlots(r.out))
			check.Must(t, findAllSlots(r.in))
		})
	}
}

// close closes both ends, perhaps not for the first time.
func (r *rig) close() {
	r.from.Close()
	r.to.Close()
	_, _ = r.sending.Wait(), r.receiving.Wait()
}

// findAllSlots empties a ring, and fails if any of its slots is held elsewhere.
func findAllSlots(ring *pipeline.Ring) error {
	for ring.Level().Queued > 0 {
		slot, err := ring.Next()
		if err != nil {
			return err
		}
		slot.Release()
	}
	for free := range ring.Share() {
		slot, err := ring.Take()
		if err != nil {
			return fmt.Errorf("%d of a ring's %d slots are free", free, ring.Share())
		}
		defer slot.Release()
	}
	return nil
}

// send has a goroutine send blocks until one fails.
func (r *rig) send(blocks [][]byte) {
	r.sending.Go(func() error {
		for _, block := range blocks {
			slot, err := r.out.Take()
			if err != nil {
				return err
			}
			slot.Len = copy(slot.Body(), block)
			if err := r.from.Send(slot); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *rig) receive() { r.receiving.Go(func() error { return r.to.Receive(r.in) }) }

// expect takes each of the blocks once, in any order.
func (r *rig) expect(blocks [][]byte) {
	for missing := slices.Clone(blocks); len(missing) > 0; {
		slot, err := r.in.Next()
		check.Must(r.t, err)
		i := slices.IndexFunc(missing, func(block []byte) bool { return bytes.Equal(block, slot.Body()[:slot.Len]) })
		if i < 0 {
			r.t.Fatalf("a block of %d bytes arrived wrong or twice", slot.Len)
		}
		missing = slices.Delete(missing, i, i+1)
		slot.Release()
	}
}

// noise returns blocks of those sizes, each unlike the others.
func noise(sizes ...int) (blocks [][]byte) {
	data := make([]byte, slices.Max(sizes)+len(sizes))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for i, size := range sizes {
		blocks = append(blocks, data[i:i+size])
	}
	return blocks
}

func TestBlocksArriveWhole(t *testing.T) {
	blocks := noise(1, 4096, 16<<10, 16<<10+1, maxBlock, 7, maxBlock)
	eachLane(t, func(t *testing.T, r *rig) {
		r.receive()
		r.send(blocks)
		r.expect(blocks)
		check.Must(t, r.sending.Wait())
		if total := len(slices.Concat(blocks...)); r.to.Received() < int64(total) {
			t.Errorf("%d bytes are counted of %d", r.to.Received(), total)
		}
		r.to.Close()
		if r.receiving.Wait() == nil {
			t.Error("Receive ended without an error")
		}
	})
}

func TestAFullInboxLosesNothing(t *testing.T) {
	blocks := noise(slices.Repeat([]int{5000}, 60)...)
	eachLane(t, func(t *testing.T, r *rig) {
		r.receive()
		r.send(blocks)
		for !r.in.Level().Blocked {
			time.Sleep(time.Millisecond)
		}
		time.Sleep(50 * time.Millisecond) // for the sender to run as far ahead as it may
		r.expect(blocks)
		check.Must(t, r.sending.Wait())
	})
}

func TestCloseEndsASendThatNobodyReads(t *testing.T) {
	blocks := slices.Repeat(noise(maxBlock), 1000)
	eachLane(t, func(t *testing.T, r *rig) {
		r.send(blocks)
		time.Sleep(50 * time.Millisecond) // Close must work whether or not Send is waiting yet
		r.from.Close()
		if r.sending.Wait() == nil {
			t.Error("Send went on after Close")
		}
	})
}

func TestCloseEndsAReceiveThatNobodyFeeds(t *testing.T) {
	eachLane(t, func(t *testing.T, r *rig) {
		r.receive()
		r.to.Close()
		if r.receiving.Wait() == nil {
			t.Error("Receive ended without an error")
		}
	})
}

func TestALaneNeedsItsSessionsSecret(t *testing.T) {
	if client, _, err := overTCP(t, 1, 2, false); err == nil || client != nil {
		t.Fatalf("a lane with another secret was opened: %v", err)
	}
}

func TestAQUICLaneNeedsItsSessionsSecret(t *testing.T) {
	server, attached := serveQUIC(t, 1)
	stranger, _, err := auth.LaneTLS([32]byte{2})
	check.Must(t, err)
	stranger.VerifyConnection, stranger.VerifyPeerCertificate = nil, nil // so that the refusal is the server's
	// TLS 1.3 lets a client finish before the server has checked it.
	lane, err := quic.Dial(t.Context(), netip.Addr{}, []netip.AddrPort{server}, "session", stranger, 42, time.Millisecond)
	refusal := make(chan error, 1)
	if err != nil {
		refusal <- err
	} else {
		defer lane.Close()
		go func() { refusal <- lane.Receive(nil) }()
	}
	select {
	case admitted := <-attached:
		admitted.Close()
		t.Error("a lane with another secret was attached")
	case err := <-refusal:
		if !strings.Contains(err.Error(), "(remote): tls: bad certificate") {
			t.Errorf("the lane ended with %v", err)
		}
	}
}

// maxBlock leaves room in a slot for the tag and the counter of a seal.
const maxBlock = pipeline.BodySize - 24
