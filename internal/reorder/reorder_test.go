package reorder

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"haul/internal/lab/check"
	"haul/internal/ranges"
)

// The sender answers in small pieces and in any order, and repeats some. The reader goes back twice, as after a cut.
func TestABufferRestoresTheOrderWithinItsWindow(t *testing.T) {
	const size, pieceSize = 6<<20 + 17, 100_000
	random := rand.New(rand.NewPCG(1, 2))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	budget := NewBudget(time.Millisecond, 4<<20)
	var owed ranges.Set
	f := NewBuffer(budget, func(asked ranges.Set) { owed = append(owed, asked.Split(pieceSize)...) })
	deliverOne := func() {
		i := random.IntN(len(owed))
		f.Put(data[owed[i].Start:owed[i].End], owed[i].Start)
		if random.IntN(5) > 0 {
			owed = slices.Delete(owed, i, i+1)
		}
	}

	for _, pass := range []struct {
		wanted ranges.Set
		stopAt int64
	}{
		{ranges.Whole(size), 4 << 20},
		{ranges.Set{{Start: 1000, End: 5000}, {Start: 3 << 20, End: size}}, 5 << 20},
		{ranges.Whole(size), size + 1},
	} {
		f.Want(pass.wanted)
		left := pass.wanted.Clone()
		for len(left) > 0 && left[0].Start < pass.stopAt {
			part, offset, err := f.borrow()
			check.Must(t, err)
			if held := int64(len(f.segments)) * segmentSize; held > 2*budget.bytes+4*segmentSize {
				t.Fatalf("it holds %d bytes with a budget of %d", held, budget.bytes)
			}
			if part == nil {
				deliverOne()
				continue
			}
			taken := ranges.Range{Start: offset, End: offset + int64(len(part))}
			if offset != left[0].Start || taken.End > left[0].End || !bytes.Equal(part, data[offset:taken.End]) {
				t.Fatalf("it lends %v, or other bytes, where %v is next", taken, left[0])
			}
			left.Remove(taken)
			f.giveBack(offset)
		}
	}
	err := f.Next(t.Context(), func([]byte, int64) error { return errors.New("a part beyond the end") })
	if !errors.Is(err, io.EOF) || len(f.segments) > 0 || budget.flowing.Load() != 0 {
		t.Errorf("at the end it says %v, holds %d segments, and %d buffers flow", err, len(f.segments), budget.flowing.Load())
	}
}
