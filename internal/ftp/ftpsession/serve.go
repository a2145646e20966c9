package ftpsession

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"haul/internal/ftp/ftpwire"
	"haul/internal/ranges"
)

const (
	// maxLine holds the longest path, or the ranges of a restart.
	maxLine = 16 << 10
	// maxWaiting commands are read ahead of their turn. Then the client is held back.
	maxWaiting = 128
)

// timing is a session's patience.
type timing struct {
	// idle is between commands, and stall without a byte of a transfer or a reply.
	idle, stall time.Duration
	// checkpoint is how often an upload is flushed and its markers are sent.
	checkpoint time.Duration
	// doubt is how long the end of a stream waits for a sign that it was a cut.
	// graveDoubt replaces it if a longer file would be lost, and allows for a sign that has to be sent again.
	doubt, graveDoubt time.Duration
	// secondTry is how long a transfer awaits another connection, once one has failed at TLS. That may have been
	// a stranger's. And lftp drops a connection that it no longer needs, and then waits for its transfer's reply.
	secondTry time.Duration
}

var defaultTiming = timing{
	idle: 15 * time.Minute, stall: 5 * time.Minute, checkpoint: 5 * time.Second,
	doubt: 30 * time.Millisecond, graveDoubt: time.Second, secondTry: 3 * time.Second,
}

var (
	errQuit     = errors.New("the session is over")
	errAborted  = &reply{426, "The client has aborted the transfer"}
	errDeparted = &reply{426, "The control connection has ended"}
)

// request is a line that the client has sent.
type request struct {
	verb, arg string
	tooLong   bool
}

// conversation is a session's state. One command runs at a time and owns it.
// While a slow one does, Serve's goroutine uses only the first group.
type conversation struct {
	*Session
	requests <-chan request // closed when the client has left
	waiting  []request
	replying sync.Mutex
	hangUp   context.CancelCauseFunc
	meter    meter

	local, client netip.Addr
	dir           string
	ascii         bool
	blockMode     bool
	protect       bool
	onlyEPSV      bool
	parallelism   int
	facts         []string
	data          channels
	// unresumed counts the latest transfers that have failed with errUnresumed.
	unresumed int
	// These hold for the next transfer.
	restart   ranges.Set
	allocated int64
	// renameFrom holds for the next command, and told until the session changes a file.
	renameFrom string
	told       toldSize
}

// Serve answers commands until the client quits or leaves, which is no error. It closes Control.
func (s *Session) Serve(ctx context.Context) error {
	s.timing = cmp.Or(s.timing, defaultTiming)
	session, hangUp := context.WithCancelCause(ctx)
	requests := make(chan request)
	c := &conversation{
		Session: s, requests: requests, hangUp: hangUp,
		local: hostOf(s.Control.LocalAddr()), client: hostOf(s.Control.RemoteAddr()),
		dir: "/", protect: s.Protected && s.Secure != nil, parallelism: 1, facts: ftpwire.FactNames(),
	}
	var helpers sync.WaitGroup
	helpers.Go(func() { readRequests(session, s.Control, requests) })
	helpers.Go(func() { <-session.Done(); s.Control.Close() })
	for session.Err() == nil {
		c.run(session, c.next(session))
	}
	c.data.close()
	helpers.Wait()
	if err := context.Cause(session); !errors.Is(err, errQuit) {
		return err
	}
	return nil
}

func hostOf(address net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(address.String()) // one that is not valid matches no data connection
	return parsed.Addr().Unmap()
}

// readRequests drops a last line that has no end, as it may name another file than was meant.
func readRequests(ctx context.Context, control net.Conn, requests chan<- request) {
	for in := bufio.NewReaderSize(control, maxLine); ; {
		line, err := in.ReadSlice('\n')
		r := parseRequest(string(line))
		if errors.Is(err, bufio.ErrBufferFull) {
			r = request{tooLong: true}
		} else if err != nil {
			close(requests)
			return
		}
		select {
		case requests <- r:
		case <-ctx.Done():
			return
		}
		// A client that closes after QUIT has not abandoned its transfer.
		if r.tooLong || r.verb == "QUIT" {
			return
		}
	}
}

// parseRequest takes the argument as it is, spaces and all. Telnet's signals come
// before a verb, and its escape byte may be doubled in a name.
func parseRequest(line string) request {
	for line != "" && (line[0] >= 0xf0 || line[0] == ' ') {
		line = line[1:]
	}
	verb, arg, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), " ")
	return request{verb: strings.ToUpper(verb), arg: strings.ReplaceAll(arg, "\xff\xff", "\xff")}
}

// next returns the command whose turn it is, or ends the session.
func (c *conversation) next(ctx context.Context) (r request) {
	requests := c.requests
	select {
	case <-c.Draining:
		requests = nil
	default:
		if len(c.waiting) > 0 {
			r, c.waiting = c.waiting[0], c.waiting[1:]
			return r
		}
	}
	select {
	case r, ok := <-requests:
		if ok {
			return r
		}
	case <-c.Draining:
		c.send(&reply{421, "The server is stopping; connect again later"})
	case <-time.After(c.timing.idle):
		c.send(replyf(421, "No command for %v; connect again", c.timing.idle))
	case <-ctx.Done():
	}
	c.hangUp(errQuit)
	return r
}

func (c *conversation) run(ctx context.Context, r request) {
	if ctx.Err() != nil {
		return
	}
	if r.verb != "RNTO" {
		c.renameFrom = ""
	}
	var answer *reply
	switch command, known := commands[r.verb]; {
	case r.tooLong:
		answer = replyf(500, "A command may be %d bytes long at most", maxLine)
	case !known:
		answer = replyf(500, "Unknown command %.20s; try HELP", r.verb)
	case command.quick != nil:
		answer = command.quick(c, ctx, r.arg)
	default:
		answer = c.attend(ctx, func(ctx context.Context) *reply { return command.slow(c, ctx, r.arg) })
		if command.usesData {
			defer c.endTransfer(answer)
			answer = c.countUnresumed(answer)
		}
	}
	c.send(answer)
	if r.tooLong || r.verb == "QUIT" || c.unresumed == maxUnresumed {
		c.hangUp(errQuit)
	}
}

// attend goes on reading commands while a slow one runs. All but STAT wait for their turn, even ABOR for its reply.
func (c *conversation) attend(ctx context.Context, slow func(context.Context) *reply) *reply {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.meter.moved.Store(0)
	if slices.ContainsFunc(c.waiting, func(r request) bool { return r.verb == "ABOR" }) {
		cancel(errAborted)
	}
	done := make(chan *reply)
	go func() { done <- slow(ctx) }()
	for requests := c.requests; ; {
		if len(c.waiting) >= maxWaiting {
			requests = nil
		}
		select {
		case answer := <-done:
			return answer
		case r, ok := <-requests:
			switch {
			case !ok:
				cancel(errDeparted)
				requests, c.waiting = nil, nil
			case r == request{verb: "STAT"} && len(c.waiting) == 0:
				c.send(replyf(213, "%d bytes have moved so far", c.meter.moved.Load()))
			case r.verb == "ABOR":
				cancel(errAborted)
				fallthrough
			default:
				c.waiting = append(c.waiting, r)
			}
		}
	}
}
