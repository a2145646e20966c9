package ftp

import (
	"context"
	"net"
	"testing"

	"haul/internal/lab/check"
)

func TestAnInterruptedDataConnectionIsNoSignOfAFirewall(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	defer listener.Close()
	control, err := net.Dial("tcp", listener.Addr().String())
	check.Must(t, err)
	defer control.Close()
	s := &session{Client: new(Client), socket: control.(*net.TCPConn)}

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = s.connect(ctx, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	if s.checkReach(err) == nil || s.Err() != nil {
		t.Errorf("the connection failed with %v, and the client with %v", err, s.Err())
	}
}
