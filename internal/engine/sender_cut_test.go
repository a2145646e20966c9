package engine

import (
	"math/rand/v2"
	"slices"
	"testing"

	"haul/internal/ranges"
	"haul/pipeline"
)

const testRequest = 4 * pipeline.Payload

// cutAll empties a cutter, and shows each batch to a function.
func cutAll(t *testing.T, c *cutter, lanes int, extend func() bool, visit func(*batch)) {
	var b batch
	for !c.isEmpty() {
		if err := c.next(&b, lanes, extend); err != nil {
			t.Fatal(err)
		}
		visit(&b)
	}
}

func TestEachWantedByteIsCutOnceAndABatchIsOneRequest(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		c := newCutter([]int{pipeline.Payload, 5 * pipeline.PageSize}[seed%2], testRequest)
		uncut := make(map[*outFile]*ranges.Set)
		for id := range uint64(8) {
			var wanted ranges.Set
			scale := int64(1) << (8 + random.IntN(15))
			for range 1 + random.IntN(3) {
				start := random.Int64N(scale) * int64(random.IntN(2))
				wanted.Add(ranges.Range{Start: start, End: start + 1 + random.Int64N(scale)})
			}
			f := &outFile{id: id}
			uncut[f] = &wanted
			c.add(part{f, slices.Clone(wanted)})
		}
		cutAll(t, c, random.IntN(3)*8, func() bool { return random.IntN(8) > 0 }, func(b *batch) {
			first := b.blocks[0].pieces[0]
			end := first.offset
			for _, cut := range b.blocks {
				if p := cut.pieces[0]; p.file != first.file || p.offset != end || p.offset/testRequest != first.offset/testRequest {
					t.Fatalf("seed %d: a batch has %+v after %+v", seed, p, first)
				}
				end += int64(cut.pieces[0].length)
				size := 0
				for _, p := range cut.pieces {
					size += p.length
					fresh := uncut[p.file].Remove(ranges.Range{Start: p.offset, End: p.offset + int64(p.length)})
					if fresh == 0 || fresh != int64(p.length) || size > c.maxBlock {
						t.Fatalf("seed %d: %+v is cut twice, is not wanted, or does not fit", seed, p)
					}
				}
			}
		})
		for f, left := range uncut {
			if left.Len() > 0 {
				t.Fatalf("seed %d: %v of file %d was never cut", seed, *left, f.id)
			}
		}
	}
}

func TestAResumedFileIsSoonReadInWholeRequests(t *testing.T) {
	c := newCutter(pipeline.Payload, testRequest)
	c.add(part{new(outFile), ranges.Set{{Start: pipeline.Payload + 17, End: 3*testRequest + 5}}})
	var blocks []int
	cutAll(t, c, 0, func() bool { return true }, func(b *batch) { blocks = append(blocks, len(b.blocks)) })
	if want := []int{3, 4, 4, 1}; !slices.Equal(blocks, want) {
		t.Errorf("the batches have %v blocks, want %v", blocks, want)
	}
}
