package hdf5

import (
	"bytes"
	"encoding/binary"
	"testing"

	"haul/fileset/internal/hdf5/h5test"
)

// FuzzCacheImage seals its input with a checksum, so that the entries are reached. The integration tests read the library's own images.
func FuzzCacheImage(f *testing.F) {
	entry := func(address uint64, data string) string {
		return string(make([]byte, 14)) + u64(address) + u64(uint64(len(data))) + data
	}
	f.Add([]byte("\x02\x00\x00\x00"+entry(9, "later")+entry(2, "early")), uint8(4))
	f.Add([]byte("\x02\x00\x00\x00"+entry(2, "overlaps")+entry(4, "this")), uint8(0))
	f.Add([]byte("\xff\xff\xff\xff"+entry(undefined-1, "wraps")), uint8(0))
	f.Fuzz(func(t *testing.T, entries []byte, from uint8) {
		block := append([]byte("MDCI\x00\x00"+u64(0)), entries...)
		block = binary.LittleEndian.AppendUint32(block, lookup3(block))
		file := &File{source: newSource(h5test.NewFile(block)), offsetSize: 8, lengthSize: 8}
		image, err := file.readCacheImage(extent{0, uint64(len(block))})
		if err != nil {
			return
		}
		want := make([]byte, 512)
		for _, e := range image {
			copy(want[min(e.address, uint64(len(want))):], e.data)
		}
		stored := make([]byte, 8)
		if got := image.overlay(uint64(from), stored); !bytes.Equal(got, want[from:][:8]) || !bytes.Equal(stored, make([]byte, 8)) {
			t.Errorf("got %q, want %q", got, want[from:][:8])
		}
	})
}
