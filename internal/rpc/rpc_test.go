package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/wire"
	"haul/prefork"
)

func socketPair(t *testing.T) (near, far net.Conn) {
	near, file, err := prefork.Pair()
	check.Must(t, err)
	far, err = prefork.Socket[*net.UnixConn](file)
	check.Must(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

// connect serves the methods until the test ends, or end is called.
func connect(t *testing.T, m *Mux) (_ *Conn, end context.CancelCauseFunc) {
	near, far := socketPair(t)
	ctx, end := context.WithCancelCause(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { Serve(ctx, far, m) })
	conn := NewConn(near)
	t.Cleanup(func() {
		conn.Close()
		serving.Wait()
		end(nil)
	})
	return conn, end
}

type note struct {
	Name string
	At   time.Time
}

func withEcho() *Mux {
	m := new(Mux)
	HandleCall(m, "echo", func(_ context.Context, n note) (note, error) { return n, nil })
	return m
}

func wantEcho(t *testing.T, c *Conn) {
	t.Helper()
	for _, sent := range []note{{"a\xff\nb", time.Unix(1e9, 123456789)}, {}} {
		got, err := Call[note, note](t.Context(), c, "echo", sent)
		if err != nil || got.Name != sent.Name || !got.At.Equal(sent.At) {
			t.Fatalf("sent %v, and got %v, %v", sent, got, err)
		}
	}
}

func wantError(t *testing.T, err error, code job.Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error of the kind %q with %q", err, code, text)
	}
}

func TestAFailedCallLeavesTheSessionUsable(t *testing.T) {
	m := withEcho()
	HandleCall(m, "refuse", func(context.Context, note) (note, error) {
		return note{}, &job.Error{Code: job.ErrRefused, Cause: "no"}
	})
	c, _ := connect(t, m)
	c.Where = "haul://dtn"
	_, err := Call[note, note](t.Context(), c, "refuse", note{})
	wantError(t, err, job.ErrRefused, "haul://dtn: no")
	_, err = Call[note, note](t.Context(), c, "later", note{})
	wantError(t, err, job.ErrUsage, `does not know the request "later"`)
	_, err = Call[struct{ Force bool }, note](t.Context(), c, "echo", struct{ Force bool }{true})
	wantError(t, err, job.ErrUsage, "does not know all options")
	_, err = Call[int, note](t.Context(), c, "echo", 7)
	wantError(t, err, job.ErrFailed, "malformed")
	_, err = Call[note, note](t.Context(), c, "echo", note{Name: strings.Repeat("x", wire.MaxFrame)})
	wantError(t, err, job.ErrUsage, "the limit is")
	_, err = Upload[note, note](t.Context(), c, "refuse", note{}, bytes.NewReader(make([]byte, 8*PieceSize)))
	wantError(t, err, job.ErrRefused, "no")
	wantEcho(t, c)
}

func TestAbandoningAStreamStopsItsMethod(t *testing.T) {
	m, stopped := withEcho(), make(chan struct{})
	Handle(m, "count", func(_ context.Context, _ struct{}, answer func(int) error) error {
		defer close(stopped)
		for i := 0; ; i++ {
			if err := answer(i); err != nil {
				return err
			}
		}
	})
	c, _ := connect(t, m)
	enough, next := errors.New("enough"), 0
	err := Stream(t.Context(), c, "count", struct{}{}, func(i int) error {
		if i != next {
			t.Errorf("answer %d is %d", next, i)
		}
		next++
		if next == 100 {
			return enough
		}
		return nil
	})
	if !errors.Is(err, enough) {
		t.Fatal(err)
	}
	wantEcho(t, c)
	<-stopped
}

func TestAnUploadArrivesWholeOrFails(t *testing.T) {
	type result struct {
		data []byte
		err  error
	}
	m, results := withEcho(), make(chan result, 1)
	HandleUpload(m, "put", func(_ context.Context, _ struct{}, upload io.Reader) (int, error) {
		data, err := io.ReadAll(upload)
		results <- result{data, err}
		return len(data), err
	})
	c, _ := connect(t, m)
	for _, size := range []int{0, 1, PieceSize, wire.MaxFrame + 1} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		n, err := Upload[struct{}, int](t.Context(), c, "put", struct{}{}, iotest.DataErrReader(bytes.NewReader(data)))
		if got := <-results; err != nil || n != size || !bytes.Equal(got.data, data) {
			t.Fatalf("of %d bytes, %d arrived: %v", size, len(got.data), err)
		}
	}
	_, err := Upload[struct{}, int](t.Context(), c, "put", struct{}{}, io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrNoProgress)))
	if got := <-results; !errors.Is(err, io.ErrNoProgress) || got.err == nil {
		t.Fatalf("an upload that broke off ended in %v at the client, and %v at the server", err, got.err)
	}
	wantEcho(t, c)
}

func TestTheClientLearnsWhyItsSessionEnded(t *testing.T) {
	why := &job.Error{Code: job.ErrRefused, Cause: "revoked"}
	m := withEcho()
	Handle(m, "wait", func(ctx context.Context, _ struct{}, answer func(int) error) error {
		_ = answer(1)
		<-ctx.Done()
		return ctx.Err()
	})
	t.Run("in a call", func(t *testing.T) {
		c, end := connect(t, m)
		err := Stream(t.Context(), c, "wait", struct{}{}, func(int) error { end(why); return nil })
		wantError(t, err, job.ErrRefused, "revoked")
	})
	t.Run("between calls", func(t *testing.T) {
		near, far := socketPair(t)
		ctx, end := context.WithCancelCause(t.Context())
		end(why)
		Serve(ctx, far, m)
		c := NewConn(near)
		defer c.Close()
		_, err := Call[note, note](t.Context(), c, "echo", note{})
		wantError(t, err, job.ErrRefused, "revoked")
	})
}

func TestBothEndsNoticeSilence(t *testing.T) {
	const patience = 20 * time.Millisecond
	near, _ := socketPair(t)
	c := newConn(near, patience)
	defer c.Close()
	_, err := Call[note, note](t.Context(), c, "echo", note{})
	wantError(t, err, job.ErrConnection, "nothing was heard")

	_, far := socketPair(t)
	serve(t.Context(), far, withEcho(), patience) // It would not return if it waited for the client.
}

func TestBothEndsSendHeartbeats(t *testing.T) {
	const patience = 20 * time.Millisecond
	wantHeartbeat := func(stream net.Conn) {
		f, err := (&link{stream: stream, patience: time.Minute}).receive()
		if err != nil || f.Kind != kindHeartbeat {
			t.Errorf("got %+v, %v", f, err)
		}
	}
	near, far := socketPair(t)
	c := newConn(near, patience)
	defer c.Close()
	wantHeartbeat(far)

	near, far = socketPair(t)
	var serving sync.WaitGroup
	serving.Go(func() { serve(t.Context(), withoutDeadlines{far}, withEcho(), patience) })
	wantHeartbeat(near)
	near.Close()
	serving.Wait()
}

type withoutDeadlines struct{ net.Conn }

func (withoutDeadlines) SetReadDeadline(time.Time) error { return nil }

// scripted is a client that sends some bytes, hangs up, and reads nothing.
type scripted struct {
	withoutDeadlines
	sent io.Reader
}

func (s scripted) Read(p []byte) (int, error) { return s.sent.Read(p) }
func (scripted) Write(p []byte) (int, error)  { return len(p), nil }
func (scripted) Close() error                 { return nil }

func FuzzServe(f *testing.F) {
	var session []byte
	request, _ := encoding.Marshal(note{Name: "a"})
	for _, sent := range []frame{
		{Kind: kindCall, Call: 1, Method: "echo", Body: request}, {Kind: kindCall, Call: 2, Method: "put", Body: request},
		{Kind: kindPiece, Call: 2, Body: request}, {Kind: kindCancel, Call: 2}, {Kind: kindPiece, Call: 2}, {Kind: 99},
	} {
		body, _ := encoding.Marshal(sent)
		session = append(append(session, 0, 0, 0, byte(len(body))), body...)
		f.Add(bytes.Clone(session))
	}
	m := withEcho()
	HandleUpload(m, "put", func(_ context.Context, _ note, upload io.Reader) (int64, error) { return io.Copy(io.Discard, upload) })
	f.Fuzz(func(t *testing.T, sent []byte) { Serve(t.Context(), scripted{sent: bytes.NewReader(sent)}, m) })
}
