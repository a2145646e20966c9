package udp

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// batching has only a buffer, as macOS takes one packet in a call.
type batching struct{ buffer []byte }

func forbidFragments(raw syscall.RawConn, ipv4 bool) error {
	if ipv4 {
		return setOption(raw, unix.IPPROTO_IP, unix.IP_DONTFRAG, 1)
	}
	return setOption(raw, unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1)
}

// routeMTU assumes Ethernet, since a socket does not tell.
func (*socket) routeMTU() int { return 1500 }

// offload prepares for packets of that size.
func (s *socket) offload(size int) { s.buffer = make([]byte, size) }

func (s *socket) sendTrain(train []byte, size int) error {
	for packet := range slices.Chunk(train, size) {
		_, err := s.Write(packet)
		if isErrno(err) { // It may have been about an earlier packet.
			_, err = s.Write(packet)
		}
		if errors.Is(err, unix.EMSGSIZE) {
			return errPathShrank
		}
		if err != nil && !isErrno(err) {
			return err
		}
	}
	return nil
}

func (s *socket) receive(take func([]byte)) error {
	n, err := s.Read(s.buffer)
	if err == nil {
		take(s.buffer[:n])
	}
	if isErrno(err) {
		return nil
	}
	return err
}

// isErrno tells an error of the network from a closed socket or a deadline.
func isErrno(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok
}
