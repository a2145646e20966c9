package udp

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"fmt"

	"haul/internal/auth"
)

// A sealed packet begins with three bytes: the bit handshakeBit, which is 0, the bit controlBit, and the low bits of its counter.
const (
	handshakeBit, controlBit = 0x80, 0x40

	prefixSize, tagSize = 3, 16
	sealSize            = prefixSize + tagSize

	// An epoch is as many packets as those low bits can count. Each epoch
	// has its own key, which so seals half of what RFC 9001 allows for AES-GCM.
	counterBits = 22
	epochLength = 1 << counterBits
)

// keys are those of one direction of one lane.
type keys struct {
	secret [32]byte
	// recent has the latest key of an even epoch and of an odd one. A packet can only
	// claim one of two neighbouring epochs, so forgeries cannot make this end derive keys again and again.
	recent [2]epochKey
	nonce  [12]byte
}

type epochKey struct {
	epoch uint64
	aead  cipher.AEAD
}

// laneKeys derives the keys of what the sender, "client" or "server", sends on a lane.
func laneKeys(sessionSecret [32]byte, sender string, lane uint32, salt [16]byte) keys {
	return keys{secret: auth.SessionKey(sessionSecret, fmt.Sprintf("haul udp %s %d %x", sender, lane, salt))}
}

// at returns the key and the nonce for a counter. The nonce is valid until the next call.
func (k *keys) at(counter uint64) (_ cipher.AEAD, nonce []byte) {
	epoch := counter / epochLength
	key := &k.recent[epoch%2]
	if key.aead == nil || key.epoch != epoch {
		secret := auth.SessionKey(k.secret, fmt.Sprint("epoch ", epoch))
		// These fail only for sizes that are wrong.
		block, _ := aes.NewCipher(secret[:16])
		key.aead, _ = cipher.NewGCM(block)
		key.epoch = epoch
	}
	binary.BigEndian.PutUint64(k.nonce[4:], counter)
	return key.aead, k.nonce[:]
}

// sealer encrypts what one end sends. It is not safe for concurrent use.
type sealer struct {
	keys
	next uint64
}

// seal appends a packet that holds header and payload. The flags are 0 or controlBit.
func (s *sealer) seal(to []byte, flags byte, header, payload []byte) []byte {
	aead, nonce := s.at(s.next)
	low := s.next % epochLength
	s.next++
	to = append(to, flags|byte(low>>16), byte(low>>8), byte(low))
	start := len(to)
	to = append(append(to, header...), payload...)
	return aead.Seal(to[:start], nonce, to[start:], to[start-prefixSize:start])
}

// opener decrypts what one end receives. It is not safe for concurrent use.
type opener struct {
	keys
	seen window
}

// open decrypts a packet in place. It refuses one that is not authentic, or that it has opened before.
func (o *opener) open(packet []byte) (plain []byte, control, ok bool) {
	if len(packet) < sealSize || packet[0]&handshakeBit != 0 {
		return nil, false, false
	}
	low := uint64(packet[0]&^controlBit)<<16 | uint64(packet[1])<<8 | uint64(packet[2])
	// Of the counters with those low bits, the one that is nearest to the highest so far is meant.
	least := max(o.seen.highest, epochLength/2) - epochLength/2
	counter := least + (low-least)%epochLength
	if !o.seen.isNew(counter) {
		return nil, false, false
	}
	aead, nonce := o.at(counter)
	sealed := packet[prefixSize:]
	plain, err := aead.Open(sealed[:0], nonce, sealed, packet[:prefixSize])
	if err != nil {
		return nil, false, false
	}
	o.seen.add(counter)
	return plain, packet[0]&controlBit != 0, true
}

// windowSize is by how many numbers one may be overtaken.
const windowSize = 4096

// window remembers which numbers have been seen. Those too far below the highest count as seen. The zero value is empty.
type window struct {
	highest uint64
	bits    [windowSize / 64]uint64
}

func (w *window) isNew(n uint64) bool {
	return n > w.highest || w.highest-n < windowSize && w.bits[n%windowSize/64]&(1<<(n%64)) == 0
}

// add takes a number that is new.
func (w *window) add(n uint64) {
	for skipped := n; skipped > w.highest && n-skipped < windowSize; skipped-- {
		w.bits[skipped%windowSize/64] &^= 1 << (skipped % 64)
	}
	w.highest = max(w.highest, n)
	w.bits[n%windowSize/64] |= 1 << (n % 64)
}
