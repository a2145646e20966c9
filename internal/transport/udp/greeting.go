package udp

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
)

const (
	kindHello, kindAnswer = handshakeBit, handshakeBit + 1

	// These bound the MTU of a path, and so the size of a packet. Larger packets would soon fill a small socket buffer.
	minPathMTU, maxPathMTU = 576, 9000
	ipv4Headers            = 20 + 8
	ipv6Headers            = 40 + 8
	minPacket, maxPacket   = minPathMTU - ipv6Headers, maxPathMTU - ipv4Headers
)

// greeting is a packet of the handshake: a client's hello, or the server's answer to one.
type greeting struct {
	kind byte
	// value is the session's id in a hello, and the salt of the lane's keys in an answer.
	value [16]byte
	lane  uint32
	// size is what the packet is padded to.
	size int
}

func (g greeting) encode(key [32]byte) []byte {
	packet := make([]byte, g.size-tagSize, g.size)
	packet[0] = g.kind
	copy(packet[1:], g.value[:])
	binary.BigEndian.PutUint32(packet[1+len(g.value):], g.lane)
	return append(packet, signature(key, packet)...)
}

// parseGreeting reads a greeting of one kind. Nothing in it may be believed unless isSigned agrees.
func parseGreeting(packet []byte, kind byte) (_ greeting, ok bool) {
	if len(packet) < minPacket || len(packet) > maxPacket || packet[0] != kind {
		return greeting{}, false
	}
	return greeting{kind: kind, value: [16]byte(packet[1:]), lane: binary.BigEndian.Uint32(packet[17:]), size: len(packet)}, true
}

// isSigned takes a packet that parseGreeting has accepted.
func isSigned(packet []byte, key [32]byte) bool {
	end := len(packet) - tagSize
	return hmac.Equal(packet[end:], signature(key, packet[:end]))
}

func signature(key [32]byte, text []byte) []byte {
	mac := hmac.New(sha256.New, key[:])
	mac.Write(text)
	return mac.Sum(nil)[:tagSize]
}

// packetSizes returns the sizes that a client tries on a route with that MTU, the largest first.
func packetSizes(routeMTU int, server netip.Addr) []int {
	headers := ipv6Headers
	if server.Is4() {
		headers = ipv4Headers
	}
	largest := min(max(routeMTU, minPathMTU), maxPathMTU)
	sizes := []int{largest - headers}
	for _, mtu := range [...]int{1500, 1400, 1280, 1200} {
		if mtu < largest {
			sizes = append(sizes, mtu-headers)
		}
	}
	return sizes
}
