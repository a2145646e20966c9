package run

import (
	"errors"
	"testing"

	"haul/fileset"
	"haul/internal/job"
)

// A list takes just what one of its parts does, in whatever order they stand.
func FuzzParseMembers(f *testing.F) {
	for _, seed := range [][2]string{{"0-15", "40"}, {"100-", " 7 , 2-9"}, {"40", "3"}, {"3-1", "-"}, {"2147483647", "2147483648"}} {
		f.Add(seed[0], seed[1], uint32(3))
	}
	f.Fuzz(func(t *testing.T, a, b string, number uint32) {
		piece := int(number % fileset.MaxMembers)
		takes := func(text string) (bool, error) {
			pieces, err := parseMembers(text)
			if err != nil && !errors.Is(err, job.ErrUsage) || err == nil && text != "" && len(pieces) == 0 {
				t.Fatalf("%q: %v, %v", text, pieces, err)
			}
			return (&job.Sets{Pieces: pieces}).Takes(piece), err
		}
		inA, errA := takes(a)
		inB, errB := takes(b)
		inBoth, err := takes(a + "," + b)
		if valid := a != "" && b != "" && errA == nil && errB == nil; valid != (err == nil) || valid && inBoth != (inA || inB) {
			t.Fatalf("%q and %q take %d: %v and %v, but together %v, %v", a, b, piece, inA, inB, inBoth, err)
		}
	})
}
