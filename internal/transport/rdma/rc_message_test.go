package rdma

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/lab/slots"
	"haul/negotiate"
	"haul/pipeline"
)

// scatter fills slots as a device does.
func scatter(message []byte, into []*pipeline.Slot) {
	for _, slot := range into {
		slot.Len = copy(slot.Body(), message)
		message = message[slot.Len:]
	}
}

func TestAMessageCarriesItsBlocksAndNothingElse(t *testing.T) {
	const stale = 0xff
	out, in := slots.Take(t, negotiate.MaxWidth), slots.Take(t, negotiate.MaxWidth)
	noise := make([]byte, pipeline.BodySize+len(out))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	noise = bytes.ReplaceAll(noise, []byte{stale}, []byte{0})
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.OneOf(rapid.IntRange(1, pipeline.BodySize), rapid.IntRange(lengthAt-8, pipeline.BodySize), rapid.IntRange(pipeline.Payload-8192, pipeline.BodySize))
		var blocks [][]byte
		for i, slot := range out[:rapid.IntRange(1, len(out)).Draw(t, "places")] {
			copy(slot.Body(), bytes.Repeat([]byte{stale}, pipeline.BodySize))
			blocks = append(blocks, noise[i:][:sizes.Draw(t, "size")])
			slot.Len = copy(slot.Body(), blocks[i])
			if !joinable(slot) {
				break
			}
		}
		join(out[:len(blocks)])
		var message []byte
		for _, slot := range out[:len(blocks)] {
			message = append(message, slot.Body()[:slot.Len]...)
			if bytes.IndexByte(slot.Body()[:min(slot.Len, lengthAt)], stale) >= 0 {
				t.Fatal("what a slot held before is sent")
			}
		}
		scatter(message, in)
		if !slices.EqualFunc(split(in), blocks, func(got *pipeline.Slot, want []byte) bool { return bytes.Equal(got.Body()[:got.Len], want) }) {
			t.Fatalf("%d blocks arrived wrong", len(blocks))
		}
	})
}

func FuzzSplit(f *testing.F) {
	in := slots.Take(f, negotiate.MaxWidth)
	f.Add(uint32(0), []byte{})
	f.Add(uint32(pipeline.BodySize+1), []byte{0, 4, 0, 0})
	f.Add(uint32(3*pipeline.BodySize), []byte{0, 4, 0x10, 0, 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, size uint32, lengths []byte) {
		message := make([]byte, len(in)*pipeline.BodySize)
		for body := range slices.Chunk(message, pipeline.BodySize) {
			lengths = lengths[copy(body[lengthAt:], lengths):]
		}
		message = message[:int(size)%(len(message)+1)]
		scatter(message, in)
		blocks := split(in)
		if want := max((len(message)+pipeline.BodySize-1)/pipeline.BodySize, 1); len(blocks) != want {
			t.Fatalf("%d bytes make %d blocks, want %d", len(message), len(blocks), want)
		}
		for _, block := range blocks[:len(blocks)-1] {
			if block.Len < 0 || block.Len > lengthAt {
				t.Fatalf("a padded block has %d bytes", block.Len)
			}
		}
	})
}
