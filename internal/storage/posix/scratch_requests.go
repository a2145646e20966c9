package posix

import (
	"context"
	"io"
	"sync"

	"haul/internal/storage"
	"haul/pipeline"
)

// eachRequest covers a file, whose size is in whole blocks, with the requests that a job makes of storage with these caps.
// It runs a job's first stage, so the buffers are the pool's slots and count against its budget.
func eachRequest(ctx context.Context, pool *pipeline.Pool, caps storage.Caps, size int64, move func(parts [][]byte, offset int64) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ring, err := pool.NewRing(ctx, pipeline.Marks{High: 1}) // The slots stay empty, so none is ever queued.
	if err != nil {
		return err
	}
	defer ring.Close()
	cutter := &requestCutter{request: int64(max(caps.Request, pipeline.Payload)), size: size}
	stage := pipeline.ReadStage{Ring: ring, Request: caps.Request, Fail: cancel}
	_ = stage.Run(caps.IO, func() pipeline.Reader { return &requestWorker{cutter: cutter, move: move} }) // The context has the first error.
	return context.Cause(ctx)
}

// requestCutter hands out a file's ranges in order. It is safe for concurrent use.
type requestCutter struct {
	request, size int64

	mu   sync.Mutex
	next int64
}

// cut returns the offset of the next request. It calls extend for each block but the first.
func (c *requestCutter) cut(extend func() bool) (offset int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next >= c.size {
		return 0, io.EOF
	}
	offset = c.next
	c.next += pipeline.Payload
	for c.next < c.size && c.next%c.request != 0 && extend() {
		c.next += pipeline.Payload
	}
	return offset, nil
}

// requestWorker is a pipeline.Reader that only lends its slots to move.
type requestWorker struct {
	cutter *requestCutter
	move   func(parts [][]byte, offset int64) error
	offset int64
	parts  [][]byte
}

func (w *requestWorker) Next(extend func() bool) (err error) {
	w.offset, err = w.cutter.cut(extend)
	return err
}

func (w *requestWorker) Fill(slots []*pipeline.Slot) error {
	w.parts = w.parts[:0]
	for _, slot := range slots {
		w.parts = append(w.parts, slot.Body()[:pipeline.Payload])
	}
	return w.move(w.parts, w.offset)
}
