package pipeline

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// gatherRig feeds a Gatherer with blocks of one file, which it names by their number in that file.
type gatherRig struct {
	t *testing.T
	*Gatherer
}

func newGatherRig(t *testing.T, slots int64) gatherRig {
	ring := testRing(t.Context(), t, testPool(t, slots), Marks{Low: 500, High: 1000})
	t.Cleanup(ring.Close)
	placeOf := func(s *Slot) (Place, bool) { return Place{Offset: int64(s.Tag) * Payload, Length: int64(s.Len)}, true }
	return gatherRig{t, NewGatherer(ring, 4*Payload, placeOf)}
}

func (g gatherRig) arrive(length int, blocks ...uint64) {
	for _, block := range blocks {
		s, _ := g.ring.Take()
		s.Len, s.Tag = length, block
		g.put(s)
	}
}

// takeBatches empties the ring.
func (g gatherRig) takeBatches() (batches [][]uint64) {
	for g.ring.Level().Queued > 0 {
		slots, _ := g.ring.nextBatch(nil)
		var batch []uint64
		for _, s := range slots {
			batch = append(batch, s.Tag)
		}
		releaseAll(slots)
		batches = append(batches, batch)
	}
	return batches
}

func (g gatherRig) wantBatches(want string) {
	g.t.Helper()
	synctest.Wait()
	if got := fmt.Sprint(g.takeBatches()); got != want {
		g.t.Errorf("the batches are %s, want %s", got, want)
	}
}

func TestNeighboursAreWrittenTogetherInWhateverOrderTheyArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGatherRig(t, 128)
		g.arrive(Payload, 5, 1, 0, 7, 3, 4)
		g.wantBatches("[]")
		g.arrive(Payload, 6, 2, 8)
		g.wantBatches("[[4 5 6 7] [0 1 2 3]]")
		g.arrive(17, 9)
		g.wantBatches("[[8 9]]")
		g.arrive(17, 0) // A small file has no neighbours.
		g.wantBatches("[[0]]")
	})
}

func TestABatchDoesNotWaitLongForALostBlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGatherRig(t, 128)
		g.arrive(Payload, 0, 3)
		time.Sleep(gatherPatience / 2)
		g.arrive(Payload, 4)
		time.Sleep(gatherPatience / 2)
		g.wantBatches("[[0 3]]")
		time.Sleep(gatherPatience / 2)
		g.wantBatches("[[4]]")
		g.arrive(Payload, 8)
		g.Flush()
		g.wantBatches("[[8]]")
	})
}

func TestGatheringLosesNoBlockAndLeavesTheLanesRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(20) {
			g := newGatherRig(t, 32)
			var got []uint64
			for _, block := range rand.New(rand.NewPCG(seed, 0)).Perm(200) {
				g.arrive(Payload, uint64(block)) // It would wait for ever if the Gatherer had all slots.
				got = append(got, slices.Concat(g.takeBatches()...)...)
			}
			g.Flush()
			got = append(got, slices.Concat(g.takeBatches()...)...)
			slices.Sort(got)
			if len(got) != 200 || len(slices.Compact(got)) != 200 {
				t.Fatalf("seed %d: these blocks were queued: %v", seed, got)
			}
		}
	})
}

func TestBlocksThatMustStayInOrderDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGatherRig(t, 128)
		g.InOrder = true
		g.arrive(Payload, 2, 3, 4, 5, 6, 7)
		g.wantBatches("[[2 3] [4 5 6 7]]")
	})
}

func TestABatchStaysOnOneLaneUnlessALaneWouldIdle(t *testing.T) {
	ring := testRing(t.Context(), t, testPool(t, 64), Marks{Low: 4, High: 8})
	defer ring.Close()
	for _, tags := range [][]uint64{{1, 2, 3}, {4, 5}} {
		var batch []*Slot
		for _, tag := range tags {
			s, _ := ring.Take()
			s.Tag = tag
			batch = append(batch, s)
		}
		ring.putBatch(batch...)
	}
	var lastBatch [2]uint64
	var sent [2][]uint64
	for _, lane := range []int{0, 1, 1, 0, 1} {
		s, _ := ring.nextForLane(lastBatch[lane])
		lastBatch[lane], sent[lane] = s.batch, append(sent[lane], s.Tag)
		s.Release()
	}
	if got, want := fmt.Sprint(sent), "[[1 2] [4 5 3]]"; got != want {
		t.Errorf("the lanes took %s, want %s", got, want)
	}
}

// wholeBatches is a Reader that asks for all the slots it can get, and then waits for storage that never answers.
type wholeBatches struct {
	filling chan<- int
	stopped <-chan struct{}
}

func (wholeBatches) Next(extend func() bool) error {
	for extend() {
		continue
	}
	return nil
}

func (r wholeBatches) Fill(batch []*Slot) error {
	r.filling <- len(batch)
	<-r.stopped
	return ErrStopped
}

func TestVeryLargeRequestsStayWholeAndWithinTheStagesMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, slots = 32, 64
		ctx, stop := context.WithCancel(t.Context())
		ring := testRing(ctx, t, testPool(t, 4000), Marks{Low: 4, High: 8})
		defer ring.Close()
		filling := make(chan int, workers)
		stage := ReadStage{Ring: ring, Request: slots * Payload, Fail: func(error) {}}
		var running sync.WaitGroup
		running.Go(func() { _ = stage.Run(workers, func() Reader { return wholeBatches{filling, ctx.Done()} }) })
		synctest.Wait()
		if len(filling) != maxBatchSlots/slots {
			t.Errorf("%d requests are in flight, want %d", len(filling), maxBatchSlots/slots)
		}
		for len(filling) > 0 {
			if got := <-filling; got != slots {
				t.Errorf("a request has %d slots, want %d", got, slots)
			}
		}
		stop()
		running.Wait()
	})
}
