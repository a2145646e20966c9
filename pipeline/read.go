package pipeline

import (
	"errors"
	"io"
)

// Reader is one worker's access to the source. Only that worker calls it.
type Reader interface {
	// Next waits for a block that is to be read. It returns io.EOF if there will be no more. To read the
	// following block in the same request, it calls extend, which reports without waiting whether there is a slot for that too.
	Next(extend func() bool) error
	// Fill reads those blocks into one slot each, and sets the slots' Len and Tag. A slot that it leaves empty is not sent.
	Fill([]*Slot) error
}

// ReadStage is the first stage. It fills a ring from storage.
type ReadStage struct {
	Ring *Ring
	// Compressor, unless nil, shrinks the blocks.
	Compressor *Compressor
	// Fail is called with a worker's error as soon as that worker ends. It should make the others end too.
	Fail func(error)
	// Busy counts the workers that are filling a slot.
	Busy Gauge
}

// Run starts so many workers, each with a Reader of its own. It returns their first error once all have ended.
func (r *ReadStage) Run(workers int, newReader func() Reader) error {
	return runWorkers(workers, r.Fail, func() error { return r.work(newReader()) })
}

func (r *ReadStage) work(reader Reader) error {
	var scratch []byte
	var batch []*Slot
	extend := func() bool {
		slot := r.Ring.takeAnother()
		if slot != nil {
			batch = append(batch, slot)
		}
		return slot != nil
	}
	for {
		// The slot comes first, so that a block is chosen only when it can be read at once.
		first, err := r.Ring.Take()
		if err != nil {
			return err
		}
		batch = append(batch[:0], first)
		if err := reader.Next(extend); err != nil {
			releaseAll(batch)
			return unlessEOF(err)
		}

		r.Busy.Begin()
		err = reader.Fill(batch)
		if err == nil {
			r.Put(&scratch, batch...)
		} else {
			releaseAll(batch)
		}
		r.Busy.End()
		if err != nil {
			return err
		}
	}
}

// Put compresses a batch and queues it, but for its empty slots, which it releases. Apart from the stage's workers, a
// source that pushes its data calls it, with slots from Ring.Take. Scratch is the calling goroutine's own buffer.
func (r *ReadStage) Put(scratch *[]byte, batch ...*Slot) {
	full := batch[:0]
	for _, slot := range batch {
		if slot.Len == 0 {
			slot.Release()
			continue
		}
		if r.Compressor != nil {
			r.Compressor.compress(slot, scratch)
		}
		full = append(full, slot)
	}
	r.Ring.putBatch(full...)
}

func releaseAll(batch []*Slot) {
	for _, slot := range batch {
		slot.Release()
	}
}

// unlessEOF returns nil for the orderly end of a stage's input.
func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
