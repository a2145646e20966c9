package pipeline

import (
	"context"
	"sync"
	"testing"
	"time"
)

// BenchmarkStages moves blocks from a modelled disk to a modelled link of the same rate. The disk
// serves others whenever it is left alone, and must then seek; now and then it stalls.
func BenchmarkStages(b *testing.B) {
	const blocks, perBlock, seek, stall, stallEvery = 1000, 2 * time.Millisecond, 8 * time.Millisecond, 40 * time.Millisecond, 100
	newDisk := func() func() {
		var reads int
		var idleSince time.Time
		return func() {
			cost := perBlock / 2
			if time.Since(idleSince) > perBlock/4 {
				cost += seek
			}
			reads++
			if reads%stallEvery == 0 {
				cost += stall
			}
			time.Sleep(cost)
			idleSince = time.Now()
		}
	}
	timed := func(run func(read func())) float64 {
		began := time.Now()
		run(newDisk())
		return time.Since(began).Seconds()
	}
	staged := func(marks Marks) float64 {
		return timed(func(read func()) {
			ctx, stop := context.WithCancel(b.Context())
			ring := testRing(ctx, b, testPool(b, 256), marks)
			var reader sync.WaitGroup
			reader.Go(func() { _ = produce(ring, func(s *Slot) error { read(); s.Len = 1; return nil }) })
			sent := 0
			_ = consume(ring, func(*Slot) error {
				time.Sleep(perBlock)
				sent++
				if sent == blocks {
					return ErrStopped
				}
				return nil
			})
			stop()
			reader.Wait()
		})
	}
	for b.Loop() {
		serial := timed(func(read func()) {
			for range blocks {
				read()
				time.Sleep(perBlock)
			}
		})
		b.ReportMetric(serial/staged(Marks{Low: 1, High: 2}), "two-slots/serial")
		b.ReportMetric(serial/staged(Marks{Low: 63, High: 64}), "no-low-mark/serial")
		b.ReportMetric(serial/staged(Marks{Low: 32, High: 64}), "marks/serial")
	}
}
