package door

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"haul/internal/worker"
	"haul/prefork"
)

const (
	handshakeLimit = 30 * time.Second
	// dataLinger is how long a client has to read the end of its data. Closing over its unread bytes would reset the connection.
	dataLinger = 30 * time.Second
	// refusalLinger is the same for a connection that is turned away.
	refusalLinger = 2 * time.Second
)

// secure runs TLS on an FTP data connection for a worker, which may not have the key. It owns the files.
func (g *guest) secure(files prefork.Files) {
	defer files.Close()
	socket, errSocket := prefork.Socket[*net.TCPConn](files[0])
	data, errData := prefork.Socket[*net.UnixConn](files[1])
	outcomes, errOutcomes := prefork.Socket[*net.UnixConn](files[2])
	for conn, err := range map[io.Closer]error{socket: errSocket, data: errData, outcomes: errOutcomes} {
		if err == nil {
			defer conn.Close()
		}
	}
	if errors.Join(errSocket, errData, errOutcomes) == nil {
		relayData(&watchedConn{Conn: socket}, data, outcomes, g.client.DataTLS, g.site.AllowUnresumedFTPS)
	}
}

// watchedConn tells the end of a connection from the end of TLS, which crypto/tls does not.
type watchedConn struct {
	net.Conn
	ended bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.ended = c.ended || err != nil
	return n, err
}

func relayData(socket *watchedConn, data, outcomes *net.UnixConn, config *tls.Config, allowUnresumed bool) {
	secure := tls.Server(socket, config)
	tell := func(outcome byte) { _, _ = outcomes.Write([]byte{outcome}) }
	drop := func() { outcomes.Close(); data.Close(); socket.Close() }
	sent := make(chan struct{})
	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(func() {
		_, _ = outcomes.Read(make([]byte, 1)) // until the worker closes it
		select {
		case <-sent:
			_ = socket.SetDeadline(time.Now().Add(dataLinger))
		default:
			drop()
		}
	})
	timer := time.AfterFunc(handshakeLimit, drop)
	if err := secure.Handshake(); !timer.Stop() || err != nil {
		drop()
		return
	}
	if !secure.ConnectionState().DidResume && !allowUnresumed {
		tell(worker.Unresumed)
		turnAway(secure)
		drop()
		return
	}
	tell(worker.Shaken)
	beside.Go(func() {
		_, err := io.Copy(writerFunc(secure.Write), data)
		if err != nil || !stillThere(outcomes) || secure.CloseWrite() != nil {
			drop()
			return
		}
		_ = socket.Conn.(*net.TCPConn).CloseWrite()
		close(sent)
		tell(worker.WroteWhole)
	})
	if _, err := io.Copy(writerFunc(data.Write), secure); err == nil && !socket.ended {
		tell(worker.ReadWhole)
	} else {
		tell(worker.ReadCut)
	}
	_ = data.CloseWrite()
}

// turnAway ends TLS properly and discards what the peer sends. Most clients
// would report a reset in place of the reply that tells them what to do.
func turnAway(secure *tls.Conn) {
	_ = secure.CloseWrite() // If this or the next fails, so does the read.
	_ = secure.SetReadDeadline(time.Now().Add(refusalLinger))
	_, _ = io.Copy(io.Discard, secure)
}

// stillThere tells a worker that has ended its data from one that has given up or died.
func stillThere(outcomes *net.UnixConn) bool {
	_, err := outcomes.Write([]byte{worker.Asking})
	return err == nil
}
