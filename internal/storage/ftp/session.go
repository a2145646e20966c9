package ftp

import (
	"bufio"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"time"
)

const (
	// idleTimeout is how long a server may be silent when it owes a reply or data.
	idleTimeout = time.Minute
	// errorReplyTimeout is how long it may take to say why a transfer has failed.
	errorReplyTimeout = 5 * time.Second
	connectTimeout    = 20 * time.Second
)

// session is one login. It belongs to the goroutine that has acquired it, except that others may close it or use its data connections.
type session struct {
	*Client
	socket   *net.TCPConn
	control  net.Conn
	replies  *bufio.Reader
	rtt      time.Duration
	greeting string
	// dataTLS resumes the control connection's TLS session. It is nil for plain FTP.
	dataTLS *tls.Config

	// pendingReplies counts the commands that lack their last reply. unusable says that the server's state is unknown.
	pendingReplies int
	unusable       bool
	// lastReply is the latest that has been read.
	lastReply reply
	// wasIdle says that it has been idle, and not answered since.
	wasIdle bool
	// inModeE says that it is in MODE E, where blockConns stay open from one file to the next.
	inModeE    bool
	blockConns []*dataConn

	closing sync.Mutex
	sockets []*net.TCPConn
	closed  bool
}

func (s *session) close() {
	s.closing.Lock()
	s.closed = true
	s.closing.Unlock()
	s.socket.Close()
	s.closeData()
}

func (s *session) closeData() {
	s.closing.Lock()
	defer s.closing.Unlock()
	for _, socket := range s.sockets {
		socket.Close()
	}
	s.sockets = nil
}

// resetData is closeData that drops what is unsent, so that the server hears of the end at once.
func (s *session) resetData() {
	s.closing.Lock()
	for _, socket := range s.sockets {
		_ = socket.SetLinger(0) // Without it the server's reply only comes later.
	}
	s.closing.Unlock()
	s.closeData()
}

var errLineBreak = errors.New("a name holds a line break, which FTP cannot carry")

// send is the one place where a command is written, so no text can become a command of its own.
func (s *session) send(commands ...string) error {
	var flight []byte
	for _, command := range commands {
		if strings.ContainsAny(command, "\r\n\x00") {
			return errLineBreak
		}
		flight = append(append(flight, command...), "\r\n"...)
	}
	s.pendingReplies += len(commands)
	_ = s.control.SetWriteDeadline(time.Now().Add(idleTimeout)) // The write reports a closed socket.
	if _, err := s.control.Write(flight); err != nil {
		return connectionLost(err)
	}
	return nil
}

// setReplyTimeout sets how long the next replies may take. Zero is for ever.
func (s *session) setReplyTimeout(limit time.Duration) {
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	_ = s.control.SetReadDeadline(deadline) // The read reports a closed socket.
}

func (s *session) nextReply() (reply, error) {
	r, err := readReply(s.replies)
	if err == nil && r.code == 421 {
		err = r
	}
	if err != nil {
		s.unusable = true
		return r, connectionLost(err)
	}
	s.lastReply, s.wasIdle = r, false
	if !r.preliminary() {
		s.pendingReplies--
	}
	return r, nil
}

// finalReply skips markers and other preliminary replies.
func (s *session) finalReply() (reply, error) {
	for {
		if r, err := s.nextReply(); err != nil || !r.preliminary() {
			return r, err
		}
	}
}

// exchange sends commands that move no data in one batch, and so takes one round trip.
func (s *session) exchange(commands ...string) ([]reply, error) {
	return s.exchangeWithin(idleTimeout, commands)
}

// exchangeWithin is exchange with a limit on the wait for each reply.
func (s *session) exchangeWithin(limit time.Duration, commands []string) ([]reply, error) {
	if err := s.send(commands...); err != nil {
		return nil, err
	}
	return s.finalReplies(len(commands), limit)
}

func (s *session) finalReplies(n int, limit time.Duration) (replies []reply, err error) {
	replies = make([]reply, n)
	for i := 0; i < n && err == nil; i++ {
		s.setReplyTimeout(limit)
		replies[i], err = s.finalReply()
	}
	return replies, err
}

// command sends one command. If the server refuses that, the reply is the error too.
func (s *session) command(line string) (reply, error) {
	replies, err := s.exchange(line)
	if err != nil {
		return reply{}, err
	}
	return replies[0], replies[0].err()
}
