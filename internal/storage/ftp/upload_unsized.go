package ftp

import (
	"bytes"
	"context"
	"errors"
	"hash"

	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// replaySize is how much of a stream is kept after it has been sent. It covers what
// the sockets at both ends may hold, and so lose, when a transfer is cut.
const replaySize = 64 << 20

var (
	errCannotReplay  = errors.New("the transfer was cut, and the server cannot carry on from what this host still holds of the stream; run the whole command again")
	errStreamDiffers = errors.New("the server's checksum or size differs from that of the stream; run the whole command again")
)

// runUnsized sends a stream in one transfer. A server cuts that if the stream pauses for long, so it carries on after a cut as a file does.
func (u *upload) runUnsized(ctx context.Context) error {
	d, e := u.dest, u.entry
	stream := &replay{Feed: u.feed, digest: storage.NewDigest(d.Caps().Streaming.Digest)}
	u.feed = stream
	err := d.client.retry(ctx, func() (bool, error) { return u.resumeUnsized(ctx, stream) })
	if err == nil {
		err = u.checkUnsized(ctx, stream)
	}
	if err != nil {
		return d.client.userError(d.locate(e.Path), "write it", err)
	}
	dir, _ := job.Split(e.Path)
	d.catalog.put(dir, &node{Name: []byte(u.name), Size: stream.length, Mode: ftpwire.Unknown, InexactTime: true, Origin: []byte(e.Path)})
	u.whole = true
	return nil
}

// resumeUnsized sends what the server lacks. It reports progress if the transfer has taken more of the stream.
func (u *upload) resumeUnsized(ctx context.Context, stream *replay) (advanced bool, err error) {
	client := u.dest.client
	var stored int64
	if u.begun && client.server.restarts() {
		stored, err = u.sizeOnServer(ctx)
	}
	if err != nil {
		return false, err
	}
	stored = max(stored, 0)
	if stored > stream.length || stored < stream.length-replaySize {
		return false, errCannotReplay
	}
	if u.begun && stored == 0 {
		u.restart()
	}
	stream.next = stored
	before := stream.length
	err = client.withTransferToken(ctx, func() error {
		return client.withSession(client.cleanupCtx, func(s *session) error { return u.send(ctx, s, ranges.Whole(stored), false) })
	})
	if stored == 0 && u.refusesOverwrite(err) {
		u.dest.metadata.noOverwrites.Store(true)
		err = &transientError{cause: err.Error(), harmless: true}
	}
	return stream.length > before, err
}

// checkUnsized compares the staged file with what has been sent, and sets its mode.
func (u *upload) checkUnsized(ctx context.Context, stream *replay) (err error) {
	d, file := u.dest, u.file()
	commands := []string{"SIZE " + file, modeCommand(file, u.entry.Mode)}
	var digest []byte
	var replies []reply
	if stream.digest != nil && stream.length > 0 {
		digest, replies, err = d.client.digest(ctx, file, ranges.Range{End: stream.length}, commands...)
	} else {
		replies, err = d.client.exchange(ctx, commands...)
	}
	if err != nil {
		return err
	}
	if replies[0].code == 550 && d.client.server.has("SIZE") {
		return replies[0]
	}
	stored := node{Size: stream.length}
	stored.takeSize(replies[0])
	if stored.Size != stream.length || digest != nil && !bytes.Equal(digest, stream.digest.Sum(nil)) {
		return errStreamDiffers
	}
	u.proved = digest != nil || stream.digest != nil && stream.length == 0
	d.noteMode(replies[1])
	return nil
}

// replay is a Feed that can go back by replaySize, although the Feed below it is read only once. One goroutine uses it at a time.
type replay struct {
	storage.Feed
	// digest is that of all the stream so far. It is nil if the server has no checksums.
	digest hash.Hash
	// length is how much has been taken from the Feed, and next is the offset of what Next returns.
	length, next int64
	// recent holds the latest bytes, each at its offset modulo replaySize. Its pages take memory only once they are written.
	recent []byte
}

func (r *replay) Next(ctx context.Context, use func(part []byte, offset int64) error) error {
	if r.next == r.length {
		if err := r.Feed.Next(ctx, r.remember); err != nil {
			return err
		}
	}
	start := r.next % replaySize
	part := r.recent[start:min(start+r.length-r.next, start+storage.StreamPart, replaySize)]
	if err := use(part, r.next); err != nil {
		return err
	}
	r.next += int64(len(part))
	return nil
}

func (r *replay) remember(part []byte, _ int64) error {
	if r.recent == nil {
		r.recent = make([]byte, replaySize)
	}
	if r.digest != nil {
		_, _ = r.digest.Write(part) // It never fails.
	}
	n := copy(r.recent[r.length%replaySize:], part)
	copy(r.recent, part[n:])
	r.length += int64(len(part))
	return nil
}
