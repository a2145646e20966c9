package session

import (
	"bufio"
	"crypto/tls"
	"net"
	"time"

	"haul/internal/transport/tcp"
)

// controlStream reads through a buffer, and closes without a TLS alert, which could block.
type controlStream struct {
	net.Conn
	in     *bufio.Reader
	socket *net.TCPConn
	// betweenServers says that the other end is a server too. Losing the last message
	// would then fail the job, whereas at a client it would only spoil the server's record of it.
	betweenServers bool
}

func newControlStream(secure *tls.Conn, socket *net.TCPConn) *controlStream {
	return &controlStream{Conn: secure, in: bufio.NewReader(secure), socket: socket}
}

func newPeerStream(secure *tls.Conn, socket *net.TCPConn) *controlStream {
	stream := newControlStream(secure, socket)
	stream.betweenServers = true
	return stream
}

func (c *controlStream) Read(p []byte) (int, error) { return c.in.Read(p) }
func (c *controlStream) Close() error               { return c.socket.Close() }

// flush waits for the last messages to leave, because closing a socket could discard them.
func flush(stream net.Conn, limit time.Duration) {
	if c, ok := stream.(*controlStream); ok {
		tcp.Flush(c.socket, c.betweenServers, limit)
	}
}
