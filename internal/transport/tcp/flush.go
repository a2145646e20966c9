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

// Flush prepares for closing a connection whose peer still sends. Its next bytes will reset the
// connection, which discards all that is yet to be sent, or sent again. So Flush waits, within limit,
// until all has left. It takes the round trip to see that all has arrived only if asked to, or after a loss.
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
