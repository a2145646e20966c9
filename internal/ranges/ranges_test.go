package ranges

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRemoveAgreesWithABitmap(t *testing.T) {
	const size = 200
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		set, present := Whole(size), slices.Repeat([]bool{true}, size)
		for range 40 {
			start := rng.Int64N(size + 10)
			cut := Range{Start: start, End: start + rng.Int64N(30)}
			var want int64
			for i := cut.Start; i < min(cut.End, size); i++ {
				if present[i] {
					want++
				}
				present[i] = false
			}
			if got := set.Remove(cut); got != want {
				t.Fatalf("seed %d: removing %v took %d bytes, want %d", seed, cut, got, want)
			}
			got := make([]bool, size)
			for _, r := range set {
				copy(got[r.Start:r.End], slices.Repeat([]bool{true}, size))
			}
			if !set.Within(size) || !slices.Equal(got, present) {
				t.Fatalf("seed %d: after removing %v the set is %v", seed, cut, set)
			}
		}
	}
}

func TestWithinRefusesMalformedSets(t *testing.T) {
	for name, set := range map[string]Set{
		"negative":    {{Start: -1, End: 2}},
		"empty range": {{Start: 2, End: 2}},
		"overlapping": {{End: 5}, {Start: 4, End: 6}},
		"unsorted":    {{Start: 5, End: 6}, {End: 1}},
		"too long":    {{End: 11}},
	} {
		if set.Within(10) {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestCoverRoundsOutwardsFromTheStartOfItsRange(t *testing.T) {
	s := Set{{Start: 0, End: 4}, {Start: 24, End: 33}, {Start: 34, End: 35}, {Start: 64, End: 90}}
	want := Set{{Start: 3, End: 13}, {Start: 23, End: 43}, {Start: 63, End: 68}}
	if got := s.Cover(Range{Start: 3, End: 68}, 10); !slices.Equal(got, want) {
		t.Errorf("it covers %v, want %v", got, want)
	}
}
