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
	batch  batch
	// table describes to the receiver what was in fact read.
	table wire.Block
	parts [][]byte
}

func (s *sender) newReader(ctx context.Context) *blockReader {
	return &blockReader{ctx: ctx, sender: s, table: wire.Block{Job: s.job.Spec.ID}}
}

func (r *blockReader) Next(extend func() bool) error {
	s := r.sender
	lanes := 0 // On a short path, smaller blocks would only cost processor time.
	if s.job.Session.RTT() >= nearby && !s.pump.hasMore() {
		lanes = max(s.job.Session.Lanes(), 1)
	}
	if err := s.cutter.next(&r.batch, lanes, extend); err != nil {
		return err
	}
	s.offers.remove(r.batch.finished...)
	return nil
}

// Fill leaves out each piece that cannot be read, so that one bad file fails alone.
func (r *blockReader) Fill(slots []*pipeline.Slot) error {
	if len(r.batch.blocks[0].pieces) == 0 { // Its files have been cancelled.
		return nil
	}
	isRead := r.readFirstPieces(slots)
	for i, slot := range slots {
		r.finishBlock(slot, &r.batch.blocks[i], isRead)
	}
	return nil
}

// readFirstPieces reads the first piece of each block, all in one request.
func (r *blockReader) readFirstPieces(slots []*pipeline.Slot) (isRead bool) {
	r.parts = r.parts[:0]
	for i, slot := range slots {
		r.parts = append(r.parts, slot.Body()[:r.batch.blocks[i].pieces[0].length])
	}
	first := r.batch.blocks[0].pieces[0]
	return r.sender.offers.read(r.ctx, first.file, func(from storage.Reader) error {
		return storage.ReadBatch(from, r.parts, first.offset)
	})
}

// finishBlock reads a block's other pieces, and seals it.
func (r *blockReader) finishBlock(slot *pipeline.Slot, b *block, firstIsRead bool) {
	r.table.Seq, r.table.Pieces = b.seq, r.table.Pieces[:0]
	size, isRead := 0, firstIsRead
	for i, p := range b.pieces {
		data := slot.Body()[size : size+p.length]
		if i > 0 {
			isRead = r.readPiece(p, data)
		}
		p.file.release()
		if isRead {
			isZero := p.length >= pipeline.PageSize && !p.file.streamed.Load() && storage.IsZero(data)
			described := wire.Piece{File: p.file.id, Offset: p.offset, Length: p.length, Zero: isZero}
			r.table.Pieces = append(r.table.Pieces, described)
			size += described.Carried()
		}
	}
	if len(r.table.Pieces) > 0 {
		slot.Len, slot.Tag = r.table.Seal(slot.Body()), b.seq
		r.sender.flights.Add(b.seq, b.pieces, b.origin)
	}
}

func (r *blockReader) readPiece(p piece, into []byte) (isRead bool) {
	return r.sender.offers.read(r.ctx, p.file, func(from storage.Reader) error {
		_, err := from.ReadAt(into, p.offset)
		return err
	})
}
