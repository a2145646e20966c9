package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"haul/internal/ftp/ftpwire"
)

// timing holds a session's time limits, so that tests can shorten them.
type timing struct {
	// idle is the longest wait for a command. stall is the longest that a transfer or a reply may move no byte.
	idle, stall time.Duration
	// checkpoint is how often an upload is synced and its markers are sent.
	checkpoint time.Duration
	// abortWait is how long an uploaded stream that has ended waits for a sign that the client has in fact aborted it.
	// longAbortWait replaces it if the upload would replace a longer file. It leaves time for TCP to retransmit that sign.
	abortWait, longAbortWait time.Duration
	// secondTry is how long a transfer waits for another connection once one has failed at TLS. The failed one may have been
	// someone else's. The wait cannot be endless, since lftp drops a connection that it no longer needs, and then waits for
	// the transfer's reply.
	secondTry time.Duration
}

var defaultTiming = timing{
	idle: 15 * time.Minute, stall: 5 * time.Minute, checkpoint: 5 * time.Second,
	abortWait: 30 * time.Millisecond, longAbortWait: time.Second, secondTry: 3 * time.Second,
}

var (
	errQuit       = errors.New("the session is over")
	errAborted    = &reply{426, "The client has aborted the transfer"}
	errClientLeft = &reply{426, "The control connection has ended"}
)

// conversation connects the parts of a session, and hands each command to the part that handles it.
// One command runs at a time. While a slow one runs, Serve's goroutine uses only the control connection.
type conversation struct {
	session   *Session
	commands  map[string]command
	control   *control
	data      *dataConns
	files     *files
	transfers *transfers
	listings  *listings
}

func newConversation(s *Session, control *control) *conversation {
	c := &conversation{session: s, control: control, files: &files{login: &s.Login, dir: "/"}}
	c.data = &dataConns{
		session: s, local: hostOf(s.Control.LocalAddr()), client: hostOf(s.Control.RemoteAddr()),
		protect: s.Protected && s.Secure != nil, parallelism: 1,
	}
	c.transfers = &transfers{session: s, control: control, data: c.data, files: c.files}
	c.listings = &listings{files: c.files, transfers: c.transfers, facts: ftpwire.FactNames()}
	c.commands = c.commandTable()
	return c
}

// Serve answers commands until the client quits or leaves, which is no error. It closes Control.
func (s *Session) Serve(ctx context.Context) error {
	s.timing = cmp.Or(s.timing, defaultTiming)
	s.View = s.View.WithHistory()
	session, hangUp := context.WithCancelCause(ctx)
	requests := make(chan request)
	c := newConversation(s, &control{conn: s.Control, timing: s.timing, draining: s.Draining, hangUp: hangUp, requests: requests})
	var helpers sync.WaitGroup
	helpers.Go(func() { readRequests(session, s.Control, requests) })
	helpers.Go(func() { <-session.Done(); s.Control.Close() })
	for session.Err() == nil {
		c.run(session, c.control.next(session))
	}
	c.data.close()
	helpers.Wait()
	if err := context.Cause(session); !errors.Is(err, errQuit) {
		return err
	}
	return nil
}

func hostOf(address net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address.String()) // An invalid address matches no data connection.
	return parsed.Addr().Unmap()
}

func (c *conversation) run(ctx context.Context, r request) {
	if ctx.Err() != nil {
		return
	}
	if r.verb != "RNTO" {
		c.files.renameFrom = ""
	}
	var answer *reply
	command, known := c.commands[r.verb]
	switch {
	case r.tooLong:
		answer = replyf(500, "A command may be %d bytes long at most", maxLine)
	case !known:
		answer = replyf(500, "Unknown command %.20s; try HELP", r.verb)
	case command.quick != nil:
		answer = command.quick(ctx, r.arg)
	default:
		answer = c.control.runSlow(ctx, &c.transfers.moved, func(ctx context.Context) *reply { return command.slow(ctx, r.arg) })
		if command.usesData {
			defer c.transfers.endTransfer(answer)
			answer = c.transfers.countUnresumed(answer)
		}
	}
	c.control.send(answer)
	if r.tooLong || r.verb == "QUIT" || c.transfers.unresumed == maxUnresumed {
		c.control.hangUp(errQuit)
	}
}
