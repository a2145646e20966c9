package storage

import (
	"math"
	"testing"

	"haul/internal/job"
)

func TestAFileOfAnySizeIsHashedInABoundedNumberOfPieces(t *testing.T) {
	for size, want := range map[int64]int{1: 1, 8 << 20: 2, 1 << 30: 32, 1 << 40: 4096, 1 << 62: 1 << 14, math.MaxInt64: 1<<14 + 1} {
		pieces := DigestPieces(job.Streaming{RangeDigests: true}, size)
		if len(pieces) != want || pieces.Len() != size {
			t.Errorf("%d bytes make %d pieces of %d bytes in all, want %d pieces", size, len(pieces), pieces.Len(), want)
		}
	}
}
