package ftpsession

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/access"
	"haul/internal/async"
	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

// maxMarked is the most ranges in a restart marker, so that they fit one line when the client gives them back.
const maxMarked = 128

func (t *transfers) stor(ctx context.Context, arg string) *reply {
	if len(t.restart) > 0 {
		return t.upload(ctx, arg, storage.UploadRestart, 0)
	}
	return t.upload(ctx, arg, storage.UploadReplace, 0)
}

func (t *transfers) appe(ctx context.Context, arg string) *reply {
	if t.data.blockMode {
		return &reply{504, "APPE needs MODE S; in MODE E use ESTO"}
	} else if len(t.restart) > 0 {
		return t.stor(ctx, arg)
	}
	return t.upload(ctx, arg, storage.UploadAppend, 0)
}

func (t *transfers) esto(ctx context.Context, arg string) *reply {
	module, rest := keyword(arg)
	digits, name := keyword(rest)
	offset, err := ftpwire.ParseCount(digits)
	if module != "A" || err != nil {
		return &reply{501, "Use ESTO A offset path"}
	}
	return t.upload(ctx, name, storage.UploadPatch, offset)
}

// upload receives a file. The offsets of its blocks, restarts and markers count from base.
func (t *transfers) upload(ctx context.Context, arg string, kind storage.UploadKind, base int64) *reply {
	lastSize := t.files.lastSize
	t.files.lastSize = sizeReply{}
	return t.runFile(ctx, "upload", arg, access.Write, func(p location) error {
		spec := storage.UploadSpec{Kind: kind, Have: ranges.Whole(base), Stream: !t.data.blockMode, Client: t.data.client.String(), Privileged: p.mount.Privileged}
		if !t.restart.Within(math.MaxInt64 - base) {
			return errTooLarge
		}
		for _, r := range t.restart {
			spec.Have.Add(ranges.Range{Start: base + r.Start, End: base + r.End})
		}
		if !t.ascii && kind != storage.UploadPatch {
			spec.Size = t.allocated
		}
		file, err := p.Upload(ctx, p.inside, spec)
		if err != nil {
			return err
		}
		if kind == storage.UploadAppend && lastSize.path == t.files.absolute(arg) && lastSize.size != file.Offset() {
			file.Close(nil)
			return replyf(450, "%s: it has %d bytes now, not the %d that SIZE gave; ask again", arg, file.Offset(), lastSize.size)
		}
		r := &receiver{transfers: t, data: t.data, file: file, base: base}
		if err = t.run(ctx, &reply{150, "Ready for the data"}, r.receive); err == nil {
			err = r.publish(ctx, spec.Size > 0, kind == storage.UploadReplace && t.moved.Load() < file.OldSize())
		}
		r.sendMarkers(file.Close(err))
		return transientFailure(arg, err)
	})
}

var errTooLarge = &reply{552, "The offset lies beyond the largest file"}

// receiver is one upload.
type receiver struct {
	transfers *transfers
	data      *dataConns
	file      storage.Upload
	base      int64
}

func (r *receiver) receive(ctx context.Context, fail func(error)) error {
	checkpointing, stop := context.WithCancel(ctx)
	var checkpoints sync.WaitGroup
	defer checkpoints.Wait()
	defer stop()
	checkpoints.Go(func() {
		for async.Sleep(checkpointing, r.transfers.session.timing.checkpoint) == nil {
			kept, err := r.file.Checkpoint()
			if err != nil {
				fail(err)
				return
			}
			r.sendMarkers(kept)
		}
	})
	if r.data.blockMode {
		return r.runUpload(ctx, fail, r.file.Requests(), func(stage *pipeline.ReceiveStage) error { return r.receiveBlocks(ctx, fail, stage) })
	}
	links, err := r.data.connect(ctx)
	if err != nil {
		return err
	}
	// One writer keeps the file's size from running ahead of its data.
	return r.runUpload(ctx, fail, inOrder(r.file.Requests()), func(stage *pipeline.ReceiveStage) error { return r.receiveStream(ctx, links[0], stage) })
}

// runUpload joins a receive stage to a write stage that makes such requests.
func (r *receiver) runUpload(ctx context.Context, fail func(error), requests storage.Requests, receive func(*pipeline.ReceiveStage) error) error {
	produce := func(ring *pipeline.Ring) error {
		gatherer := pipeline.NewGatherer(ring, requests.Bytes, placeOf)
		gatherer.InOrder = !r.data.blockMode
		defer gatherer.Flush()
		return receive(&pipeline.ReceiveStage{To: gatherer, Throttle: pipeline.Throttle{Shared: r.transfers.session.Throttle}})
	}
	consume := func(ring *pipeline.Ring, stop func(error)) error {
		stage := pipeline.WriteStage{Ring: ring, Request: requests.Bytes, Fail: stop}
		return stage.Run(ctx, requests.InFlight, func() pipeline.Writer { return (&fileWriter{file: r.file}).write })
	}
	return r.transfers.runStages(ctx, fail, produce, consume)
}

func placeOf(s *pipeline.Slot) (place pipeline.Place, known bool) {
	return pipeline.Place{Offset: int64(s.Tag), Length: int64(s.Len)}, true
}

// fileWriter is one worker of an upload's write stage.
type fileWriter struct {
	file  storage.Upload
	parts [][]byte
}

// write stores each run of neighbouring blocks in one request.
func (w *fileWriter) write(batch []*pipeline.Slot) error {
	for len(batch) > 0 {
		start := batch[0].Tag
		w.parts = w.parts[:0]
		for end := start; len(batch) > 0 && batch[0].Tag == end; batch = batch[1:] {
			w.parts = append(w.parts, batch[0].Body()[:batch[0].Len])
			end += uint64(batch[0].Len)
		}
		if err := w.file.WriteBatch(w.parts, int64(start)); err != nil {
			return err
		}
	}
	return nil
}

// sendMarkers tells a client in MODE E how much has arrived, and what it need not send again.
func (r *receiver) sendMarkers(kept ranges.Set) {
	if !r.data.blockMode {
		return
	}
	r.transfers.control.send(multiline(ftpwire.PerfMarkerCode, ftpwire.PerfMarker(time.Now(), r.transfers.moved.Load())...))
	if len(kept) > 0 && r.base == 0 {
		r.transfers.control.send(&reply{ftpwire.RangeMarkerCode, ftpwire.RangeMarker(kept[:min(len(kept), maxMarked)])})
	}
}

// publish gives the file its name. For a stream of unknown size it first waits a moment. A client that dies or gives up
// ends such a stream just as one that has finished does, but then also closes its control connection, or sends ABOR.
func (r *receiver) publish(ctx context.Context, sized, shrinks bool) error {
	limit := r.transfers.session.timing.abortWait
	if shrinks {
		limit = r.transfers.session.timing.longAbortWait
	}
	wait := time.NewTimer(limit)
	defer wait.Stop()
	return r.file.Publish(func() error {
		if r.data.blockMode || sized {
			return nil
		}
		select {
		case <-wait.C:
		case <-ctx.Done():
		}
		return context.Cause(ctx)
	})
}

func (r *receiver) receiveStream(ctx context.Context, from *link, stage *pipeline.ReceiveStage) error {
	var in io.Reader = counted{from, &r.transfers.moved}
	if r.transfers.ascii {
		in = textReader{bufio.NewReader(in)}
	}
	if err := stage.Receive(ctx, &plainStream{in: in, offset: r.file.Offset()}); err != nil {
		return err
	}
	_ = from.CloseWrite() // Some clients wait for TLS to end, and others have gone.
	return nil
}

// plainStream cuts the one connection of MODE S into blocks.
type plainStream struct {
	in     io.Reader
	offset int64
	ended  bool
}

func (p *plainStream) Next() error {
	if p.ended {
		return io.EOF
	}
	return nil
}

// Fill does not use io.ReadFull, which would not tell the end of the stream from TLS that was cut short.
func (p *plainStream) Fill(s *pipeline.Slot) (err error) {
	room := int(pipeline.Payload - p.offset%pipeline.Payload) // Wherever a stream restarts, its later blocks are aligned.
	for s.Len < room && err == nil {
		var n int
		n, err = p.in.Read(s.Body()[s.Len:room])
		s.Len += n
	}
	s.Tag = uint64(p.offset)
	p.offset += int64(s.Len)
	if errors.Is(err, io.EOF) {
		p.ended = true
		return nil
	}
	return connFailed(err)
}

// textReader turns CR LF into LF.
type textReader struct{ *bufio.Reader }

func (t textReader) Read(p []byte) (n int, err error) {
	for ; n < len(p) && err == nil; n++ {
		p[n], err = t.ReadByte()
		if err != nil {
			break
		}
		if p[n] == '\r' {
			var next []byte
			next, err = t.Peek(1)
			if err == nil && next[0] == '\n' {
				p[n], err = t.ReadByte()
			}
		}
	}
	return n, err
}

// receiveBlocks reads the links that are left from the last file, and any new ones, until all have marked the end of this
// file.
func (r *receiver) receiveBlocks(ctx context.Context, fail func(error), stage *pipeline.ReceiveStage) error {
	arriving, stop := context.WithCancel(ctx)
	defer stop()
	var (
		tally    ftpwire.Tally
		mu       sync.Mutex
		complete bool
		reusable = map[*link]bool{}
	)
	read := func(l *link) {
		blocks := &ftpwire.BlockReader{From: l}
		err := stage.Receive(ctx, blockStream{blocks, r.base, &r.transfers.moved})
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, ftpwire.ErrIdleClosed):
			r.data.keepOnly(func(other *link) bool { return other != l })
		case err != nil:
			fail(err)
		case complete:
			fail(&reply{426, "More data connections ended the file than the sender has counted"})
		default:
			reusable[l] = !blocks.Closing
			complete, err = tally.Add(blocks)
			if err != nil {
				fail(connFailed(err))
			} else if complete {
				stop()
				r.data.keepOnly(func(l *link) bool { return reusable[l] })
			}
		}
	}
	var reading sync.WaitGroup
	for _, l := range r.data.open() {
		reading.Go(func() { read(l) })
	}
	err := r.data.accept(arriving, nil, func(conn SecureConn) {
		mu.Lock()
		l, late := r.data.add(conn, 0), complete
		mu.Unlock()
		if l == nil {
			fail(replyf(425, "At most %d data connections are allowed; ask for fewer streams", maxLinks))
		} else if !late {
			read(l)
		}
	})
	if err != nil {
		fail(err)
	}
	reading.Wait()
	return context.Cause(ctx)
}

// blockStream is one connection of MODE E, whose offsets count from base.
type blockStream struct {
	blocks *ftpwire.BlockReader
	base   int64
	moved  *atomic.Int64
}

func (b blockStream) Next() error {
	offset, count, err := b.blocks.Next()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, ftpwire.ErrIdleClosed):
		return err
	case err != nil:
		return connFailed(err)
	case offset+count > math.MaxInt64-b.base:
		return errTooLarge
	}
	return nil
}

func (b blockStream) Fill(s *pipeline.Slot) error {
	n, offset, err := b.blocks.Read(s.Body()[:pipeline.Payload])
	s.Len, s.Tag = n, uint64(b.base+offset)
	b.moved.Add(int64(n))
	return connFailed(err)
}
