package transport

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"

	"haul/pipeline"
)

// A sealed block is followed by a 16-byte tag and a counter. A slot has room for both behind the largest block.
const counterSize = 8

// Sealed encrypts a lane's blocks in place with AES-128-GCM, as TLS does on other
// lanes. A key must serve one direction of one lane. A block that fails
// authentication arrives empty, which the end-to-end checksum treats as damage.
func Sealed(lane Lane, key [16]byte) Lane {
	// These fail only for sizes that are wrong.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCM(block)
	return &sealedLane{Lane: lane, aead: aead}
}

type sealedLane struct {
	Lane
	aead cipher.AEAD
	// nonce ends in a count of the blocks that have been sealed. That count is sent behind each block.
	nonce [12]byte
}

func (l *sealedLane) counter() []byte { return l.nonce[len(l.nonce)-counterSize:] }

func (l *sealedLane) Send(s *pipeline.Slot) error {
	binary.BigEndian.PutUint64(l.counter(), binary.BigEndian.Uint64(l.counter())+1)
	plain := s.Body()[:s.Len]
	s.Len = len(append(l.aead.Seal(plain[:0], l.nonce[:], plain, nil), l.counter()...))
	return l.Lane.Send(s)
}

func (l *sealedLane) Receive(inbox Inbox) error { return l.Lane.Receive(opener{inbox, l}) }

// opener decrypts blocks on their way into an inbox. It needs the lane to call Put from one goroutine at a time.
type opener struct {
	Inbox
	lane *sealedLane
}

func (o opener) Put(s *pipeline.Slot) {
	sealed := s.Body()[:max(s.Len-counterSize, 0)]
	copy(o.lane.counter(), s.Body()[len(sealed):])
	plain, _ := o.lane.aead.Open(sealed[:0], o.lane.nonce[:], sealed, nil)
	s.Len = len(plain)
	o.Inbox.Put(s)
}
