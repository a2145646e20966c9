package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/access"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

// marks keep a ring short, as each socket has a buffer of its own behind it.
var marks = pipeline.Marks{Low: 16, High: 32}

// loneRequest is long enough for storage to work on several parts of it at once.
const loneRequest = 4 << 20

// inOrder returns the requests for data that must keep its order. There is one at a time, so it is a long one.
func inOrder(r storage.Requests) storage.Requests {
	if r.Bytes > 0 {
		r.Bytes = max(r.Bytes, loneRequest)
	}
	r.InFlight = 1
	return r
}

// transfers runs a session's downloads, uploads and listings, one at a time. The command that runs owns it.
type transfers struct {
	session *Session
	control *control
	data    *dataConns
	files   *files

	ascii bool
	// restart and allocated are what REST and ALLO have said about the next transfer.
	restart   ranges.Set
	allocated int64
	// unresumed counts the latest transfers in a row that have failed with errUnresumed.
	unresumed int
	// moved counts the bytes of the running transfer, for any goroutine to read.
	moved atomic.Int64
}

// counted adds what is read to a count.
type counted struct {
	io.Reader
	moved *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.moved.Add(int64(n))
	return n, err
}

// connFailed turns the error of a data connection into a reply. It passes nil on.
func connFailed(err error) error {
	if err == nil {
		return nil
	}
	return replyf(426, "The data connection failed: %v", err)
}

// runFile runs a download or an upload through move, writes its audit record, and returns its last reply.
func (t *transfers) runFile(ctx context.Context, action, arg string, need access.Rights, move func(location) error) *reply {
	if arg == "" {
		return errNoPath
	}
	where := t.files.absolute(arg)
	var total atomic.Pointer[int64] // This keeps the final count, since the next command resets the running one.
	end := t.session.Begin(ctx, access.Activity{Action: action, Path: where, Moved: func() int64 {
		if final := total.Load(); final != nil {
			return *final
		}
		return t.moved.Load()
	}})
	err := t.files.at(ctx, where, need, func(p location) error {
		if t.ascii && (t.data.blockMode || len(t.restart) > 0) {
			return &reply{504, "MODE E and restarts need TYPE I"}
		} else if !t.data.blockMode && len(t.restart) > 0 && (len(t.restart) > 1 || t.restart[0].Start > 0) {
			return &reply{554, "A stream restarts at one offset; ranges need MODE E"}
		} else if err := t.data.checkReady(need == access.Read); err != nil {
			return err
		}
		return move(p)
	})
	moved := t.moved.Load()
	total.Store(&moved)
	summary := job.Summary{Files: 1, Bytes: moved, BytesSent: moved, Durable: need == access.Write}
	if err != nil {
		summary = job.Summary{Failed: 1, BytesSent: moved}
	}
	end(summary, err)
	return outcome(where, err, &reply{226, "Transfer complete"})
}

// run sends a transfer's opening reply and calls flow. The context of flow ends at the first call of fail, or when nothing
// has moved for too long. The links are then reset, so that no goroutine stays blocked on one.
func (t *transfers) run(ctx context.Context, opening *reply, flow func(ctx context.Context, fail func(error)) error) error {
	if t.data.blockMode && len(t.data.open()) > 0 {
		opening.code = 125
	}
	t.control.send(opening)
	ctx, fail := context.WithCancelCause(ctx)
	over := errors.New("the transfer is over")
	var watchdog sync.WaitGroup
	watchdog.Go(func() {
		for before := int64(0); ; {
			select {
			case <-ctx.Done():
				if !errors.Is(context.Cause(ctx), over) {
					t.data.breakLinks()
				}
				return
			case <-time.After(t.session.timing.stall):
			}
			now := t.moved.Load()
			if now == before {
				fail(t.stalled())
			}
			before = now
		}
	})
	err := flow(ctx, fail)
	fail(cmp.Or(err, over))
	watchdog.Wait()
	if err == nil {
		return nil
	}
	return context.Cause(ctx)
}

func (t *transfers) stalled() *reply {
	if len(t.data.open()) > 0 {
		return replyf(426, "No data has moved for %v", t.session.timing.stall)
	} else if why := t.data.lastRefusal.Load(); why != nil {
		return replyf(425, "No data connection came within %v; %s", t.session.timing.stall, *why)
	}
	return replyf(425, "No data connection came within %v; check that firewalls let the server's passive ports through", t.session.timing.stall)
}

// runStages runs a producing and a consuming stage of the pipeline, joined by a ring. Each slot's Tag is its offset
// in the file. What has been queued is consumed even if the transfer fails, since a client can resume from what
// has been stored. Only a failure of the consumers, which they report through stop, ends that early.
func (t *transfers) runStages(ctx context.Context, fail func(error), produce func(*pipeline.Ring) error, consume func(ring *pipeline.Ring, stop func(error)) error) error {
	ringCtx, stopRing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRing()
	detach := context.AfterFunc(ctx, stopRing) // The wait for a ring does end with ctx.
	ring, err := t.session.Pool.NewRing(ringCtx, marks)
	detach()
	if err != nil {
		return err
	}
	defer ring.Close()

	var consumers errgroup.Group
	consumers.Go(func() error {
		return consume(ring, func(err error) {
			fail(err)
			stopRing()
		})
	})
	err = produce(ring)
	if err != nil {
		fail(err)
	}
	ring.EndInput()
	return cmp.Or(consumers.Wait(), err)
}

func (t *transfers) setType(_ context.Context, arg string) *reply {
	switch strings.ToUpper(strings.TrimSpace(arg)) {
	case "I", "L 8":
		t.ascii = false
	case "A", "A N":
		t.ascii = true
	default:
		return &reply{504, "Use TYPE I or TYPE A"}
	}
	return &reply{200, "OK"}
}

func (t *transfers) rest(_ context.Context, arg string) *reply {
	var err error
	t.restart, err = ftpwire.ParseRanges(arg)
	if err != nil {
		return replyf(501, "%v", err)
	}
	return &reply{350, "The next transfer will restart there"}
}

func (t *transfers) allo(_ context.Context, arg string) *reply {
	size, _ := keyword(arg)
	var err error
	t.allocated, err = ftpwire.ParseCount(size)
	if err != nil {
		return replyf(501, "%v", err)
	}
	return &reply{200, "OK"}
}

func (t *transfers) abor(context.Context, string) *reply {
	t.endTransfer(errAborted)
	return &reply{226, "No transfer is under way now"}
}

// endTransfer forgets what applied to one transfer. It keeps the connections of MODE E only after a success: blocks do not
// name their file, so after a failure those of a pipelined transfer would land in the wrong one.
func (t *transfers) endTransfer(answer *reply) {
	t.restart, t.allocated = nil, 0
	if !t.data.blockMode || answer.code != 226 || t.data.broken {
		t.data.close()
	}
}

// countUnresumed takes a transfer's last reply, and returns the one to send.
func (t *transfers) countUnresumed(answer *reply) *reply {
	if answer != errUnresumed {
		t.unresumed = 0
		return answer
	}
	t.unresumed++
	if t.unresumed == maxUnresumed {
		return &reply{421, answer.text}
	}
	return answer
}
