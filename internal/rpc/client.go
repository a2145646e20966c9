package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"haul/internal/job"
)

// Conn is a client's end of a session. It is safe for concurrent use, but its calls take turns,
// so the function that takes a call's answers must not make another call on the same Conn.
type Conn struct {
	// Where, if it is set before the first call, becomes the Path of each error that has none, so that the user sees which server failed.
	Where string
	// Addresses are where another server may reach this one, the likeliest first. Whoever has dialled sets them.
	Addresses []string

	link           link
	stopHeartbeats context.CancelFunc
	heartbeats     sync.WaitGroup

	// turn holds a value while a call runs. That call owns the fields below.
	turn     chan struct{}
	lastCall uint64
	// broken is why no further call can be made.
	broken error
}

// NewConn owns a stream whose other end runs Serve. The caller must call Close.
func NewConn(stream net.Conn) *Conn { return newConn(stream, silenceLimit) }

func newConn(stream net.Conn, patience time.Duration) *Conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &Conn{link: link{stream: stream, patience: patience, writeLimit: patience}, stopHeartbeats: stop, turn: make(chan struct{}, 1)}
	c.heartbeats.Go(func() { c.link.sendHeartbeats(ctx) })
	return c
}

// Close ends the session, and the call that is running.
func (c *Conn) Close() error {
	c.stopHeartbeats()
	err := c.link.stream.Close()
	c.heartbeats.Wait()
	return err
}

// Call calls a method that answers once. If ctx ends during a call, the Conn is of no further use.
func Call[Q, A any](ctx context.Context, c *Conn, method string, request Q) (A, error) {
	return Upload[Q, A](ctx, c, method, request, nil)
}

// Upload is Call for a method that also takes a stream of bytes.
func Upload[Q, A any](ctx context.Context, c *Conn, method string, request Q, upload io.Reader) (answer A, err error) {
	answers := 0
	err = call(ctx, c, method, request, upload, func(a A) error {
		answer = a
		answers++
		return nil
	})
	if err == nil && answers != 1 {
		err = c.located(job.Violation("it gave %d answers to %s", answers, method))
	}
	return answer, err
}

// Stream calls a method, and then each for every answer. If each fails, it abandons the call and returns that error.
func Stream[Q, A any](ctx context.Context, c *Conn, method string, request Q, each func(A) error) error {
	return call(ctx, c, method, request, nil, each)
}

func call[Q, A any](ctx context.Context, c *Conn, method string, request Q, upload io.Reader, each func(A) error) error {
	body, err := encoding.Marshal(request)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.broken != nil {
		return c.broken
	}
	defer context.AfterFunc(ctx, func() { c.link.stream.Close() })()
	c.lastCall++
	err = c.sendRequest(&frame{Kind: kindCall, Call: c.lastCall, Method: method, Body: body}, upload)
	if err == nil {
		err = c.receiveAnswers(func(body []byte) error {
			var answer A
			if err := decoding.Unmarshal(body, &answer); err != nil {
				return c.located(job.Violation("its answer to %s is malformed (%v)", method, err))
			}
			return each(answer)
		})
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// sendRequest sends a call and its upload, which may be nil.
func (c *Conn) sendRequest(request *frame, upload io.Reader) error {
	err := c.link.send(request)
	if upload != nil {
		piece := make([]byte, PieceSize)
		for more := true; more && err == nil; {
			n, readErr := upload.Read(piece)
			if readErr != nil && !errors.Is(readErr, io.EOF) {
				c.abandon()
				return readErr
			}
			if n > 0 {
				err = c.link.send(&frame{Kind: kindPiece, Call: c.lastCall, Body: piece[:n]})
			}
			more = readErr == nil
		}
		if err == nil {
			err = c.link.send(&frame{Kind: kindPiece, Call: c.lastCall})
		}
	}
	if errors.Is(err, job.ErrConnection) {
		return c.fail(c.reasonFor(err))
	}
	return err
}

// reasonFor returns why the server has ended the session, if it has said so before a write failed, and otherwise that failure.
func (c *Conn) reasonFor(writeErr error) error {
	const arrived = 100 * time.Millisecond
	defer time.AfterFunc(arrived, func() { c.link.stream.Close() }).Stop()
	for {
		f, err := c.link.receive()
		if err != nil {
			return writeErr
		}
		if f.Kind == kindAbort && f.Error != nil {
			return f.Error
		}
	}
}

// receiveAnswers reads up to the end of the last call.
func (c *Conn) receiveAnswers(each func(body []byte) error) error {
	for {
		f, err := c.link.receive()
		switch {
		case err != nil:
			return c.fail(err)
		case f.Kind == kindAbort && f.Error != nil:
			return c.fail(f.Error)
		case f.Call != c.lastCall: // It is a heartbeat, or left over from a call that was abandoned.
		case f.Kind == kindEnd && f.Error != nil:
			return c.located(f.Error)
		case f.Kind == kindEnd:
			return nil
		case f.Kind == kindAnswer:
			if err := each(f.Body); err != nil {
				c.abandon()
				return err
			}
		}
	}
}

// abandon tells the server to stop the last call. If that fails, so does the next call.
func (c *Conn) abandon() { _ = c.link.send(&frame{Kind: kindCancel, Call: c.lastCall}) }

// fail ends the session, and returns the error that all further calls get too.
func (c *Conn) fail(why error) error {
	c.broken = c.located(why)
	c.link.stream.Close()
	return c.broken
}

func (c *Conn) located(err error) error {
	failure := *job.AsError(err)
	if failure.Path == "" {
		failure.Path = c.Where
	}
	return &failure
}
