package tcp

import (
	"io"
	"net"
	"testing"
	"time"

	"haul/internal/lab/check"
)

// Closing over the peer's unread bytes resets the connection, and discards what has not left.
func TestFlushKeepsAResetFromTakingTheLastBytes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check.Must(t, err)
	defer listener.Close()
	near, _, err := Dial(t.Context(), listener.Addr().String())
	check.Must(t, err)
	defer near.Close()
	far, err := listener.Accept()
	check.Must(t, err)
	defer far.Close()
	_, err = far.Write([]byte("a heartbeat"))
	check.Must(t, err)

	// The peer does not read yet, so this fills its window and leaves the rest unsent.
	check.Must(t, near.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	written, _ := near.Write(make([]byte, 64<<20))
	received := make(chan int64)
	go func() {
		time.Sleep(50 * time.Millisecond)
		n, _ := io.Copy(io.Discard, far)
		received <- n
	}()
	Flush(near, true, time.Minute)
	near.Close()
	if n := <-received; n != int64(written) {
		t.Errorf("%d bytes of %d arrived", n, written)
	}
}
