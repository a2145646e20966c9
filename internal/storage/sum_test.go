package storage

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/zeebo/blake3"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
)

// laidOut is a file whose storage reports data in some ranges, and that counts the bytes which are read.
type laidOut struct {
	contents []byte
	data     ranges.Set
	read     int64
}

func (f *laidOut) ReadAt(p []byte, offset int64) (int, error) {
	f.read += int64(len(p))
	return bytes.NewReader(f.contents).ReadAt(p, offset)
}

func (f *laidOut) DataIn(within ranges.Range) (ranges.Set, error) {
	return f.data.Intersect(within), nil
}

func (*laidOut) Close() error { return nil }

func (f *laidOut) sum(t *testing.T, sparse bool) [32]byte {
	sum, err := SparseSum(t.Context(), f, &Info{Entry: job.Entry{Size: int64(len(f.contents)), Sparse: sparse}})
	check.Must(t, err)
	return sum
}

func denseSum(t *testing.T, contents []byte) [32]byte {
	return (&laidOut{contents: contents}).sum(t, false)
}

// randomRange often begins or ends at a page, or next to one.
func randomRange(random *rand.Rand, size int64) ranges.Range {
	nearPage := func(limit int64) int64 {
		at := random.Int64N(limit)
		if random.IntN(2) == 0 {
			return at
		}
		return max(at/sumPage*sumPage+random.Int64N(3)-1, 0)
	}
	start := min(nearPage(size), size-1)
	return ranges.Range{Start: start, End: min(start+1+nearPage(1<<random.IntN(20)), size)}
}

func randomSparseFile(random *rand.Rand) *laidOut {
	size := randomRange(random, 1<<random.IntN(21)).End
	f := &laidOut{contents: make([]byte, size)}
	for range random.IntN(6) {
		extent := randomRange(random, size)
		f.data.Add(extent)
		copy(f.contents[extent.Start:], bytes.Repeat([]byte{byte(1 + random.IntN(2))}, int(extent.Len())))
	}
	return f
}

// sumByTheProtocol follows the words of docs/dev/protocol.md.
func sumByTheProtocol(contents []byte) (sum [32]byte) {
	var material []byte
	var chain [32]byte
	var offset, runStart uint64
	for page := range slices.Chunk(contents, 4096) {
		if bytes.Count(page, []byte{0}) < len(page) {
			if runStart < offset {
				chain = blake3.Sum256(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(chain[:], runStart), offset))
			}
			material = append(material, page...)
			runStart = offset + 4096
		}
		offset += 4096
	}
	material = binary.BigEndian.AppendUint64(append(material, chain[:]...), uint64(len(contents)))
	blake3.DeriveKey("haul sparse sum 1", material, sum[:])
	return sum
}

func TestASparseSumDoesNotDependOnTheLayout(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := randomSparseFile(random)
		want := sumByTheProtocol(f.contents)
		if denseSum(t, f.contents) != want {
			t.Fatalf("seed %d: the dense file has another sum than the protocol defines", seed)
		}
		for range 3 {
			f.read = 0
			if f.sum(t, true) != want {
				t.Fatalf("seed %d: the layout %v has another sum", seed, f.data)
			}
			if limit := f.data.Len() + int64(2*len(f.data)+1)*sumPage; f.read > limit {
				t.Fatalf("seed %d: %d bytes were read for the layout %v", seed, f.read, f.data)
			}
			f.data.Add(randomRange(random, int64(len(f.contents))))
		}
	}
}

func TestDifferentContentsHaveDifferentSparseSums(t *testing.T) {
	page := make([]byte, sumPage)
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		f := randomSparseFile(random)
		contents, want := f.contents, f.sum(t, true)
		at := randomRange(random, int64(len(contents))).Start
		pageAt := at / sumPage * sumPage
		flipped := slices.Clone(contents)
		flipped[at] ^= 1
		for name, other := range map[string][]byte{
			"a flipped bit":       flipped,
			"one more zero":       slices.Concat(contents, []byte{0}),
			"one more zero page":  slices.Concat(contents, page),
			"one byte less":       contents[:len(contents)-1],
			"pages that are late": slices.Concat(contents[:pageAt], page, contents[pageAt:])[:len(contents)],
		} {
			if (denseSum(t, other) == want) != bytes.Equal(other, contents) {
				t.Fatalf("seed %d: the sums are wrong about %s at %d", seed, name, at)
			}
		}
	}
}
