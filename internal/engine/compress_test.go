package engine

import (
	"testing"

	"haul/pipeline"
)

func TestABombIsNotExpanded(t *testing.T) {
	var scratch []byte
	for _, size := range []int{pipeline.BodySize, pipeline.BodySize + 1, 64 << 20} {
		block, err := expand(append(encoder().EncodeAll(make([]byte, size), nil), zstdBlock), &scratch)
		if fits := size <= pipeline.BodySize; fits != (err == nil) || fits && len(block) != size {
			t.Errorf("%d bytes came out as %d: %v", size, len(block), err)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add(append(encoder().EncodeAll([]byte("aaaaaaaaaaaaaaaaaaaaaaaa"), nil), zstdBlock))
	f.Add([]byte{plainBlock})
	f.Fuzz(func(t *testing.T, arrived []byte) {
		if block, _ := expand(arrived, new([]byte)); len(block) > max(pipeline.BodySize, len(arrived)) {
			t.Fatalf("%d bytes came out", len(block))
		}
	})
}
