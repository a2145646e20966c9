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
	// Request is the most bytes in a batch. With 0, each block is read on its own.
	Request int
	// Compressor, unless nil, shrinks the blocks.
	Compressor *Compressor
	// Fail is called with a worker's error as soon as that worker ends. It should make the others end too.
	Fail func(error)
	// Busy counts the workers that are filling a slot.
	Busy Gauge
}

// Run starts so many workers, each with a Reader of its own. It returns their first error once all have ended.
func (r *ReadStage) Run(workers int, newReader func() Reader) error {
	budget := newBatchBudget(r.Request)
	return runWorkers(workers, r.Fail, func() error {
		w := readWorker{stage: r, reader: newReader(), budget: budget}
		return w.run()
	})
}

// readWorker is one goroutine of a ReadStage.
type readWorker struct {
	stage   *ReadStage
	reader  Reader
	budget  batchBudget
	batch   []*Slot
	scratch []byte
}

func (w *readWorker) run() error {
	extend := w.extend // A method value is an allocation.
	for {
		w.budget.reserve()
		err := w.choose(extend)
		kept := w.budget.keep(len(w.batch))
		if err != nil {
			releaseAll(w.batch)
			w.budget.release(kept)
			return unlessEOF(err)
		}
		err = w.fill()
		w.budget.release(kept)
		if err != nil {
			return err
		}
	}
}

// choose takes a slot first, so that a block is chosen only when it can be read at once.
func (w *readWorker) choose(extend func() bool) error {
	w.batch = w.batch[:0]
	first, err := w.stage.Ring.Take()
	if err != nil {
		return err
	}
	w.batch = append(w.batch, first)
	return w.reader.Next(extend)
}

func (w *readWorker) extend() bool {
	if len(w.batch) == w.budget.whole {
		return false
	}
	slot := w.stage.Ring.takeAnother()
	if slot != nil {
		w.batch = append(w.batch, slot)
	}
	return slot != nil
}

// fill queues the batch, or releases it.
func (w *readWorker) fill() error {
	w.stage.Busy.Begin()
	defer w.stage.Busy.End()
	if err := w.reader.Fill(w.batch); err != nil {
		releaseAll(w.batch)
		return err
	}
	w.stage.Put(&w.scratch, w.batch...)
	return nil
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
