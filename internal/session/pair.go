package session

import (
	"net"

	"haul/internal/transport"
	"haul/internal/wire"
	"haul/negotiate"
)

// pairLanes is enough for copying memory to keep up with any storage.
const pairLanes = 2

// Pair returns both ends of a session within this process, for a local copy.
func Pair() (*Session, *Session) {
	left, right := net.Pipe()
	a, b := New(left, 0), New(right, 0)
	a.reader, a.inProcess = wire.NewReader(left), true
	b.reader, b.inProcess = wire.NewReader(right), true
	for id := range uint32(pairLanes) {
		near, far := transport.Pipe()
		a.Attach(negotiate.TCP, mainPath, id+1, near)
		b.Attach(negotiate.TCP, mainPath, id+1, far)
	}
	return a, b
}
