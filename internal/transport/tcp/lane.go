// Package tcp makes lanes of TCP connections, with or without TLS around the data.
package tcp

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"sync"

	"haul/internal/transport"
	"haul/negotiate"
	"haul/pipeline"
)

// Open runs the client's half of a lane's TLS handshake, which proves the
// session's secret, and states the lane's id. It owns conn, also on failure.
// With clearData, blocks then travel outside TLS.
func Open(ctx context.Context, conn *Conn, config *tls.Config, id uint32, clearData bool) (transport.Lane, error) {
	return handshake(ctx, conn, clearData, func(records net.Conn) (*tls.Conn, error) {
		secure := tls.Client(records, config)
		_, err := secure.Write(binary.BigEndian.AppendUint32(nil, id))
		return secure, err
	})
}

// Accept is the server's half of Open.
func Accept(ctx context.Context, conn *Conn, config *tls.Config, clearData bool) (lane transport.Lane, id uint32, err error) {
	lane, err = handshake(ctx, conn, clearData, func(records net.Conn) (*tls.Conn, error) {
		secure := tls.Server(records, config)
		return secure, binary.Read(secure, binary.BigEndian, &id)
	})
	return lane, id, err
}

func handshake(ctx context.Context, conn *Conn, clearData bool, greet func(net.Conn) (*tls.Conn, error)) (transport.Lane, error) {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	records := &recordConn{Conn: conn}
	secure, err := greet(records)
	inTime := stop()
	if !inTime {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	// Whatever is unsent when a lane closes is not wanted any more.
	_ = conn.SetLinger(0)
	if clearData {
		return lane{transport.OverStream(conn), conn.TCPConn}, nil
	}
	records.bulk = true
	return lane{transport.OverStream(&secureStream{secure: secure, records: records}), conn.TCPConn}, nil
}

type lane struct {
	transport.Lane
	socket *net.TCPConn
}

func (l lane) Traffic() (totals negotiate.Traffic) {
	control(l.socket, func(fd int) { totals = traffic(fd) })
	return totals
}

func (l lane) Pace(limit int64) { control(l.socket, func(fd int) { pace(fd, limit) }) }

// Conn is a TCP connection that begins in FTP and goes on in TLS.
type Conn struct {
	*net.TCPConn
	// BeforeRead, if set, is called once when the first Read needs data. It
	// consumes replies that were not worth a round trip of waiting.
	BeforeRead func() error
	// Unread is returned by Read before anything from the socket.
	Unread []byte
}

func (c *Conn) Read(p []byte) (int, error) {
	if before := c.BeforeRead; before != nil {
		c.BeforeRead = nil
		if err := before(); err != nil {
			return 0, err
		}
	}
	if len(c.Unread) == 0 {
		return c.TCPConn.Read(p)
	}
	n := copy(p, c.Unread)
	c.Unread = c.Unread[n:]
	return n, nil
}

const (
	recordHeader = 5
	// bulkBuffer gathers a block's 16 KiB TLS records into two system calls. That copies
	// each record once more, within the processor's cache, which costs less than a system call for each.
	bulkBuffer = pipeline.BodySize/2 + 1<<10
)

// Lanes borrow a write buffer only while they send.
var writeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bulkBuffer) }}

// recordConn is the connection that crypto/tls uses. During the handshake it never reads past
// the current record, as clear data may follow. Afterwards it buffers writes.
type recordConn struct {
	net.Conn
	bulk   bool
	record bytes.Buffer
	out    *bufio.Writer
}

func (c *recordConn) Read(p []byte) (int, error) {
	if c.record.Len() > 0 {
		return c.record.Read(p)
	}
	if c.bulk {
		return c.Conn.Read(p)
	}
	if _, err := io.CopyN(&c.record, c.Conn, recordHeader); err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint16(c.record.Bytes()[3:])
	if _, err := io.CopyN(&c.record, c.Conn, int64(size)); err != nil {
		return 0, err
	}
	return c.record.Read(p)
}

func (c *recordConn) Write(p []byte) (int, error) {
	if c.out != nil {
		return c.out.Write(p)
	}
	return c.Conn.Write(p)
}

type secureStream struct {
	secure  *tls.Conn
	records *recordConn
}

func (s *secureStream) Read(p []byte) (int, error) { return s.secure.Read(p) }

func (s *secureStream) Write(p []byte) (int, error) {
	out := writeBuffers.Get().(*bufio.Writer)
	out.Reset(s.records.Conn)
	s.records.out = out
	n, err := s.secure.Write(p)
	if err == nil {
		err = out.Flush()
	}
	s.records.out = nil
	out.Reset(nil)
	writeBuffers.Put(out)
	return n, err
}

// Close sends no TLS alert: it could block, and truncation is caught end to end.
func (s *secureStream) Close() error { return s.records.Close() }
