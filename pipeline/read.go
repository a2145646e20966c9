package pipeline

import (
	"errors"
	"io"
)

// Reader is one worker's access to the source. Only that worker calls it.
type Reader interface {
	// Next waits for a block that is to be read. It returns io.EOF if there will be no more.
	Next() error
	// Fill reads that block into a slot, and sets the slot's Len and Tag. A slot that it leaves empty is not sent.
	Fill(*Slot) error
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
	for {
		// The slot comes first, so that a block is chosen only when it can be read at once.
		slot, err := r.Ring.Take()
		if err != nil {
			return err
		}
		if err := reader.Next(); err != nil {
			slot.Release()
			return unlessEOF(err)
		}

		r.Busy.Begin()
		err = reader.Fill(slot)
		if err == nil && slot.Len > 0 {
			r.Put(slot, &scratch)
		} else {
			slot.Release()
		}
		r.Busy.End()
		if err != nil {
			return err
		}
	}
}

// Put compresses a full slot and queues it. Apart from the stage's workers, a source that
// pushes its data calls it, with slots from Ring.Take. Scratch is the calling goroutine's own buffer.
func (r *ReadStage) Put(slot *Slot, scratch *[]byte) {
	if r.Compressor != nil {
		r.Compressor.compress(slot, scratch)
	}
	r.Ring.Put(slot)
}

// unlessEOF returns nil for the orderly end of a stage's input.
func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
