package ftpsession

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxLine holds the longest path, or the ranges of a restart.
	maxLine = 16 << 10
	// maxWaiting is how many commands are read ahead of their turn. Further ones stay in the socket.
	maxWaiting = 128
)

// request is a line that the client has sent.
type request struct {
	verb, arg string
	tooLong   bool
}

// control is the control connection. Only Serve's goroutine takes requests from it, and any may send replies.
type control struct {
	conn     net.Conn
	timing   timing
	draining <-chan struct{}
	// hangUp ends the session.
	hangUp context.CancelCauseFunc

	// requests is closed when the client has left. waiting are those that came while a slow command ran.
	requests <-chan request
	waiting  []request
	sending  sync.Mutex
}

// readRequests reads lines until the client quits or leaves. It drops a last line that is cut short, which may name
// another file than was meant.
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

// parseRequest keeps the argument as it is, with all its spaces. It drops the Telnet signals that come before a verb, and
// undoes the doubling of Telnet's escape byte in a name.
func parseRequest(line string) request {
	for line != "" && (line[0] >= 0xf0 || line[0] == ' ') {
		line = line[1:]
	}
	verb, arg, _ := strings.Cut(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), " ")
	return request{verb: strings.ToUpper(verb), arg: strings.ReplaceAll(arg, "\xff\xff", "\xff")}
}

// next returns the command whose turn it is, or ends the session.
func (c *control) next(ctx context.Context) (r request) {
	requests := c.requests
	select {
	case <-c.draining:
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
	case <-c.draining:
		c.send(&reply{421, "The server is stopping; connect again later"})
	case <-time.After(c.timing.idle):
		c.send(replyf(421, "No command for %v; connect again", c.timing.idle))
	case <-ctx.Done():
	}
	c.hangUp(errQuit)
	return r
}

// runSlow runs a slow command, and goes on reading requests meanwhile. It answers STAT at once, from moved. ABOR cancels
// the command at once, and then waits for its turn like any other request.
func (c *control) runSlow(ctx context.Context, moved *atomic.Int64, slow func(context.Context) *reply) *reply {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	moved.Store(0)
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
				cancel(errClientLeft)
				requests, c.waiting = nil, nil
			case r == request{verb: "STAT"} && len(c.waiting) == 0:
				c.send(replyf(213, "%d bytes have moved so far", moved.Load()))
			case r.verb == "ABOR":
				cancel(errAborted)
				fallthrough
			default:
				c.waiting = append(c.waiting, r)
			}
		}
	}
}

// send is safe for concurrent use. A reply that cannot be sent ends the session.
func (c *control) send(r *reply) {
	c.sending.Lock()
	defer c.sending.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.timing.stall)) // If the connection is closed, the write fails.
	if _, err := io.WriteString(c.conn, r.String()); err != nil {
		c.hangUp(errQuit)
	}
}
