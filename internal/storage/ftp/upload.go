package ftp

import (
	"context"
	"errors"
	"fmt"
	"io"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// upload fills one staged file.
type upload struct {
	*writer
	// feed is nil for an empty file.
	feed storage.Feed
	// held is the most that the server has been found to have, and unsent how much the current transfer is to send.
	held, unsent int64
	// proved says that the server's checksums have vouched for the file.
	proved bool
	// shielded is the staging name whose mode has been narrowed.
	shielded string
	// shield is that of the current transfer, and may be nil.
	shield *shield
}

// Upload sends the file in MODE E if the server takes that, and otherwise as one stream.
func (w *writer) Upload(ctx context.Context, from storage.Feed) (proved bool, err error) {
	w.dest.uploads.Add(1)
	defer w.dest.uploads.Add(-1)
	u := &upload{writer: w, feed: from}
	if w.entry.Unsized {
		err = u.runUnsized(ctx)
	} else {
		err = u.runWithRoom(ctx)
	}
	return u.proved, err
}

// run sends the file, checks it, and sets its mode. It gets its time only with its
// final name, since other jobs take an old time for a sign that a staged file is abandoned.
func (u *upload) run(ctx context.Context) error {
	d, e := u.dest, u.entry
	for attempt := range 2 {
		var found storage.Comparison
		var replies []reply
		err := d.client.retry(ctx, func() (bool, error) { return u.resume(ctx) })
		file := u.file()
		if err == nil {
			found, replies, err = u.compare(ctx, e.Size, "SIZE "+file, modeCommand(file, e.Mode))
		}
		if err == nil && replies[0].code == 550 && d.client.server.has("SIZE") {
			if attempt == 0 && isNotExist(replies[0]) { // Another job has taken it for a dead one's.
				u.restart()
				continue
			}
			err = replies[0]
		}
		if err != nil {
			return d.client.userError(d.locate(e.Path), "write it", err)
		}
		n := &node{Name: []byte(u.name), Size: e.Size, Mode: ftpwire.Unknown, Time: e.ModTime, PendingTime: new(e.ModTime), Origin: []byte(e.Path)}
		n.takeSize(replies[0])
		if n.Size == e.Size && len(found.Wrong) == 0 {
			if !replies[0].ok() {
				d.hidesSizes.Store(true)
			}
			u.proved = !found.Unproved
			d.noteMode(replies[1])
			dir, _ := job.Split(e.Path)
			d.catalog.put(dir, n)
			u.whole = true
			return nil
		}
		u.restart()
	}
	return d.client.userError(d.locate(e.Path), "copy it", storage.ErrMismatch)
}

// resume sends what the server lacks. It reports progress if the server has more of the file than at the previous call.
func (u *upload) resume(ctx context.Context) (advanced bool, err error) {
	d, inBlocks := u.dest, u.dest.client.server.takesBlocks()
	kept, err := u.kept(ctx, inBlocks)
	if err != nil {
		return false, err
	}
	advanced = kept.Len() > u.held
	u.held, u.unsent = max(u.held, kept.Len()), u.entry.Size-kept.Len()
	if u.feed != nil {
		u.feed.Want(kept.Complement(u.entry.Size))
	}
	if len(kept) > 0 && u.unsent == 0 {
		return advanced, nil
	}
	err = d.client.withTransferToken(ctx, func() error {
		return d.client.withSession(d.client.cleanupCtx, func(s *session) error { return u.send(ctx, s, kept, inBlocks) })
	})
	_, refused := errors.AsType[reply](err)
	lost, isTransient := errors.AsType[*transientError](err)
	switch {
	case inBlocks && !d.client.server.takesBlocks(): // What it holds may have gaps, and the name says so.
		u.restart()
	case len(kept) == 0 && u.refusesOverwrite(err):
		d.metadata.noOverwrites.Store(true)
		u.restart()
		return advanced, &transientError{cause: err.Error(), harmless: true}
	case len(kept) == 0 || ctx.Err() != nil:
	case refused && !lacksRoom(err), // Many servers allow no restart of an upload.
		isTransient && !lost.unreachable && u.fromElsewhere && !advanced: // The dead job's session may still have it locked.
		u.restart()
		return advanced, &transientError{cause: err.Error(), harmless: true}
	}
	return advanced, err
}

// send is one transfer. The end of ctx cuts only its data connections, and send still waits for the server's last reply.
// Otherwise the server could make the file after another session has removed it.
func (u *upload) send(ctx context.Context, s *session, kept ranges.Set, inBlocks bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, s.resetData)
	defer func() { s.unusable = !stop() || s.unusable }()
	u.begun = true
	u.shield = nil
	switch {
	case u.shielded == u.name && len(kept) > 0, !u.isExposed():
	case len(kept) == 0 && u.dest.metadata.noOverwrites.Load():
		u.shield = u.newShield(ctx)
		defer u.shield.close()
	default:
		if err := u.shieldFirst(ctx, s, kept, inBlocks); err != nil {
			return err
		}
	}
	return u.transfer(ctx, s, kept, inBlocks)
}

func (u *upload) transfer(ctx context.Context, s *session, kept ranges.Set, inBlocks bool) error {
	if inBlocks {
		return u.sendBlocks(ctx, s, kept)
	}
	return u.sendStream(ctx, s, kept.Len())
}

// kept returns the ranges that the server has of the file. After a stream that is the file's first part. After blocks, checksums must tell.
func (u *upload) kept(ctx context.Context, inBlocks bool) (ranges.Set, error) {
	d := u.dest
	if !u.begun || u.entry.Size == 0 || !inBlocks && !d.client.server.restarts() {
		return nil, nil
	}
	size, err := u.sizeOnServer(ctx)
	if err != nil || size <= 0 || size > u.entry.Size {
		return nil, err
	} else if !inBlocks {
		return ranges.Whole(size), nil
	}
	found, _, err := u.compare(ctx, size)
	if err != nil || found.Unproved {
		return nil, err
	}
	return found.Wrong.Complement(size), nil
}

// sizeOnServer returns ftpwire.Unknown if the server does not tell, or cannot be asked.
func (u *upload) sizeOnServer(ctx context.Context) (int64, error) {
	have := node{Size: ftpwire.Unknown}
	r, err := u.dest.client.ask(ctx, "SIZE "+u.file())
	have.takeSize(r)
	return have.Size, err
}

// compare checks the first size bytes of the staged file against the source, each hashed where it lies.
// Then it sends further commands, for a small file in the same batch, and returns their replies.
func (u *upload) compare(ctx context.Context, size int64, then ...string) (found storage.Comparison, replies []reply, err error) {
	d := u.dest
	found.Unproved = d.client.server.sum == nil
	if !found.Unproved && size > 0 {
		found, err = storage.CompareDigests(ctx, d.Caps().Streaming, size, u.feed.Digest, func(ctx context.Context, piece ranges.Range) (digest []byte, err error) {
			if piece.Len() == size {
				digest, replies, err = d.client.digest(ctx, u.file(), piece, then...)
			} else {
				digest, _, err = d.client.digest(ctx, u.file(), piece)
			}
			return digest, err
		})
	}
	if err == nil && len(replies) < len(then) {
		replies, err = d.client.exchange(ctx, then...)
	}
	return found, replies, err
}

// pump writes parts until none is left, each behind a header if it is a block. Several may run at once.
func (u *upload) pump(ctx context.Context, to *dataConn, asBlocks bool) error {
	if u.feed == nil {
		return nil
	}
	var header [ftpwire.HeaderLen]byte
	write := func(part []byte, offset int64) error {
		defer u.shield.noteSent(len(part))
		if !asBlocks {
			return to.write(part)
		}
		ftpwire.Header{Count: int64(len(part)), Offset: offset}.Put(header[:])
		return to.write(header[:], part)
	}
	for {
		if err := u.feed.Next(ctx, write); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// sendStream restarts with REST rather than APPE, so that what a cut session still writes lands where it belongs.
func (u *upload) sendStream(ctx context.Context, s *session, from int64) error {
	var prelude []string
	if from > 0 {
		prelude = []string{fmt.Sprintf("REST %d", from)}
	}
	var accepted bool
	err := s.stream(s.cleanupCtx, prelude, "STOR "+u.file(), func(data *dataConn) error {
		accepted = true
		data.tuneForSending()
		return u.pump(ctx, data, false)
	})
	if r, refused := errors.AsType[reply](err); refused && accepted && r.code == 451 {
		return writeError{r}
	}
	return err
}
