package worker

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"haul/internal/ftp/ftpsession"
	"haul/prefork"
)

// secured is an FTP data connection whose TLS the door holds.
type secured struct {
	relayed
	outcomes *net.UnixConn
	reading  sync.WaitGroup
	// received has a channel for each outcome, which is closed when that outcome has come. silent is closed when no more will
	// come.
	received [WroteWhole + 1]chan struct{}
	silent   chan struct{}
}

// secure has the door run TLS on a data connection, and returns the clear side. It owns conn.
func (w *worker) secure(ctx context.Context, session uint64, conn *net.TCPConn) (*secured, error) {
	defer conn.Close()
	data, farData, err := prefork.Pair()
	if err != nil {
		return nil, err
	}
	defer farData.Close()
	outcomes, farOutcomes, err := prefork.Pair()
	if err != nil {
		data.Close()
		return nil, err
	}
	s := &secured{relayed: relayed{data, conn.LocalAddr(), conn.RemoteAddr()}, outcomes: outcomes, silent: make(chan struct{})}
	for i := range s.received {
		s.received[i] = make(chan struct{})
	}
	s.reading.Go(s.readOutcomes)
	w.report(Report{Secure: session}, conn, farData, farOutcomes)
	farOutcomes.Close()
	defer context.AfterFunc(ctx, func() { outcomes.Close() })()
	done := s.await(HandshakeDone)
	if !done {
		s.Close()
		unresumed := s.await(Unresumed)
		if unresumed {
			return nil, ftpsession.ErrUnresumed
		}
		return nil, errors.New("the TLS handshake failed")
	}
	return s, nil
}

func (s *secured) readOutcomes() {
	defer close(s.silent)
	for outcome := make([]byte, 1); ; {
		if _, err := s.outcomes.Read(outcome); err != nil {
			return
		}
		close(s.received[outcome[0]])
	}
}

// await waits until it is clear whether an outcome comes, and reports whether it has.
func (s *secured) await(outcome byte) bool {
	var contrary chan struct{}
	if outcome == ReadWhole {
		contrary = s.received[ReadCut]
	}
	select {
	case <-s.received[outcome]:
	case <-contrary:
	case <-s.silent:
	}
	select {
	case <-s.received[outcome]:
		return true
	default:
		return false
	}
}

func (s *secured) Read(p []byte) (int, error) {
	n, err := s.UnixConn.Read(p)
	cutShort := errors.Is(err, io.EOF) && !s.await(ReadWhole)
	if cutShort {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (s *secured) CloseWrite() error {
	err := s.UnixConn.CloseWrite()
	cutShort := err == nil && !s.await(WroteWhole)
	if cutShort {
		err = io.ErrClosedPipe
	}
	return err
}

// Close makes the door drop the connection.
func (s *secured) Close() error {
	s.outcomes.Close()
	s.reading.Wait()
	return s.UnixConn.Close()
}
