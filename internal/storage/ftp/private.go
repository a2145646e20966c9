package ftp

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"haul/internal/ranges"
	"haul/internal/storage"
)

// FTP cannot make a name with a mode, and a server's default usually lets everyone read. This file keeps what is
// private at the source from lying open on the server until its real mode is set.

const (
	ownerRW, ownerRWX = 0o600, 0o700
	// shieldAfter is how much of a file is sent before it is shielded. The server has made the file by then,
	// and a shorter one gets its real mode about as soon.
	shieldAfter = resumable / 2
)

// isExposed reports whether the server's default mode could let someone read the staged file who may not read the source.
func (u *upload) isExposed() bool {
	const groupReads, othersRead = 0o040, 0o004
	d, e := u.dest, u.entry
	switch {
	case !e.HasData() || d.metadata.noModes.Load():
		return false
	case e.Mode&groupReads == 0:
		return !d.isBarred(e.Path, storage.GroupBits|storage.OtherBits)
	default:
		return e.Mode&othersRead == 0 && !d.isBarred(e.Path, storage.OtherBits)
	}
}

// shieldFirst narrows the mode of the staged file before any data is sent. Unless something is kept, it stores an empty file for that.
func (u *upload) shieldFirst(ctx context.Context, s *session, kept ranges.Set, inBlocks bool) error {
	if len(kept) == 0 {
		empty := &upload{writer: u.writer}
		if err := empty.transfer(ctx, s, nil, inBlocks); err != nil {
			return err
		}
	}
	replies, err := s.exchange(modeCommand(u.file(), u.entry.Mode|ownerRW))
	if err != nil {
		return err
	}
	u.dest.noteMode(replies[0])
	u.shielded = u.name
	return nil
}

// refusesOverwrite reports whether a transfer has failed because shieldFirst had made its file.
func (u *upload) refusesOverwrite(err error) bool {
	r, refused := errors.AsType[reply](err)
	return refused && u.shielded == u.name && (r.code == 550 || r.code == 553) && !lacksRoom(err)
}

// shield serves in place of shieldFirst on a server that lets no file be overwritten. It narrows the mode during one transfer,
// through another session. The transfer does not wait for that, since there may be none. A nil shield does nothing.
type shield struct {
	sent   atomic.Int64
	start  func()
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// newShield returns a shield that the caller must close.
func (u *upload) newShield(ctx context.Context) *shield {
	u.dest.client.noticeOnce("overwrite", "private files have the server's default mode while their upload begins, since it lets no file be overwritten")
	ctx, cancel := context.WithCancel(ctx)
	s := &shield{cancel: cancel}
	client, command := u.dest.client, modeCommand(u.file(), u.entry.Mode|ownerRW)
	s.start = sync.OnceFunc(func() { s.tasks.Go(func() { client.tryCommand(ctx, command) }) })
	return s
}

// noteSent is safe for concurrent use.
func (s *shield) noteSent(bytes int) {
	if s != nil && s.sent.Add(int64(bytes)) >= shieldAfter {
		s.start()
	}
}

// close returns once the shield's command can no longer overtake a later one.
func (s *shield) close() {
	if s != nil {
		s.cancel()
		s.tasks.Wait()
	}
}

// tryCommand sends a command whose outcome does not matter, if it gets a session before ctx ends.
func (c *Client) tryCommand(ctx context.Context, command string) {
	s, err := c.acquire(ctx)
	if err != nil {
		return
	}
	stop := context.AfterFunc(c.cleanupCtx, s.close)
	_, _ = s.exchange(command) // The command for the real mode reports a refusal.
	c.release(s, stop() && !s.unusable && s.pendingReplies == 0)
}
