package ftp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// firstWindow is how much ReadAt fetches at a new place in a file. That doubles while the reads are in order.
const firstWindow, widestWindow = 64 << 10, 8 << 20

// reader is a storage.Downloader for a file on the server.
type reader struct {
	client *Client
	// ctx is that of Open, and is for ReadAt.
	ctx  context.Context
	file string
	size int64
	// version is nil for a reader that takes whatever the file holds.
	version *storage.Info

	// mu guards the window, which holds the part of the file that begins at start.
	mu     sync.Mutex
	start  int64
	window []byte
}

func (c *Client) newReader(ctx context.Context, file string, version *storage.Info) (storage.Reader, error) {
	if err := c.checkName(file); err != nil {
		return nil, err
	}
	return &reader{client: c, ctx: ctx, file: file, size: version.Size, version: version}, nil
}

// takeFunc reads one part of a download, and returns its length.
type takeFunc = func(data io.Reader, offset int64) (int, error)

// Download carries on where it was after a cut.
func (r *reader) Download(ctx context.Context, within ranges.Range, take takeFunc) error {
	c := r.client
	err := c.withTransferToken(ctx, func() error { return r.fetch(ctx, within, take) })
	if errors.Is(err, storage.ErrChanged) { // A neighbour of another size looks like a change.
		err = cmp.Or(c.confusions.checkRead(ctx, r.file), err)
	}
	return c.userError(r.file, "read it", err)
}

// download is one range of a file on its way to take, in as many transfers as that needs.
type download struct {
	*reader
	take takeFunc
	// left is what take has yet to get.
	left ranges.Range
	// begun has what has arrived of the next part, so that even transfers shorter than a part make progress.
	// That costs a copy, and so is kept only once wasCut is set.
	begun  bytes.Buffer
	wasCut bool
}

// position is where the next transfer begins.
func (d *download) position() int64 { return d.left.Start + int64(d.begun.Len()) }

func (d *download) takePart(data io.Reader) error {
	if d.wasCut {
		data = io.MultiReader(bytes.NewReader(d.begun.Bytes()), io.TeeReader(data, &d.begun))
	}
	n, err := d.take(data, d.left.Start)
	d.left.Start += int64(n)
	d.begun.Next(n)
	return err
}

func (r *reader) fetch(ctx context.Context, within ranges.Range, take takeFunc) error {
	d := &download{reader: r, take: take, left: within}
	return r.client.retry(ctx, func() (advanced bool, err error) {
		if d.left.Len() == 0 { // Only the last reply was lost.
			return false, nil
		}
		if d.wasCut && r.version != nil { // What goes to a stream cannot be taken back, so two versions must never be joined.
			if _, err := r.Digest(ctx, "", within); err != nil {
				return false, err
			}
		}
		before := d.position()
		err = r.client.withSession(ctx, func(s *session) error { return d.retrieve(ctx, s) })
		advanced = d.position() > before
		switch {
		case err != nil || d.left.Len() == 0:
		case d.wasCut && !advanced:
			err = storage.ErrChanged
		default: // The server cannot know whether all has arrived.
			err = &transientError{cause: connectionLost(io.EOF).Error(), harmless: true}
		}
		d.wasCut = true
		return advanced, err
	})
}

// retrieve is one transfer. It may end early without an error.
func (d *download) retrieve(ctx context.Context, s *session) error {
	var prelude []string
	var skip int64
	from := d.position()
	// A transfer that is bounded ends with the range. Any other has to be broken off.
	command, bounded := "RETR "+d.file, d.left.End == d.size
	switch {
	case from == 0 && bounded:
	case !s.server.readsRanges():
		skip = from
	case s.server.has("ERET"):
		command, bounded = fmt.Sprintf("ERET P %d %d %s", from, d.left.End-from, d.file), true
	case from > 0:
		prelude = []string{fmt.Sprintf("REST %d", from)}
	}
	err := s.stream(ctx, prelude, command, func(data *dataConn) error {
		_, err := io.CopyN(io.Discard, data, skip)
		for d.left.Len() > 0 && err == nil {
			err = d.takePart(data)
		}
		if err == nil && !bounded {
			return errStopTransfer
		}
		if err == nil {
			_, err = io.CopyN(io.Discard, data, 1)
			err = cmp.Or(err, storage.ErrChanged) // The file has grown if there is a further byte.
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		}
		return err
	})
	if _, refused := errors.AsType[preludeError](err); refused {
		s.server.noRanges.Store(true)
		return &transientError{cause: err.Error(), harmless: true}
	} else if errors.Is(err, errStopTransfer) {
		return nil
	}
	return err
}

// Digest asks for the checksum and the file's version in one batch. It also refuses a file that the server may confuse with a neighbour.
func (r *reader) Digest(ctx context.Context, algorithm string, within ranges.Range) (digest []byte, err error) {
	c := r.client
	var replies []reply
	if sum := c.server.sum; sum != nil && sum.algorithm == algorithm && (sum.ranged || within.Len() == r.size) {
		digest, replies, err = c.digest(ctx, r.file, within, versionCommands(r.file)...)
	} else {
		replies, err = c.exchange(ctx, versionCommands(r.file)...)
	}
	if err == nil {
		err = c.confusions.checkRead(ctx, r.file)
	}
	if err == nil && c.changed(r.version, replies) {
		err = storage.ErrChanged
	}
	return digest, c.userError(r.file, "read it", err)
}

// changed reports whether a file is known to be no longer what was listed.
func (c *Client) changed(item *storage.Info, replies []reply) bool {
	now := nodeOfVersion("", replies)
	return replies[0].code == 550 && c.server.has("SIZE") ||
		now.Size != ftpwire.Unknown && now.Size != item.Size ||
		!now.InexactTime && now.Time.Sec != item.ModTime.Sec
}

// ReadAt takes a transfer for each read that lies outside the window.
func (r *reader) ReadAt(p []byte, offset int64) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	end := r.start + int64(len(r.window))
	if offset < r.start || offset+int64(len(p)) > end {
		width := firstWindow
		if offset >= r.start && offset <= end {
			width = min(max(2*len(r.window), firstWindow), widestWindow)
		}
		if err := r.moveWindow(offset, min(int64(max(width, len(p))), r.size-offset)); err != nil {
			return 0, r.client.userError(r.file, "read it", err)
		}
	}
	return copy(p, r.window[offset-r.start:]), nil
}

// moveWindow leaves the window as it is if it fails. The caller holds mu.
func (r *reader) moveWindow(start, length int64) error {
	window, within := make([]byte, length), ranges.Range{Start: start, End: start + length}
	err := r.fetch(r.ctx, within, func(data io.Reader, offset int64) (int, error) {
		return io.ReadFull(data, window[offset-start:])
	})
	if err == nil && r.version != nil {
		_, err = r.Digest(r.ctx, "", within)
	}
	if err == nil {
		r.start, r.window = start, window
	}
	return err
}

func (*reader) DataIn(r ranges.Range) (ranges.Set, error) { return ranges.Set{r}, nil }
func (*reader) Close() error                              { return nil }
