// Package ftp makes an FTP, FTPS or GridFTP server the source or the destination of a job.
//
// A Client owns the sessions with one server. A Source is a storage.Source on that server, and a Dest is a
// storage.WriteFS. Both stream: see storage.Downloader and storage.Uploader.
//
// A batch is a group of commands that are sent before any of their replies is read, and so take one round trip.
package ftp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/job"
	"haul/internal/retry"
	"haul/internal/storage"
)

const (
	// Unless the user says, there is a session for each sessionEvery of round trip.
	fewestSessions, mostSessions = 4, 16
	sessionEvery                 = 4 * time.Millisecond
	// growEvery is how often one more session is tried on a server that has refused some.
	growEvery = 30 * time.Second

	// maxAttempts is how often a request may fail without progress, on a server that still accepts logins.
	maxAttempts = 4
	// cleanupTimeout is how long an interrupted job may take to publish and to remove its files.
	cleanupTimeout = 3 * time.Second
)

// Options say how to reach a server.
type Options struct {
	// Address is host:port, and URL the server's top as messages name it, without a final slash.
	Address, URL   string
	User, Password string
	// TLS is nil for plain FTP. With Implicit it begins before the greeting.
	TLS      *tls.Config
	Implicit bool
	// Sessions is the most logins at once. Zero goes by the round trip.
	Sessions int
	// RetryFor is how long a request waits for a server that is lost.
	RetryFor time.Duration
	// Notice must be safe for concurrent use.
	Notice func(text string)
}

// Client is a storage.Backend, and a pool of sessions with one server. It is safe for concurrent use.
type Client struct {
	Options
	// interrupted is closed when the job's context ends.
	interrupted <-chan struct{}
	// cleanupCtx ends cleanupTimeout later. It is the context of the commands that make, give or remove a name,
	// whose outcome must be known even if the caller's own context has ended.
	cleanupCtx    context.Context
	cancelCleanup func()
	server        features
	// sessionTokens has a token for each session that may be used. transferTokens has one fewer, for the sessions that
	// may move or hash data. The spare session keeps listings and renames from waiting behind long transfers.
	sessionTokens, transferTokens chan struct{}
	// waitingHashes has no buffer, so its senders are still free to take a token.
	waitingHashes chan hashRequest

	// hadData says that a data connection has been made.
	hadData    atomic.Bool
	noticed    sync.Map
	confusions confusions

	reminding sync.Mutex
	reminder  retry.Reminder

	mu   sync.Mutex
	idle []*session
	// open counts the sessions, those that are logging in too, and peak the most that were logged in.
	open, loggedIn, peak int
	// withheld counts the tokens that are out of use because the server has refused a further session, most recently at refusedAt.
	withheld  int
	refusedAt time.Time
	// down says that no login at all succeeds, and denials how often the password was refused meanwhile.
	down    bool
	denials int
	failure error
}

// Dial logs in once. The client serves one job, whose context is ctx, and must be closed.
func Dial(ctx context.Context, o Options) (*Client, error) {
	c := &Client{Options: o, interrupted: ctx.Done(), waitingHashes: make(chan hashRequest)}
	c.confusions.client = c
	first, err := c.logIn(ctx, true)
	if err != nil {
		return nil, c.loginError(err)
	}
	if c.Sessions == 0 {
		c.Sessions = min(max(int(first.rtt/sessionEvery), fewestSessions), mostSessions)
	}
	c.sessionTokens, c.transferTokens = tokens(c.Sessions), tokens(max(c.Sessions-1, 1))
	c.idle, c.open, c.loggedIn, c.peak = []*session{first}, 1, 1, 1
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(cleanupTimeout, cancel) })
	c.cleanupCtx, c.cancelCleanup = life, func() { stop(); cancel() }
	return c, nil
}

func tokens(n int) chan struct{} {
	all := make(chan struct{}, n)
	for range n {
		all <- struct{}{}
	}
	return all
}

// Close ends the sessions. None may be in use.
func (c *Client) Close() {
	c.cancelCleanup()
	c.confusions.listed.close()
	c.confusions.readChecks.close()
	for _, s := range c.idle {
		_ = s.send("QUIT") // The server copes without it.
		s.close()
	}
}

// Optional implements storage.Backend.
func (c *Client) Optional() storage.BackendOptional {
	return storage.BackendOptional{Renamer: renamer{c}}
}

// Err is why the server was given up, if it was.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.failure
}

// Peak is the most sessions that were logged in at once.
func (c *Client) Peak() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peak
}

func (c *Client) noticeOnce(topic, text string) {
	if _, told := c.noticed.LoadOrStore(topic, true); !told {
		c.Notice(text)
	}
}

// absolute returns the server's path for the path in a location, which begins at the server's top or, with ~, in the login's directory.
func (c *Client) absolute(operand string) string {
	if rest, ok := strings.CutPrefix(operand+"/", "~/"); ok {
		return path.Join("/", c.server.home, rest)
	}
	return path.Join("/", operand)
}

// giveUp makes every later request fail too.
func (c *Client) giveUp(cause *job.Error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failure = storage.Fatal(cause)
	}
	return c.failure
}

// acquire returns a session for the caller alone. A server that refuses one more is not asked for it again soon.
func (c *Client) acquire(ctx context.Context) (*session, error) {
	for {
		select {
		case <-c.sessionTokens:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if s := c.takeIdle(); s != nil {
			return s, nil
		}
		s, err := c.logIn(ctx, false)
		withheld := c.noteLogin(ctx, err)
		switch {
		case err == nil:
			return s, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !withheld:
			return nil, c.loginFailure(err)
		}
	}
}

// takeIdle returns an idle session. If there is none it returns nil, and counts the session that the caller is about to open.
func (c *Client) takeIdle() *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.idle) == 0 {
		c.open++
		return nil
	}
	s := c.idle[len(c.idle)-1]
	c.idle, s.wasIdle = c.idle[:len(c.idle)-1], true
	return s
}

// noteLogin takes the outcome of a login, and after a failure the caller's token too. If other
// sessions are open, it withholds that token and reports true: the caller should wait for one of those.
func (c *Client) noteLogin(ctx context.Context, err error) (withheld bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.loggedIn++
		for ; c.down && c.withheld > 0; c.withheld-- {
			c.sessionTokens <- struct{}{}
		}
		c.peak, c.down, c.denials = max(c.peak, c.loggedIn), false, 0
		return false
	}
	c.open--
	switch {
	case ctx.Err() != nil: // A login that was given up says nothing about the server.
	case c.open == 0 || c.withheld == c.Sessions-1:
		c.down = true
	default:
		c.withheld, c.refusedAt = c.withheld+1, time.Now()
		return true
	}
	c.sessionTokens <- struct{}{}
	return false
}

// loginFailure returns the error for a server at which no login succeeds. A refused password counts as
// final only after several tries, because some servers report their limit on sessions in the same words.
func (c *Client) loginFailure(err error) error {
	failure := c.loginError(err)
	c.mu.Lock()
	if failure.Code != job.ErrConnection {
		c.denials++
	}
	hopeless := c.denials > maxAttempts
	c.mu.Unlock()
	if hopeless {
		return c.giveUp(failure)
	}
	return &transientError{cause: failure.Cause, unreachable: true}
}

func (c *Client) release(s *session, sound bool) {
	if !sound {
		s.close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if sound {
		c.idle = append(c.idle, s)
	} else {
		c.open, c.loggedIn = c.open-1, c.loggedIn-1
	}
	c.sessionTokens <- struct{}{}
	if c.withheld > 0 && time.Since(c.refusedAt) > growEvery {
		c.withheld, c.refusedAt = c.withheld-1, time.Now()
		c.sessionTokens <- struct{}{}
	}
}

// withSession lends a session to use, which must not ask for another.
func (c *Client) withSession(ctx context.Context, use func(*session) error) error {
	s, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, s.close)
	err = use(s)
	if lost, ok := errors.AsType[*transientError](err); ok && s.wasIdle {
		lost.harmless = true // The server has ended an idle session.
	}
	c.release(s, stop() && !s.unusable && s.pendingReplies == 0)
	return err
}

// retryWithSession repeats withSession after each transient error, so use must be safe to repeat.
func (c *Client) retryWithSession(ctx context.Context, use func(*session) error) error {
	return c.retry(ctx, func() (bool, error) { return false, c.withSession(ctx, use) })
}

// exchange sends commands in one batch on any session, and returns their replies.
func (c *Client) exchange(ctx context.Context, commands ...string) (replies []reply, err error) {
	if len(commands) == 0 {
		return nil, nil
	}
	err = c.retry(ctx, func() (_ bool, err error) {
		replies, err = c.exchangeOnce(ctx, commands)
		return false, err
	})
	return replies, err
}

// ask is exchange for one command. A refusal is a reply, and no error.
func (c *Client) ask(ctx context.Context, command string) (reply, error) {
	replies, err := c.exchange(ctx, command)
	if err != nil {
		return reply{}, err
	}
	return replies[0], nil
}

// exchangeOnce is exchange without a second attempt.
func (c *Client) exchangeOnce(ctx context.Context, commands []string) (replies []reply, err error) {
	err = c.withSession(ctx, func(s *session) (err error) {
		replies, err = s.exchange(commands...)
		return err
	})
	return replies, err
}

// withTransferToken runs work, which may occupy a session for long, while it holds one of the transferTokens.
func (c *Client) withTransferToken(ctx context.Context, work func() error) error {
	select {
	case <-c.transferTokens:
		defer func() { c.transferTokens <- struct{}{} }()
		return work()
	case <-ctx.Done():
		return errInterrupted
	}
}

var errInterrupted = storage.Fatal(&job.Error{Code: job.ErrConnection, Cause: "the job was interrupted"})

// retry calls try until it ends without a transientError. It waits up to RetryFor for a server that cannot be reached, and
// then ends the job. A request that keeps failing without progress, although the server accepts logins, fails alone.
func (c *Client) retry(ctx context.Context, try func() (advanced bool, err error)) error {
	var lostAt time.Time
	var failures, harmless int
	var backoff retry.Backoff
	for c.Err() == nil {
		advanced, err := try()
		lost, isTransient := errors.AsType[*transientError](err)
		switch {
		case err != nil && ctx.Err() != nil:
			return errInterrupted
		case !isTransient:
			return err
		case lost.harmless && harmless <= c.Sessions:
			harmless++
			continue
		case advanced:
			backoff.Reset()
			failures, harmless = 0, 0
		}
		if lostAt.IsZero() || !lost.unreachable {
			lostAt = time.Now()
		}
		left := c.RetryFor - time.Since(lostAt)
		if left <= 0 {
			return c.giveUp(retry.GaveUp(c.URL+"/", lost.cause, c.RetryFor))
		}
		if lost.unreachable {
			c.remind(lost, left)
		} else {
			failures++
		}
		if failures == maxAttempts {
			return fmt.Errorf("%s, each of %d times", lost.cause, failures)
		}
		select {
		case <-ctx.Done():
			return errInterrupted
		case <-c.interrupted:
			return errInterrupted
		case <-time.After(min(backoff.Next(), left)):
		}
	}
	return c.Err()
}

func (c *Client) remind(lost *transientError, left time.Duration) {
	c.reminding.Lock()
	defer c.reminding.Unlock()
	c.reminder.Remind(c.Notice, retry.Reconnecting(lost.cause, left))
}

// caps are those of a Source and of a Dest. Nothing is durable, since FTP has no command that syncs.
func (c *Client) caps(spec *job.Spec) storage.Caps {
	streaming := job.Streaming{Streams: cap(c.transferTokens), RangeReads: c.server.readsRanges()}
	if sum := c.server.sum; sum != nil {
		streaming.Digest, streaming.RangeDigests = sum.algorithm, sum.ranged
	}
	inFlight := c.Sessions
	if !spec.Writes() && c.server.sum != nil { // Such a job mainly asks for checksums, and needs enough to fill their batches.
		inFlight *= hashesTogether
	}
	return storage.Caps{IO: inFlight, Metadata: c.Sessions, SlowOpen: true, Streaming: streaming}
}
