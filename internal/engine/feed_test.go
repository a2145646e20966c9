package engine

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
func TestAFeedRestoresTheOrderWithinItsWindow(t *testing.T) {
	const size, pieceSize = 6<<20 + 17, 100_000
	random := rand.New(rand.NewPCG(1, 2))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	var budget feedBudget
	budget.set(time.Millisecond, 4<<20)
	var owed ranges.Set
	f := newFeed(&budget, func(asked ranges.Set) { owed = append(owed, asked.Split(pieceSize)...) })
	deliverOne := func() {
		i := random.IntN(len(owed))
		f.put(data[owed[i].Start:owed[i].End], owed[i].Start)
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
		f.want(pass.wanted)
		left := pass.wanted.Clone()
		for len(left) > 0 && left[0].Start < pass.stopAt {
			part, offset, err := f.borrow()
			check.Must(t, err)
			if held := int64(len(f.buffers)) * bufferSize; held > 2*budget.bytes+4*bufferSize {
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
	err := f.next(t.Context(), func([]byte, int64) error { return errors.New("a part beyond the end") })
	if !errors.Is(err, io.EOF) || len(f.buffers) > 0 || budget.flowing.Load() != 0 {
		t.Errorf("at the end it says %v, holds %d buffers, and %d feeds flow", err, len(f.buffers), budget.flowing.Load())
	}
}
