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
	// refusalLinger replaces dataLinger for a connection that is turned away.
	refusalLinger = 2 * time.Second
)

// secure runs TLS on an FTP data connection for a worker, which may not have the key. It owns the files.
func (cc *clientConn) secure(files prefork.Files) {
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
		relayData(&watchedConn{Conn: socket}, data, outcomes, cc.client.DataTLS, cc.site.AllowUnresumedFTPS)
	}
}

// watchedConn notes when the connection itself ends. crypto/tls reports that like an orderly end of TLS.
type watchedConn struct {
	net.Conn
	ended bool
}

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.ended = c.ended || err != nil
	return n, err
}

// relayData joins a TLS connection to the clear stream of a worker, and reports on outcomes how each direction has ended.
func relayData(socket *watchedConn, data, outcomes *net.UnixConn, config *tls.Config, allowUnresumed bool) {
	secure := tls.Server(socket, config)
	report := func(outcome byte) { _, _ = outcomes.Write([]byte{outcome}) }
	drop := func() { outcomes.Close(); data.Close(); socket.Close() }
	sent := make(chan struct{})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() {
		_, _ = outcomes.Read(make([]byte, 1)) // This returns when the worker closes its end.
		select {
		case <-sent:
			_ = socket.SetDeadline(time.Now().Add(dataLinger))
		default:
			drop()
		}
	})
	timer := time.AfterFunc(handshakeLimit, drop)
	err := secure.Handshake()
	inTime := timer.Stop()
	if !inTime || err != nil {
		drop()
		return
	}
	if !secure.ConnectionState().DidResume && !allowUnresumed {
		report(worker.Unresumed)
		turnAway(secure)
		drop()
		return
	}
	report(worker.HandshakeDone)
	helpers.Go(func() {
		_, err := io.Copy(writerFunc(secure.Write), data)
		if err != nil || !isWorkerListening(outcomes) {
			drop()
			return
		}
		if err := secure.CloseWrite(); err != nil {
			drop()
			return
		}
		_ = socket.Conn.(*net.TCPConn).CloseWrite()
		close(sent)
		report(worker.WroteWhole)
	})
	if _, err := io.Copy(writerFunc(data.Write), secure); err == nil && !socket.ended {
		report(worker.ReadWhole)
	} else {
		report(worker.ReadCut)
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

// isWorkerListening distinguishes a worker that has ended its data from one that has given up or died.
func isWorkerListening(outcomes *net.UnixConn) bool {
	_, err := outcomes.Write([]byte{worker.Probe})
	return err == nil
}
