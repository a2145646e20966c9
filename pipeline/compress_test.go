package pipeline

import (
	"testing"
)

func TestABombIsNotExpanded(t *testing.T) {
	var scratch []byte
	for _, size := range []int{BodySize, BodySize + 1, 64 << 20} {
		block, err := Expand(append(encoder().EncodeAll(make([]byte, size), nil), zstdBlock), &scratch)
		if fits := size <= BodySize; fits != (err == nil) || fits && len(block) != size {
			t.Errorf("%d bytes came out as %d: %v", size, len(block), err)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add(append(encoder().EncodeAll([]byte("aaaaaaaaaaaaaaaaaaaaaaaa"), nil), zstdBlock))
	f.Add([]byte{plainBlock})
	f.Fuzz(func(t *testing.T, arrived []byte) {
		if block, _ := Expand(arrived, new([]byte)); len(block) > max(BodySize, len(arrived)) {
			t.Fatalf("%d bytes came out", len(block))
		}
	})
}
