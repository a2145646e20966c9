package pipeline

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
)

func testPool(t testing.TB, slots int64) *Pool {
	pool, err := NewPool(slots * slotSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { pool.Close() })
	return pool
}

func testRing(ctx context.Context, t testing.TB, pool *Pool, marks Marks) *Ring {
	ring, err := pool.NewRing(ctx, marks)
	if err != nil {
		t.Fatal(err)
	}
	return ring
}

func TestReadersSleepAtTheHighMarkAndWakeAtTheLowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const low, high = 3, 10
		ctx, cancel := context.WithCancel(t.Context())
		pool := testPool(t, 128)
		ring := testRing(ctx, t, pool, Marks{Low: low, High: high})
		var filled atomic.Int64
		var stage errgroup.Group
		stage.Go(func() error {
			return produce(ring, func(s *Slot) error {
				s.Len, s.Tag = 1, uint64(filled.Add(1))
				return nil
			})
		})

		used := make(map[*Slot]bool)
		for drained := int64(0); drained < 100; drained++ {
			synctest.Wait()
			// Reads come in runs, and none between them.
			if want := high + drained/(high-low)*(high-low); filled.Load() != want || !ring.Level().Blocked {
				t.Fatalf("after %d slots were drained, %d are filled, want %d; %+v", drained, filled.Load(), want, ring.Level())
			}
			s, err := ring.Next()
			if err != nil || s.Tag != uint64(drained+1) {
				t.Fatalf("slot %d: %+v, %v", drained+1, s.Tag, err)
			}
			used[s] = true
			s.Release()
		}
		if len(used) > high+1 {
			t.Errorf("%d different slots were touched, want at most %d", len(used), high+1)
		}
		cancel()
		if err := stage.Wait(); !errors.Is(err, ErrStopped) {
			t.Errorf("the stage ended with %v", err)
		}
		ring.Close()
		if len(pool.free) != 128 || pool.lent != 0 {
			t.Errorf("%d slots are free and %d lent after Close", len(pool.free), pool.lent)
		}
	})
}

func TestStagesOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blocks, each = 100, time.Second // of virtual time
		ctx, cancel := context.WithCancel(t.Context())
		ring := testRing(ctx, t, testPool(t, 64), Marks{Low: 2, High: 8})
		defer ring.Close()
		started, drained := time.Now(), 0
		var took time.Duration
		var stages errgroup.Group
		stages.Go(func() error { return produce(ring, func(s *Slot) error { time.Sleep(each); s.Len = 1; return nil }) })
		stages.Go(func() error {
			return consume(ring, func(*Slot) error {
				time.Sleep(each)
				drained++
				if drained == blocks {
					took = time.Since(started)
					cancel()
				}
				return nil
			})
		})
		_ = stages.Wait()
		if took != (blocks+1)*each {
			t.Errorf("took %v, want %v", took, (blocks+1)*each)
		}
	})
}

func TestRingsShareOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		pool := testPool(t, 16) // two rings, and eight slots to lend
		var stages errgroup.Group
		greedy := func(ring *Ring) {
			stages.Go(func() error { return produce(ring, func(s *Slot) error { s.Len = 1; return nil }) })
			synctest.Wait()
		}
		wantQueued := func(ring *Ring, want int) {
			t.Helper()
			synctest.Wait()
			if got := ring.Level().Queued; got != want {
				t.Fatalf("%d slots are queued, want %d", got, want)
			}
		}
		marks := Marks{Low: 50, High: 100}
		first := testRing(ctx, t, pool, marks)
		greedy(first)
		wantQueued(first, ReservedSlots+8)
		second := testRing(ctx, t, pool, marks)
		greedy(second)
		wantQueued(second, ReservedSlots)

		for range 20 {
			for _, ring := range []*Ring{first, second} {
				s, _ := ring.Next()
				s.Release()
				synctest.Wait()
			}
		}
		wantQueued(first, 8)
		wantQueued(second, 8)

		impatient, giveUp := context.WithTimeout(ctx, time.Hour)
		defer giveUp()
		if _, err := pool.NewRing(impatient, marks); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a third ring: %v", err)
		}
		cancel()
		_ = stages.Wait()
		first.Close()
		testRing(t.Context(), t, pool, marks).Close()
		second.Close()
	})
}

func TestARingGetsWhatAnotherGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		pool, marks := testPool(t, 16), Marks{Low: 50, High: 100} // two rings, and eight slots to lend
		first := testRing(ctx, t, pool, marks)
		for range ReservedSlots + 8 {
			s, _ := first.Take()
			first.Put(s)
		}
		second := testRing(ctx, t, pool, marks)
		var stage errgroup.Group
		stage.Go(func() error { return produce(second, func(s *Slot) error { s.Len = 1; return nil }) })
		wantQueued := func(want int) {
			t.Helper()
			synctest.Wait()
			if got := second.Level().Queued; got != want {
				t.Errorf("%d slots are queued, want %d", got, want)
			}
		}
		wantQueued(ReservedSlots)
		for range 6 {
			s, _ := first.Next()
			s.Release()
		}
		wantQueued(ReservedSlots + 4)
		first.Close()
		wantQueued(ReservedSlots + 8)
		cancel()
		_ = stage.Wait()
		second.Close()
	})
}

func TestSlotsAreAlignedAndCostNoAllocation(t *testing.T) {
	ring := testRing(t.Context(), t, testPool(t, 16), Marks{Low: 1, High: 2})
	defer ring.Close()
	allocations := testing.AllocsPerRun(100, func() {
		s, _ := ring.Take()
		if address := uintptr(unsafe.Pointer(&s.Body()[0])); address%PageSize != 0 || len(s.Body()) != BodySize {
			t.Fatalf("a body of %d bytes at %#x", len(s.Body()), address)
		}
		ring.Put(s)
		s, _ = ring.Next()
		s.Release()
	})
	if allocations != 0 {
		t.Errorf("%v allocations a slot", allocations)
	}
}

// fillFunc is a Reader that always has a next block, and reads each on its own.
type fillFunc func(*Slot) error

func (fillFunc) Next(func() bool) error     { return nil }
func (f fillFunc) Fill(batch []*Slot) error { return f(batch[0]) }

// streamFunc is a Stream that always has a next block.
type streamFunc func(*Slot) error

func (streamFunc) Next() error          { return nil }
func (f streamFunc) Fill(s *Slot) error { return f(s) }

// produce runs a read stage of one worker, and consume a write stage.
func produce(ring *Ring, fill fillFunc) error {
	stage := ReadStage{Ring: ring, Fail: func(error) {}}
	return stage.Run(1, func() Reader { return fill })
}

func consume(ring *Ring, write func(*Slot) error) error {
	stage := WriteStage{Ring: ring, Fail: func(error) {}}
	return stage.Run(context.Background(), 1, func() Writer { return eachSlot(write) })
}

func eachSlot(write func(*Slot) error) Writer {
	return func(batch []*Slot) error {
		for _, s := range batch {
			if err := write(s); err != nil {
				return err
			}
		}
		return nil
	}
}
