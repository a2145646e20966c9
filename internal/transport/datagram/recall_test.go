package datagram

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/lab/check"
	"haul/pipeline"
)

// singleLender grants the first request only, and counts the bytes that are out.
type singleLender struct {
	asked atomic.Bool
	lent  atomic.Int64
}

func (l *singleLender) Borrow(bytes int64) int64 {
	askedBefore := l.asked.Swap(true)
	if askedBefore {
		return 0
	}
	l.lent.Add(bytes)
	return bytes
}

func (l *singleLender) Repay(bytes int64) { l.lent.Add(-bytes) }

func TestARecalledLoanLeavesTheSpareSlots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, err := pipeline.NewPool(32 * pipeline.MinPoolBytes)
		check.Must(t, err)
		defer pool.Close()
		lender := new(singleLender)
		pool.Lender = lender
		ctx, stop := context.WithTimeout(t.Context(), time.Minute)
		r := &rig{t: t}
		for _, ring := range []**pipeline.Ring{&r.out, &r.in} {
			*ring, err = pool.NewRing(ctx, pipeline.Marks{Low: 2, High: 4})
			check.Must(t, err)
			defer (*ring).Close()
		}
		var receiving sync.WaitGroup
		defer receiving.Wait()
		defer stop()

		// While the pool's slots are held, the receiver gets only borrowed ones.
		held := make([]*pipeline.Slot, r.in.Share())
		for i := range held {
			held[i], _ = r.in.Take()
		}
		r.in.Need(len(held) + 1)
		near, far := newNetwork(path{rtt: time.Millisecond, bytesPerSecond: 1e9}, 1).connect()
		config := Config{MTU: 4096, Depth: 16}
		receiver := NewGroup(time.Millisecond).NewReceiver(far, config)
		defer receiver.Close()
		receiving.Go(func() { _ = receiver.Receive(r.in) })
		synctest.Wait()
		r.sender = NewGroup(time.Millisecond).NewSender(near, config)
		defer r.sender.Close()
		for _, slot := range held {
			slot.Release()
		}

		pool.Recall()
		if lender.lent.Load() == 0 {
			t.Fatal("the receiver holds no borrowed slot")
		}
		for range config.Depth + 1 {
			r.carry([]int{100}, func(int) {})
			synctest.Wait()
		}
		if lent := lender.lent.Load(); lent != 0 {
			t.Errorf("%d bytes are still borrowed", lent)
		}
	})
}
