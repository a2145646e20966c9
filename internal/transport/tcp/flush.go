package tcp

import (
	"net"
	"time"
)

// backlog is what a socket has been given and has yet to deliver.
type backlog struct {
	unsent, unacknowledged bool
	// lossy says that the connection has had to send something again.
	lossy bool
}

// Flush prepares to close a connection whose peer is still sending. After the close, the peer's next bytes reset
// the connection, which discards everything that has yet to be sent or retransmitted. So Flush waits, for at most limit,
// until everything has left. Waiting until it has also arrived costs a round trip, so Flush does that only if
// untilArrived is set or the connection has lost packets.
func Flush(conn *net.TCPConn, untilArrived bool, limit time.Duration) {
	const pollEvery = 2 * time.Millisecond
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); time.Sleep(pollEvery) {
		var left backlog
		control(conn, func(fd int) { left = backlogOf(fd) })
		inDoubt := left.unacknowledged && (untilArrived || left.lossy)
		if !left.unsent && !inDoubt {
			return
		}
	}
}
