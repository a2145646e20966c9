package engine

import (
	"context"

	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// blockReader is one worker of the read stage. It reads the blocks that the cutter hands it.
type blockReader struct {
	ctx    context.Context
	sender *sender
	block  block
	// table describes to the receiver what was in fact read.
	table wire.Block
}

func (s *sender) newReader(ctx context.Context) *blockReader {
	return &blockReader{ctx: ctx, sender: s, table: wire.Block{Job: s.job.Spec.ID}}
}

func (r *blockReader) Next() error {
	s := r.sender
	lanes := 0 // On a short path, smaller blocks would only cost processor time.
	if s.job.Session.RTT() >= nearby {
		lanes = max(s.job.Session.Lanes(), 1)
	}
	if err := s.cutter.next(&r.block, lanes); err != nil {
		return err
	}
	s.offers.remove(r.block.finished...)
	return nil
}

// Fill leaves out each piece that cannot be read, so that one bad file fails alone.
func (r *blockReader) Fill(slot *pipeline.Slot) error {
	r.table.Seq, r.table.Pieces = r.block.seq, r.table.Pieces[:0]
	size := 0
	for _, p := range r.block.pieces {
		data := slot.Body()[size : size+p.length]
		isRead := r.sender.offers.read(r.ctx, p.file, func(from storage.Reader) error {
			_, err := from.ReadAt(data, p.offset)
			return err
		})
		p.file.release()
		if isRead {
			isZero := p.length >= pipeline.PageSize && !p.file.streamed.Load() && storage.IsZero(data)
			described := wire.Piece{File: p.file.id, Offset: p.offset, Length: p.length, Zero: isZero}
			r.table.Pieces = append(r.table.Pieces, described)
			size += described.Carried()
		}
	}
	if len(r.table.Pieces) > 0 {
		slot.Len, slot.Tag = r.table.Seal(slot.Body()), r.block.seq
		r.sender.flights.Add(r.block.seq, r.block.pieces, r.block.origin)
	}
	return nil
}
