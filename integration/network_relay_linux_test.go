package integration

import (
	"bufio"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"haul/internal/wire"
)

// listenLoopback calls handle for each connection to a free port, and returns
// the address. Connections close when handle returns or the test ends.
func listenLoopback(t *testing.T, handle func(net.Conn)) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return serveConnections(t, listener, handle)
}

func serveConnections(t *testing.T, listener net.Listener, handle func(net.Conn)) string {
	var handlers sync.WaitGroup
	handlers.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			handlers.Go(func() {
				defer conn.Close()
				defer context.AfterFunc(t.Context(), func() { conn.Close() })()
				handle(conn)
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		handlers.Wait()
	})
	return listener.Addr().String()
}

// flow is one direction of a relayed connection.
type flow struct {
	lane bool
	// offset is how many bytes came before the present chunk.
	offset int
}

// meddler sees each chunk before it is passed on, and a nil one before the end
// of a flow is. It may change the chunk, block, or return false to cut the
// connection. Flows call it concurrently.
type meddler func(f *flow, chunk []byte) (pass bool)

// relayed returns the same link with a TCP relay between client and server.
func (l *link) relayed(t *testing.T, meddle meddler) *link {
	t.Helper()
	return l.relayedTo(t, func() string { return l.server.address }, meddle)
}

// relayedTo asks where the server is for each connection.
func (l *link) relayedTo(t *testing.T, server func() string, meddle meddler) *link {
	t.Helper()
	address := listenLoopback(t, func(near net.Conn) {
		in := bufio.NewReader(near)
		command, err := in.Peek(len(wire.LaneCommand))
		if err != nil {
			return
		}
		lane := string(command) == wire.LaneCommand
		far, err := net.Dial("tcp", server())
		if err != nil {
			return
		}
		cut := func() {
			near.Close()
			far.Close()
		}
		defer cut()
		defer context.AfterFunc(t.Context(), cut)()
		var flows sync.WaitGroup
		flows.Go(func() { (&flow{lane: lane}).carry(far, in, meddle, cut) })
		flows.Go(func() { (&flow{lane: lane}).carry(near, far, meddle, cut) })
		flows.Wait()
	})
	through := *l
	through.from = strings.Replace(l.from, l.server.address, address, 1)
	through.to = strings.Replace(l.to, l.server.address, address, 1)
	return &through
}

func (f *flow) carry(to net.Conn, from io.Reader, meddle meddler, cut func()) {
	buf := make([]byte, 16<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			meddle(f, nil)
			_ = to.(*net.TCPConn).CloseWrite()
			return
		}
		if !meddle(f, buf[:n]) {
			cut()
			return
		}
		// If this fails, the other flow may still hold a last message. It ends by itself.
		_, _ = to.Write(buf[:n])
		f.offset += n
	}
}

// wiretap records each flow of a relay.
type wiretap struct {
	mu    sync.Mutex
	flows map[*flow][]byte
}

func (w *wiretap) record(f *flow, chunk []byte) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.flows == nil {
		w.flows = make(map[*flow][]byte)
	}
	w.flows[f] = append(w.flows[f], chunk...)
	return true
}

func (w *wiretap) heard() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	var all strings.Builder
	for _, data := range w.flows {
		all.Write(data)
	}
	return all.String()
}

// eachRemoteRoute is eachRoute without the local copy.
func eachRemoteRoute(t *testing.T, test func(t *testing.T, r route)) {
	for _, r := range []route{push, pull} {
		t.Run(string(r), func(t *testing.T) {
			t.Parallel()
			test(t, r)
		})
	}
}
