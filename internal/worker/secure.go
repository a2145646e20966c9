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
	listener sync.WaitGroup
	// heard has a channel for each outcome, which is closed when that has come. So is silent when no more will.
	heard  [WroteWhole + 1]chan struct{}
	silent chan struct{}
}

// secure owns conn.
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
	for i := range s.heard {
		s.heard[i] = make(chan struct{})
	}
	s.listener.Go(s.listen)
	w.report(Report{Secure: session}, conn, farData, farOutcomes)
	farOutcomes.Close()
	defer context.AfterFunc(ctx, func() { outcomes.Close() })()
	if !s.await(Shaken) {
		s.Close()
		if s.await(Unresumed) {
			return nil, ftpsession.ErrUnresumed
		}
		return nil, errors.New("the TLS handshake failed")
	}
	return s, nil
}

func (s *secured) listen() {
	defer close(s.silent)
	for outcome := make([]byte, 1); ; {
		if _, err := s.outcomes.Read(outcome); err != nil {
			return
		}
		close(s.heard[outcome[0]])
	}
}

func (s *secured) await(outcome byte) bool {
	var contrary chan struct{}
	if outcome == ReadWhole {
		contrary = s.heard[ReadCut]
	}
	select {
	case <-s.heard[outcome]:
	case <-contrary:
	case <-s.silent:
	}
	select {
	case <-s.heard[outcome]:
		return true
	default:
		return false
	}
}

func (s *secured) Read(p []byte) (int, error) {
	n, err := s.UnixConn.Read(p)
	if errors.Is(err, io.EOF) && !s.await(ReadWhole) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (s *secured) CloseWrite() error {
	err := s.UnixConn.CloseWrite()
	if err == nil && !s.await(WroteWhole) {
		err = io.ErrClosedPipe
	}
	return err
}

// Close makes the door drop the connection.
func (s *secured) Close() error {
	s.outcomes.Close()
	s.listener.Wait()
	return s.UnixConn.Close()
}
