package posix

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"haul/internal/ranges"
)

func TestAJournalOfVersionOneIsRead(t *testing.T) {
	stored, _ := hex.DecodeString("6861756c2d6a6e6c0000000100000000010000000000000000000000000000000000100000000000000020000000000000100000902c6a57d8992b8d")
	want := ranges.Set{{End: 4096}, {Start: 8192, End: 1 << 20}}
	if got := decodeJournal(stored, 1<<24); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v from %x", got, want, encodeJournal(1<<24, want))
	}
	for i := range stored {
		damaged := slices.Clone(stored)
		damaged[i] ^= 1
		if decodeJournal(damaged, 1<<24) != nil || decodeJournal(stored[:i], 1<<24) != nil {
			t.Errorf("a journal that is damaged or cut at byte %d is believed", i)
		}
	}
}

func FuzzDecodeJournal(f *testing.F) {
	f.Add(encodeJournal(100, ranges.Set{{End: 5}}), int64(100))
	f.Add(encodeJournal(100, ranges.Set{{Start: 7, End: 500}}), int64(100))
	f.Fuzz(func(t *testing.T, stored []byte, size int64) {
		if got := decodeJournal(stored, size); got != nil && (!got.Within(size) || !bytes.Equal(encodeJournal(size, got), stored)) {
			t.Fatalf("%x gives %v", stored, got)
		}
	})
}
