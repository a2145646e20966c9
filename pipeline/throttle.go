package pipeline

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// Throttle holds a stage to its limits on bandwidth. The zero value sets no limit.
type Throttle struct {
	// Shared, unless nil, waits until so many bytes fit a limit that other transfers share.
	Shared func(ctx context.Context, bytes int) error
	// Waiting counts the goroutines that are held back.
	Waiting Gauge

	own      *rate.Limiter
	maxBlock int
}

// Limit gives the transfer a limit of its own, and must precede Wait. It returns
// how much data a block may hold at that rate, which is at most maxBlock.
func (t *Throttle) Limit(bytesPerSecond int64, maxBlock int) int {
	// Blocks of a fifth of a second keep a low rate smooth. Smaller ones would only wake both ends more often.
	smooth := max(bytesPerSecond/5/PageSize*PageSize, PageSize)
	t.maxBlock = int(min(smooth, int64(maxBlock)))
	t.own = rate.NewLimiter(rate.Limit(bytesPerSecond), max(t.maxBlock, int(bytesPerSecond/50)))
	return t.maxBlock
}

// Wait returns when a block of so many bytes may pass, or with an error if ctx ends first.
func (t *Throttle) Wait(ctx context.Context, bytes int) error {
	if err := t.waitOwn(ctx, bytes); err != nil {
		return err
	}
	if t.Shared == nil || bytes == 0 {
		return nil
	}
	t.Waiting.Begin()
	defer t.Waiting.End()
	return t.Shared(ctx, bytes)
}

func (t *Throttle) waitOwn(ctx context.Context, bytes int) error {
	if t.own == nil {
		return nil
	}
	now := time.Now()
	delay := t.own.ReserveN(now, min(bytes, t.maxBlock)).DelayFrom(now)
	if delay == 0 {
		return nil
	}
	t.Waiting.Begin()
	defer t.Waiting.End()
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
