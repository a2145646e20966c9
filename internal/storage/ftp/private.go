package ftp

import (
	"context"
	"sync"
	"sync/atomic"

	"haul/internal/job"
)

// FTP cannot make a name with a mode, and a server's default usually lets everyone read. This file keeps what is
// private at the source from lying open on the server until its real mode is set.

const (
	ownerRW, ownerRWX = 0o600, 0o700
	// shieldAfter is how much of a file is sent before it is shielded. The server has made the file by then,
	// and a shorter one gets its real mode about as soon.
	shieldAfter = resumable / 2
)

// shieldDir returns the command that closes a new directory which only its owner may enter, or else none.
// One that admits a group waits for FinishDir, since SITE CHMOD clears the setgid bit by which its files get that group.
func (d *Dest) shieldDir(e *job.Entry) []string {
	if e.Mode&0o077 != 0 || !d.setsModeOf(e) {
		return nil
	}
	return []string{modeCommand(d.locate(e.Path), ownerRWX)}
}

// shield narrows the mode of a staged file during one transfer, through another session. The transfer does not
// wait for that, since the server may allow no second session. A nil shield does nothing.
type shield struct {
	sent   atomic.Int64
	start  func()
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// newShield returns nil for a file that everyone may read. The caller must call close.
func (u *upload) newShield(ctx context.Context) *shield {
	const groupAndOthersRead = 0o044
	if u.entry.Mode&groupAndOthersRead == groupAndOthersRead || u.dest.metadata.noModes.Load() {
		return nil
	}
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
