package ftpsession

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

// maxMarked ranges fit a line when the client gives them back.
const maxMarked = 128

func (c *conversation) stor(ctx context.Context, arg string) *reply {
	if len(c.restart) > 0 {
		return c.upload(ctx, arg, storage.UploadRestart, 0)
	}
	return c.upload(ctx, arg, storage.UploadReplace, 0)
}

func (c *conversation) appe(ctx context.Context, arg string) *reply {
	if c.blockMode {
		return &reply{504, "APPE needs MODE S; in MODE E use ESTO"}
	} else if len(c.restart) > 0 {
		return c.stor(ctx, arg)
	}
	return c.upload(ctx, arg, storage.UploadAppend, 0)
}

func (c *conversation) esto(ctx context.Context, arg string) *reply {
	module, rest := keyword(arg)
	digits, name := keyword(rest)
	offset, err := ftpwire.ParseCount(digits)
	if module != "A" || err != nil {
		return &reply{501, "Use ESTO A offset path"}
	}
	return c.upload(ctx, name, storage.UploadPatch, offset)
}

// upload receives a file, whose blocks, restarts and markers count from base.
func (c *conversation) upload(ctx context.Context, arg string, kind storage.UploadKind, base int64) *reply {
	told := c.told
	c.told = toldSize{}
	return c.moveFile(ctx, "upload", arg, access.Write, func(p place) error {
		spec := storage.UploadSpec{Kind: kind, Have: ranges.Whole(base), Stream: !c.blockMode, Client: c.client.String(), Privileged: p.mount.Privileged}
		if !c.restart.Within(math.MaxInt64 - base) {
			return errTooLarge
		}
		for _, r := range c.restart {
			spec.Have.Add(ranges.Range{Start: base + r.Start, End: base + r.End})
		}
		if !c.ascii && kind != storage.UploadPatch {
			spec.Size = c.allocated
		}
		file, err := p.Upload(ctx, p.inside, spec)
		if err != nil {
			return err
		}
		if kind == storage.UploadAppend && told.path == c.absolute(arg) && told.size != file.Offset() {
			file.Close(nil)
			return replyf(450, "%s: it has %d bytes now, not the %d that SIZE gave; ask again", arg, file.Offset(), told.size)
		}
		r := &receiver{conversation: c, file: file, base: base}
		if err = c.flowing(ctx, &reply{150, "Ready for the data"}, r.receive); err == nil {
			err = r.publish(ctx, spec.Size > 0, kind == storage.UploadReplace && c.meter.moved.Load() < file.OldSize())
		}
		r.mark(file.Close(err))
		return during(arg, err)
	})
}

var errTooLarge = &reply{552, "The offset lies beyond the largest file"}

// receiver is one upload.
type receiver struct {
	*conversation
	file storage.Upload
	base int64
}

func (r *receiver) receive(ctx context.Context, fail func(error)) error {
	checkpointing, stop := context.WithCancel(ctx)
	var checkpoints sync.WaitGroup
	defer checkpoints.Wait()
	defer stop()
	checkpoints.Go(func() {
		for {
			select {
			case <-checkpointing.Done():
				return
			case <-time.After(r.timing.checkpoint):
			}
			kept, err := r.file.Checkpoint()
			if err != nil {
				fail(err)
				return
			}
			r.mark(kept)
		}
	})
	write := func(_ int, s *pipeline.Slot) error { return r.file.WriteAt(s.Body()[:s.Len], int64(s.Tag)) }
	if r.blockMode {
		return r.pump(ctx, fail, func(ring *pipeline.Ring) error { return r.receiveBlocks(ctx, fail, ring) }, r.file.Parallelism(), write)
	}
	links, err := r.connect(ctx)
	if err != nil {
		return err
	}
	// One writer keeps the file's size from running ahead of its data.
	return r.pump(ctx, fail, func(ring *pipeline.Ring) error { return r.receiveStream(ctx, links[0], ring) }, 1, write)
}

// mark tells a MODE E client how much has come, and what it need not send again.
func (r *receiver) mark(kept ranges.Set) {
	if !r.blockMode {
		return
	}
	r.send(multiline(ftpwire.PerfMarkerCode, ftpwire.PerfMarker(time.Now(), r.meter.moved.Load())...))
	if len(kept) > 0 && r.base == 0 {
		r.send(&reply{ftpwire.RangeMarkerCode, ftpwire.RangeMarker(kept[:min(len(kept), maxMarked)])})
	}
}

// publish doubts a stream of unknown size. A client that dies or gives up ends it as
// one that has finished does, but then also ends its control connection, or sends ABOR.
func (r *receiver) publish(ctx context.Context, sized, shrinks bool) error {
	limit := r.timing.doubt
	if shrinks {
		limit = r.timing.graveDoubt
	}
	doubt := time.NewTimer(limit)
	defer doubt.Stop()
	return r.file.Publish(func() error {
		if r.blockMode || sized {
			return nil
		}
		select {
		case <-doubt.C:
		case <-ctx.Done():
		}
		return context.Cause(ctx)
	})
}

// queue fills a slot, and queues what it has got even if that ends in an error.
func (r *receiver) queue(ctx context.Context, ring *pipeline.Ring, fill func([]byte) (n int, offset int64, err error)) error {
	s, err := ring.Take()
	if err != nil {
		return err
	}
	n, offset, err := fill(s.Body()[:pipeline.Payload])
	if s.Len, s.Tag = n, uint64(offset); n > 0 {
		ring.Put(s)
	} else {
		s.Release()
	}
	return cmp.Or(r.throttle(ctx, n), err)
}

func (r *receiver) receiveStream(ctx context.Context, from *link, ring *pipeline.Ring) error {
	var in io.Reader = counted{from, &r.meter}
	if r.ascii {
		in = textReader{bufio.NewReader(in)}
	}
	for at := r.file.Offset(); ; {
		err := r.queue(ctx, ring, func(p []byte) (n int, offset int64, err error) {
			// io.ReadFull would not tell the end of the stream from TLS that was cut short.
			for got := 0; n < len(p) && err == nil; n += got {
				got, err = in.Read(p[n:])
			}
			if offset, at = at, at+int64(n); !errors.Is(err, io.EOF) {
				err = lost(err)
			}
			return n, offset, err
		})
		if errors.Is(err, io.EOF) {
			_ = from.CloseWrite() // some clients wait for TLS to end, and others have gone
			return nil
		} else if err != nil {
			return err
		}
	}
}

// textReader turns CR LF into LF.
type textReader struct{ *bufio.Reader }

func (t textReader) Read(p []byte) (n int, err error) {
	for ; n < len(p) && err == nil; n++ {
		if p[n], err = t.ReadByte(); err != nil {
			break
		}
		if p[n] == '\r' {
			var next []byte
			if next, err = t.Peek(1); err == nil && next[0] == '\n' {
				p[n], err = t.ReadByte()
			}
		}
	}
	return n, err
}

// receiveBlocks reads the links that are left from the last file, and those that come, until all have ended this one.
func (r *receiver) receiveBlocks(ctx context.Context, fail func(error), ring *pipeline.Ring) error {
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
		err := r.readBlocks(ctx, blocks, ring)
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
			if complete, err = tally.Add(blocks); err != nil {
				fail(lost(err))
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
	err := r.accept(arriving, nil, func(conn SecureConn) {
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

func (r *receiver) readBlocks(ctx context.Context, blocks *ftpwire.BlockReader, ring *pipeline.Ring) error {
	for {
		// A link takes no slot before it has data.
		switch offset, count, err := blocks.Next(); {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, ftpwire.ErrIdleClosed):
			return err
		case err != nil:
			return lost(err)
		case offset+count > math.MaxInt64-r.base:
			return errTooLarge
		}
		err := r.queue(ctx, ring, func(p []byte) (int, int64, error) {
			n, offset, err := blocks.Read(p)
			r.meter.moved.Add(int64(n))
			return n, r.base + offset, lost(err)
		})
		if err != nil {
			return err
		}
	}
}
