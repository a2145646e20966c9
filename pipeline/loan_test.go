package pipeline

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// lendingPool has 16 slots, of which a ring that is alone gets 12, and a budget of so many more.
func lendingPool(t *testing.T, slots int64) (*Pool, *budget) {
	pool, lender := testPool(t, 16), &budget{left: slots * slotSize}
	pool.Lender = lender
	return pool, lender
}

func TestARingBorrowsWhatItsPathNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, lender := lendingPool(t, 1000)
		ring := testRing(t.Context(), t, pool, Marks{Low: 999, High: 1000})
		for range 5 { // The queue's head is not at its start when it grows.
			s, _ := ring.Take()
			ring.Put(s)
			s, _ = ring.Next()
			s.Release()
		}
		go func() {
			for tag := range uint64(300) {
				s, _ := ring.Take()
				s.Tag, s.Body()[BodySize-1] = tag, byte(tag)
				ring.Put(s)
			}
		}()
		ring.Need(12)
		synctest.Wait()
		if queued := ring.Level().Queued; queued != 12 || lender.left != 1000*slotSize {
			t.Fatalf("within its share, the ring has %d slots and leaves %d bytes to borrow", queued, lender.left)
		}
		ring.Need(300)
		synctest.Wait()
		if queued := ring.Level().Queued; queued != 300 || ring.Share() != 300 || lender.left != (1000-288)*slotSize {
			t.Fatalf("the ring has %d of %d slots, and leaves %d bytes to borrow", queued, ring.Share(), lender.left)
		}
		for tag := range uint64(300) {
			s, _ := ring.Next()
			if s.Tag != tag || s.Body()[BodySize-1] != byte(tag) {
				t.Fatalf("slot %d has the tag %d and the byte %d", tag, s.Tag, s.Body()[BodySize-1])
			}
			s.Release()
		}
		ring.Close()
		if lender.left != 1000*slotSize || len(pool.free) != 16 {
			t.Errorf("after Close, %d bytes can be borrowed and %d slots are free", lender.left, len(pool.free))
		}
	})
}

func TestARingThatWasRefusedAsksAgainLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, _ := lendingPool(t, 200)
		first, second := testRing(t.Context(), t, pool, Marks{}), testRing(t.Context(), t, pool, Marks{})
		defer second.Close()
		want := func(ring *Ring, share int) {
			t.Helper()
			ring.Need(1000)
			ring.AwaitLoan()
			if ring.Share() != share {
				t.Fatalf("the share is %d, want %d", ring.Share(), share)
			}
		}
		want(first, 8+200)
		want(second, 8)
		first.Close()
		want(second, 12)
		time.Sleep(askAgainAfter)
		want(second, 12+200)
	})
}

func TestBorrowedMemoryIsUnmappedAfterItsLastUse(t *testing.T) {
	pool, lender := lendingPool(t, 1)
	ring := testRing(t.Context(), t, pool, Marks{})
	var forgotten []byte
	ring.BeforeUnmap(func(memory []byte) { forgotten = memory })
	ring.Need(13)
	ring.AwaitLoan()
	var held []*Slot
	for range 13 {
		s, _ := ring.Take()
		held = append(held, s)
	}
	own, borrowed := held[0], held[12]
	borrowed.Len, borrowed.Body()[0] = 1, 7
	memory := borrowed.memory
	borrowed.MoveTo(own)
	for _, s := range held[1:12] {
		s.Release()
	}
	ring.Close()
	if forgotten != nil || lender.left != 0 || unix.Madvise(memory, unix.MADV_NORMAL) != nil {
		t.Fatal("the loan has ended while a slot of it was in use")
	}
	borrowed.Release()
	if len(forgotten) != slotSize || &forgotten[0] != &memory[0] || lender.left != slotSize {
		t.Errorf("%d bytes were forgotten, and %d repaid", len(forgotten), lender.left)
	}
	if err := unix.Munmap(forgotten); !errors.Is(err, unix.EINVAL) {
		t.Errorf("the memory was still mapped: %v", err)
	}
	if own.Body()[0] != 7 {
		t.Error("a block that was moved out of borrowed memory has gone with it")
	}
	own.Release()
}

func TestARecalledLoanEndsWhileItsRingGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, lender := lendingPool(t, 2)
		ring := testRing(t.Context(), t, pool, Marks{})
		defer ring.Close()
		want := func(share int, left int64) {
			t.Helper()
			ring.Need(14)
			synctest.Wait()
			if ring.Share() != share || lender.left != left*slotSize {
				t.Fatalf("the share is %d and %d slots are left, want %d and %d", ring.Share(), lender.left/slotSize, share, left)
			}
		}
		want(14, 0)
		pool.Recall()
		want(12, 2)
		time.Sleep(askAgainAfter)
		want(14, 0)

		var held []*Slot
		for range 13 {
			s, _ := ring.Take()
			held = append(held, s)
		}
		pool.Recall()
		time.Sleep(askAgainAfter)
		want(12, 0)
		if ring.takeAnother() != nil {
			t.Fatal("a reader got a recalled slot")
		}
		forALane, _ := ring.take(true)
		held[12].Release()
		want(12, 0)
		forALane.Release()
		want(12, 2)
		for _, s := range held[:12] {
			s.Release()
		}
	})
}

func TestATransportCanHoldWhatItHasAskedFor(t *testing.T) {
	for slots := 1; slots < 3*stageSlots; slots++ {
		if share := ShareFor(slots); Ahead(share) != slots || Ahead(share-1) >= slots {
			t.Fatalf("%d slots need a share of %d, which allows %d", slots, share, Ahead(share))
		}
	}
}
