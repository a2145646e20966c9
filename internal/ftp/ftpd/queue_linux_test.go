package ftpd

import (
	"io"
	"net"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/wire"
)

func TestAConnectionThatHasWaitedLongForAFullLobbyIsToldToComeBack(t *testing.T) {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check.Must(t, err)
	defer listener.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		check.Must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	door := &Door{Listener: listener, pending: newPendingConns(1)}
	door.pending.add(new(conn))

	early := dial()
	time.Sleep(longestQueued + 100*time.Millisecond)
	late := dial()
	accepted, err := door.acceptFresh()
	check.Must(t, err)
	defer accepted.Close()
	if accepted.RemoteAddr().String() != late.LocalAddr().String() {
		t.Fatal("the connection that had waited long was accepted")
	}
	if reply, _ := io.ReadAll(early); string(reply) != wire.BusyReply {
		t.Errorf("it was told %q", reply)
	}
}
