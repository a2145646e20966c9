package wire

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"

	"haul/internal/lab/slots"
	"haul/pipeline"
)

func sampleBlock() (Block, []byte) {
	b := Block{Job: 1, Seq: 2, Pieces: []Piece{{File: 3, Offset: 1 << 40, Length: 5}, {File: 4, Length: 6}}}
	body := make([]byte, 200)
	copy(body, "hello world")
	return b, body[:b.Seal(body)]
}

func TestEveryFlippedBitAndTruncationIsCaught(t *testing.T) {
	want, body := sampleBlock()
	var got Block
	if err := got.Open(body); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	for bit := range 8 * len(body) {
		body[bit/8] ^= 1 << (bit % 8)
		if err := got.Open(body); !errors.Is(err, ErrChecksum) {
			t.Fatalf("bit %d: %v", bit, err)
		}
		body[bit/8] ^= 1 << (bit % 8)
		if err := got.Open(body[:bit/8]); !errors.Is(err, ErrChecksum) {
			t.Fatalf("%d bytes: %v", bit/8, err)
		}
	}
}

func TestTheFullestBlockFitsASlotAndCostsNoAllocation(t *testing.T) {
	var sent, got Block
	for range MaxPieces {
		sent.Pieces = append(sent.Pieces, Piece{Length: pipeline.Payload / MaxPieces})
	}
	body := make([]byte, pipeline.BodySize)
	allocations := testing.AllocsPerRun(10, func() {
		if err := got.Open(body[:sent.Seal(body)]); err != nil || len(got.Pieces) != MaxPieces {
			t.Fatal(len(got.Pieces), err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations a block", allocations)
	}
}

// The checksum is made right, as a peer can, so that the fuzzer gets behind it.
func FuzzOpen(f *testing.F) {
	_, body := sampleBlock()
	f.Add(body[:len(body)-sumSize])
	f.Fuzz(func(t *testing.T, summed []byte) {
		sum := xxh3.Hash128(summed).Bytes()
		body := append(summed[:len(summed):len(summed)], sum[:]...)
		var b Block
		if b.Open(body) != nil {
			return
		}
		size := footerSize
		for _, p := range b.Pieces {
			size += pieceSize + p.Length
			if p.Offset < 0 || p.Length <= 0 {
				t.Fatalf("accepted %+v", p)
			}
		}
		if size != len(body) {
			t.Fatalf("pieces account for %d of %d bytes", size, len(body))
		}
	})
}

// PlaceOf sees a block before its checksum has been checked, so it must bear anything, and agree with Open on what is sound.
func FuzzPlaceOf(f *testing.F) {
	_, body := sampleBlock()
	f.Add(body[:len(body)-sumSize])
	f.Add([]byte("short"))
	f.Add(bytes.Repeat([]byte{0xff}, 100))
	slot := slots.Take(f, 1)[0]
	f.Fuzz(func(t *testing.T, summed []byte) {
		sum := xxh3.Hash128(summed).Bytes()
		slot.Len = copy(slot.Body(), slices.Concat(summed, sum[:]))
		place, known := PlaceOf(slot)
		if known && (place.Offset < 0 || place.Length < 0) {
			t.Fatalf("accepted %+v", place)
		}
		var b Block
		if b.Open(slot.Body()[:slot.Len]) != nil || len(b.Pieces) == 0 {
			return
		}
		first := b.Pieces[0]
		if want := (pipeline.Place{File: first.File, Offset: first.Offset, Length: int64(first.Length)}); !known || place != want {
			t.Fatalf("got %+v, %t, want %+v", place, known, want)
		}
	})
}
