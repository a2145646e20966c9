package ftpsession

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/access"
	"haul/internal/job"
	"haul/pipeline"
)

// marks keep a ring short, as each socket has a buffer of its own behind it.
var marks = pipeline.Marks{Low: 16, High: 32}

// meter is what others may know of the command that runs.
type meter struct {
	moved atomic.Int64
	// turnedAway says why the last connection to the passive port was closed.
	turnedAway atomic.Pointer[string]
}

func (m *meter) turnAway(why string) { m.turnedAway.Store(&why) }

// counted adds what is read to a meter.
type counted struct {
	io.Reader
	*meter
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.moved.Add(int64(n))
	return n, err
}

// lost words the failure of a data connection.
func lost(err error) error {
	if err == nil {
		return nil
	}
	return replyf(426, "The data connection failed: %v", err)
}

// moveFile gives a transfer its audit record and its last reply.
func (c *conversation) moveFile(ctx context.Context, action, arg string, need access.Rights, move func(place) error) *reply {
	if arg == "" {
		return errNoPath
	}
	where := c.absolute(arg)
	var total atomic.Pointer[int64] // the meter goes on to the next command
	end := c.Begin(ctx, access.Activity{Action: action, Path: where, Moved: func() int64 {
		if final := total.Load(); final != nil {
			return *final
		}
		return c.meter.moved.Load()
	}})
	err := c.at(ctx, where, need, func(p place) error {
		if c.ascii && (c.blockMode || len(c.restart) > 0) {
			return &reply{504, "MODE E and restarts need TYPE I"}
		} else if !c.blockMode && len(c.restart) > 0 && (len(c.restart) > 1 || c.restart[0].Start > 0) {
			return &reply{554, "A stream restarts at one offset; ranges need MODE E"}
		} else if err := c.checkChannels(need == access.Read); err != nil {
			return err
		}
		return move(p)
	})
	moved := c.meter.moved.Load()
	total.Store(&moved)
	summary := job.Summary{Files: 1, Bytes: moved, BytesSent: moved, Durable: need == access.Write}
	if err != nil {
		summary = job.Summary{Failed: 1, BytesSent: moved}
	}
	end(summary, err)
	return outcome(where, err, &reply{226, "Transfer complete"})
}

// flowing opens a transfer and runs it. Its context ends at the first failure, or when nothing has
// moved for too long, and that breaks the links, so that nothing stays blocked on one.
func (c *conversation) flowing(ctx context.Context, opening *reply, flow func(ctx context.Context, fail func(error)) error) error {
	if c.blockMode && len(c.data.open()) > 0 {
		opening.code = 125
	}
	c.send(opening)
	ctx, fail := context.WithCancelCause(ctx)
	over := errors.New("the transfer is over")
	var watchdog sync.WaitGroup
	watchdog.Go(func() {
		for before := int64(0); ; {
			select {
			case <-ctx.Done():
				if !errors.Is(context.Cause(ctx), over) {
					c.data.breakLinks()
				}
				return
			case <-time.After(c.timing.stall):
			}
			now := c.meter.moved.Load()
			if now == before {
				fail(c.stalled())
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

func (c *conversation) stalled() *reply {
	if len(c.data.open()) > 0 {
		return replyf(426, "No data has moved for %v", c.timing.stall)
	} else if why := c.meter.turnedAway.Load(); why != nil {
		return replyf(425, "No data connection came within %v; %s", c.timing.stall, *why)
	}
	return replyf(425, "No data connection came within %v; check that firewalls let the server's passive ports through", c.timing.stall)
}

// runStages runs a producing and a consuming stage of the pipeline, joined by a ring. Each slot's Tag is its offset
// in the file. What has been queued is consumed even if the transfer fails, since a client can resume from what
// has been stored. Only a failure of the consumers, which they report through stop, ends that early.
func (c *conversation) runStages(ctx context.Context, fail func(error), produce func(*pipeline.Ring) error, consume func(ring *pipeline.Ring, stop func(error)) error) error {
	ringCtx, stopRing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopRing()
	detach := context.AfterFunc(ctx, stopRing) // The wait for a ring does end with ctx.
	ring, err := c.Pool.NewRing(ringCtx, marks)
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
