package posix

import (
	"context"
	"io"

	"haul/internal/ranges"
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
	cutter := &ranges.Cutter{Block: pipeline.Payload, Request: int64(max(caps.Request, pipeline.Payload)), Uncut: ranges.Whole(size)}
	stage := pipeline.ReadStage{Ring: ring, Request: caps.Request, Fail: cancel}
	_ = stage.Run(caps.IO, func() pipeline.Reader { return &requestWorker{cutter: cutter, move: move} }) // The context has the first error.
	return context.Cause(ctx)
}

// requestWorker is a pipeline.Reader that only lends its slots to move.
type requestWorker struct {
	cutter *ranges.Cutter
	move   func(parts [][]byte, offset int64) error
	blocks []ranges.Range
	parts  [][]byte
}

func (w *requestWorker) Next(extend func() bool) error {
	w.blocks = w.cutter.Cut(w.blocks[:0], extend)
	if len(w.blocks) == 0 {
		return io.EOF
	}
	return nil
}

func (w *requestWorker) Fill(slots []*pipeline.Slot) error {
	w.parts = w.parts[:0]
	for _, slot := range slots {
		w.parts = append(w.parts, slot.Body()[:pipeline.Payload])
	}
	return w.move(w.parts, w.blocks[0].Start)
}
