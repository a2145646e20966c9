package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
)

// lastFrameLimit is how long the reason for the end of a session may take to leave.
const lastFrameLimit = time.Second

// Mux holds the methods that a session offers. The zero value has none.
type Mux struct {
	methods map[string]method
	// refusal, unless nil, answers a call of any other method.
	refusal error
}

// RefuseOthers has each method that the Mux lacks fail with an error, and not as one that the server is too old for.
func (m *Mux) RefuseOthers(refusal error) { m.refusal = refusal }

type method struct {
	takesUpload bool
	run         func(ctx context.Context, request []byte, upload io.Reader, answer func(body []byte) error) error
}

// Handle adds a method that answers any number of times. Its context ends when the client abandons the call or is lost.
// The client gets its error, so that must tell nothing that the client may not know.
func Handle[Q, A any](m *Mux, name string, handle func(ctx context.Context, request Q, answer func(A) error) error) {
	add(m, name, false, func(ctx context.Context, request Q, _ io.Reader, answer func(A) error) error {
		return handle(ctx, request, answer)
	})
}

// HandleCall is Handle for a method that answers once.
func HandleCall[Q, A any](m *Mux, name string, handle func(ctx context.Context, request Q) (A, error)) {
	Handle(m, name, func(ctx context.Context, request Q, answer func(A) error) error {
		result, err := handle(ctx, request)
		if err != nil {
			return err
		}
		return answer(result)
	})
}

// HandleUpload is HandleCall for a method that clients call with Upload. An upload that breaks off ends in an error other than io.EOF.
func HandleUpload[Q, A any](m *Mux, name string, handle func(ctx context.Context, request Q, upload io.Reader) (A, error)) {
	add(m, name, true, func(ctx context.Context, request Q, upload io.Reader, answer func(A) error) error {
		result, err := handle(ctx, request, upload)
		if err != nil {
			return err
		}
		return answer(result)
	})
}

func add[Q, A any](m *Mux, name string, takesUpload bool, handle func(context.Context, Q, io.Reader, func(A) error) error) {
	if m.methods == nil {
		m.methods = make(map[string]method)
	}
	m.methods[name] = method{takesUpload, func(ctx context.Context, body []byte, upload io.Reader, send func([]byte) error) error {
		var request Q
		err := strictDecoding.Unmarshal(body, &request)
		if _, ok := errors.AsType[*cbor.UnknownFieldError](err); ok {
			return tooOld("know all options of the request " + name)
		} else if err != nil {
			return job.Violation("its request %s is malformed (%v)", name, err)
		}
		return handle(ctx, request, upload, func(answer A) error {
			body, err := encoding.Marshal(answer)
			if err != nil {
				return err
			}
			return send(body)
		})
	}}
}

func tooOld(purpose string) error {
	return job.Usage("nothing was changed: this server does not "+purpose, "upgrade haul on the server")
}

// Serve answers a client's calls until it hangs up, is lost or breaks the protocol, or ctx ends. In that last case,
// the client is told the context's cause. Serve closes the stream, and returns once no method runs any more.
func Serve(ctx context.Context, stream net.Conn, m *Mux) { serve(ctx, stream, m, silenceLimit) }

func serve(ctx context.Context, stream net.Conn, m *Mux, patience time.Duration) {
	// A client whose user reads slowly goes on sending heartbeats, so writes need no limit.
	s := &server{link: link{stream: stream, patience: patience}, mux: m}
	ctx, end := context.WithCancelCause(ctx)
	defer s.tasks.Wait()
	s.tasks.Go(func() { s.link.sendHeartbeats(ctx) })
	s.tasks.Go(func() { end(s.readCalls(ctx)) })
	<-ctx.Done()
	defer stream.Close()
	defer time.AfterFunc(lastFrameLimit, func() { stream.Close() }).Stop()
	_ = s.link.send(&frame{Kind: kindAbort, Error: job.AsError(context.Cause(ctx))}) // The client may be gone.
}

// server is the server's end of a session.
type server struct {
	link  link
	mux   *Mux
	tasks sync.WaitGroup
}

// runningCall is a call that a server has begun.
type runningCall struct {
	number uint64
	cancel context.CancelFunc
	// upload passes pieces to the method. It discards them once the call has ended, or if the method takes none.
	upload *io.PipeWriter
	// done is closed when the method has returned.
	done chan struct{}
}

// readCalls returns why the session has ended.
func (s *server) readCalls(ctx context.Context) error {
	var last *runningCall
	for {
		f, err := s.link.receive()
		switch {
		case err != nil:
			return err
		case f.Kind == kindCall:
			if err := s.stop(last); err != nil {
				return err
			}
			last = s.start(ctx, f)
		case last == nil || f.Call != last.number:
		case f.Kind == kindCancel:
			last.cancel()
		case f.Kind == kindPiece && len(f.Body) == 0:
			last.upload.Close()
		case f.Kind == kindPiece:
			_, _ = last.upload.Write(f.Body) // It fails only if nobody wants the bytes.
		}
	}
}

// stop cancels a call, which may be nil, and waits for its method to return. That may itself wait for a client that does not read.
func (s *server) stop(c *runningCall) error {
	if c == nil {
		return nil
	}
	c.cancel()
	select {
	case <-c.done:
		return nil
	case <-time.After(s.link.patience):
		return &job.Error{Code: job.ErrConnection, Cause: "the last request does not end", Remedy: "run the same command again"}
	}
}

func (s *server) start(session context.Context, request *frame) *runningCall {
	ctx, cancel := context.WithCancel(session)
	reader, writer := io.Pipe()
	c := &runningCall{number: request.Call, cancel: cancel, upload: writer, done: make(chan struct{})}
	m, known := s.mux.methods[request.Method]
	if !m.takesUpload {
		reader.Close()
	}
	context.AfterFunc(ctx, func() { writer.CloseWithError(context.Cause(ctx)) })
	s.tasks.Go(func() {
		defer close(c.done)
		err := tooOld(fmt.Sprintf("know the request %.40q", request.Method))
		if s.mux.refusal != nil {
			err = s.mux.refusal
		}
		if known {
			err = m.run(ctx, request.Body, reader, func(body []byte) error {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				return s.link.send(&frame{Kind: kindAnswer, Call: c.number, Body: body})
			})
		}
		cancel()
		reader.Close()
		end := &frame{Kind: kindEnd, Call: c.number}
		if err != nil && session.Err() != nil {
			return // The client learns why the session has ended, which says more.
		} else if err != nil {
			end.Error = job.AsError(err)
		}
		_ = s.link.send(end) // If the stream has failed, the next read does too.
	})
	return c
}
