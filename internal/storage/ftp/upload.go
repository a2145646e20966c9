package ftp

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"haul/internal/engine"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// uploader carries a local source's files to a Dest.
type uploader struct{ *Dest }

// Carrier returns the job's carrier.
func (d *Dest) Carrier() engine.Carrier { return uploader{d} }

func (u uploader) Parallelism() int { return u.Sessions }

func (u uploader) Same(ctx context.Context, item, have *storage.Info) (bool, error) {
	file := u.locate(have.Path)
	if err := u.checkName(file); err != nil {
		return false, err
	}
	local, err := u.source.Open(ctx, item)
	if err != nil {
		return false, err
	}
	defer local.Close()
	return u.same(ctx, file, have, local)
}

func (u uploader) Carry(ctx context.Context, load *engine.Load) error {
	u.carrying.Add(1)
	defer u.carrying.Add(-1)
	local, err := u.source.Open(ctx, load.Item)
	if err != nil {
		return err
	}
	defer local.Close()
	return (&upload{staged: load.Staged.(*staged), load: load, local: local, step: load.BlockSize}).runWithRoom(ctx)
}

// upload fills one staged file. One that is empty has neither load nor local.
type upload struct {
	*staged
	load  *engine.Load
	local storage.Reader
	step  int

	// held is the most that the server has been found to have.
	held int64

	mu     sync.Mutex
	unsent ranges.Set
}

// run sends the file, checks it, and sets its mode. Its time is set with its name, since other jobs take an old one for a sign that it is abandoned.
func (u *upload) run(ctx context.Context) error {
	d, e := u.dest, u.entry
	for attempt := range 2 {
		var f findings
		err := d.persist(ctx, func() (bool, error) { return u.resume(ctx) })
		file := u.file()
		if err == nil {
			f, err = d.audit(ctx, file, u.local, e.Size, "SIZE "+file, modeCommand(file, e.Mode))
		}
		if err == nil && f.replies[0].code == 550 && d.server.has("SIZE") {
			if attempt == 0 && absent(f.replies[0]) { // Another job has taken it for a dead one's.
				u.restart()
				continue
			}
			err = f.replies[0]
		}
		if err != nil {
			return d.explain(d.locate(e.Path), "write it", err)
		}
		n := &node{Name: []byte(u.name), Size: e.Size, Mode: ftpwire.Unknown, Time: e.ModTime, Stamp: new(e.ModTime), Origin: []byte(e.Path)}
		if n.takeSize(f.replies[0]); n.Size == e.Size && len(f.wrong) == 0 {
			if !f.replies[0].ok() {
				d.toldNoSize.Store(true)
			}
			d.noteUnchecked(f)
			d.noteMode(f.replies[1])
			dir, _ := job.Split(e.Path)
			d.catalog.put(dir, n)
			u.whole = true
			return nil
		}
		u.restart()
	}
	return d.explain(d.locate(e.Path), "copy it", errMismatch)
}

// resume sends what the server lacks. It has advanced if the attempt before has left more there.
func (u *upload) resume(ctx context.Context) (advanced bool, err error) {
	d, inBlocks := u.dest, u.dest.server.takesBlocks()
	kept, err := u.kept(ctx, inBlocks)
	if err != nil {
		return false, err
	}
	if advanced = kept.Len() > u.held; advanced && u.held == 0 && u.load.Resumed {
		u.load.Found(kept)
	}
	if u.held, u.unsent = max(u.held, kept.Len()), kept.Complement(u.entry.Size); len(kept) > 0 && len(u.unsent) == 0 {
		return advanced, nil
	}
	err = d.inBulk(ctx, func() error {
		return d.once(ctx, func(s *session) error {
			if u.begun = true; inBlocks {
				return u.sendBlocks(ctx, s, kept)
			}
			return u.sendStream(ctx, s, kept.Len())
		})
	})
	_, refused := errors.AsType[reply](err)
	lost, wasCut := errors.AsType[*cut](err)
	switch {
	case inBlocks && !d.server.takesBlocks(): // What it holds may have gaps, and the name says so.
		u.restart()
	case len(kept) == 0 || ctx.Err() != nil:
	case refused && !lacksRoom(err), // Many servers allow no restart of an upload.
		wasCut && !lost.unreachable && u.fromElsewhere && !advanced: // The dead job's session may still have it locked.
		u.restart()
		return advanced, &cut{cause: err.Error(), harmless: true}
	}
	return advanced, err
}

// kept finds what the server has of the file. Of a stream that is its first part; blocks have to be checked.
func (u *upload) kept(ctx context.Context, inBlocks bool) (ranges.Set, error) {
	d := u.dest
	if !u.begun || u.entry.Size == 0 || !inBlocks && !d.server.restarts() {
		return nil, nil
	}
	replies, err := d.ask(ctx, "SIZE "+u.file())
	if err != nil {
		return nil, err
	}
	var have node
	if have.takeSize(replies[0]); have.Size > u.entry.Size {
		return nil, nil
	} else if !inBlocks {
		return ranges.Whole(have.Size), nil
	}
	f, err := d.audit(ctx, u.file(), u.local, have.Size)
	if err != nil || !f.checked {
		return nil, err
	}
	return f.wrong.Complement(have.Size), nil
}

// next reads the next part into buf, and returns an empty one at the end. It is safe for concurrent use.
func (u *upload) next(buf []byte) (part []byte, offset int64, err error) {
	u.mu.Lock()
	if len(u.unsent) > 0 {
		offset, part = u.unsent[0].Start, buf[:min(u.unsent[0].Len(), int64(u.step))]
		u.unsent.Remove(ranges.Range{Start: offset, End: offset + int64(len(part))})
	}
	if u.mu.Unlock(); len(part) == 0 {
		return nil, 0, nil
	}
	_, err = u.local.ReadAt(part, offset)
	return part, offset, err
}

// pump writes parts until none is left, each behind a header if it is a block.
func (u *upload) pump(ctx context.Context, to *channel, asBlocks bool) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		part, offset, err := u.next(buf[ftpwire.HeaderLen:])
		if err != nil || len(part) == 0 {
			return err
		}
		out := part
		if asBlocks {
			ftpwire.Header{Count: int64(len(part)), Offset: offset}.Put(buf[:])
			out = buf[:ftpwire.HeaderLen+len(part)]
		}
		if _, err := to.Write(out); err != nil {
			return err
		}
		u.load.Moved(ctx, len(part))
	}
}

// sendStream restarts with REST rather than APPE, so that what a cut session still writes lands where it belongs.
func (u *upload) sendStream(ctx context.Context, s *session, from int64) error {
	var prelude []string
	if from > 0 {
		prelude = []string{fmt.Sprintf("REST %d", from)}
	}
	var accepted bool
	err := s.stream(ctx, prelude, "STOR "+u.file(), func(data *channel) error {
		accepted = true
		return u.pump(ctx, data, false)
	})
	if r, refused := errors.AsType[reply](err); refused && accepted && r.code == 451 {
		return writeError{r}
	}
	return err
}
