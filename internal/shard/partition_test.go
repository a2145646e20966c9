package shard

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
)

func TestSharesHoldEachByteOnceAndAreBalanced(t *testing.T) {
	check.Seed()
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(2, 5).Draw(t, "shards")
		sizes := rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(0, 3*minGrain), rapid.Int64Range(0, 3*largeFile), rapid.Int64Range(0, 1<<45)), 0, 40).Draw(t, "sizes")
		var p partition
		defer p.close()
		var total int64
		entries, lacking := make([]job.Entry, len(sizes)), make([]ranges.Set, len(sizes))
		for i, size := range sizes {
			entries[i], lacking[i] = job.Entry{Path: fmt.Sprint("file", i), Size: size}, ranges.Whole(max(size, 1))
			total += size
			if p.add(&entries[i]) != nil {
				t.Fatal("a file could not be added")
			}
		}
		for index := range count {
			if err := p.cut(t.Context(), index, count); err != nil {
				t.Fatal(err)
			}
			var share int64
			for i, e := range entries {
				part, own := p.share(&e)
				if !own {
					continue
				} else if part == nil {
					part = &ranges.Range{End: max(e.Size, 1)}
				}
				share += part.Len()
				if part.Start%minGrain != 0 || lacking[i].Remove(*part) != part.Len() {
					t.Fatalf("shard %d has %v of %+v", index, part, e)
				}
			}
			// Each of the two lines is cut twice, each time within half a grain.
			if fair := total / int64(count); max(share-fair, fair-share) > 2*max(fair/grainsPerShare, minGrain)+int64(len(sizes)) {
				t.Fatalf("shard %d has %d bytes of %d", index, share, total)
			}
		}
		if i := slices.IndexFunc(lacking, func(s ranges.Set) bool { return len(s) > 0 }); i >= 0 {
			t.Fatalf("no shard has %v of %+v", lacking[i], entries[i])
		}
	})
}

func TestPartsBeginOnWholeRequests(t *testing.T) {
	const count = 3
	for share, request := range map[int64]int64{64 << 20: 1 << 20, 256 << 20: 4 << 20, 1 << 30: 16 << 20} {
		var p partition
		defer p.close()
		e := &job.Entry{Path: "file", Size: count * (share + share/100)}
		check.Must(t, p.add(e))
		for index := range count {
			check.Must(t, p.cut(t.Context(), index, count))
			if part, _ := p.share(e); part == nil || part.Start%request != 0 {
				t.Errorf("shard %d has %v of %d bytes, want a start on a multiple of %d", index, part, e.Size, request)
			}
		}
	}
}

func TestMissingShardsAreNamed(t *testing.T) {
	for want, shards := range map[string][]int{"shard 2": {2}, "shards 0, 1, 2": {0, 1, 2}, "shards 0, 2-5, 7": {0, 2, 3, 4, 5, 7}} {
		if got := formatShards(shards); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
