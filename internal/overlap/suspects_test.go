package overlap_test

import (
	"fmt"
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/overlap"
)

func TestOnlyAPathThatEndsAnotherIsSuspect(t *testing.T) {
	suspects := &overlap.Suspects{Dest: "to"}
	defer suspects.Close()
	add := func(path string, size int) {
		check.Must(t, suspects.Add(overlap.Part{Dir: "from", Path: "."}, job.Entry{Path: path, Kind: job.File, Size: int64(size)}))
	}
	for i := range 100 {
		add(fmt.Sprint("step", i, "/data"), i) // These share a name, but no path ends another.
		add(fmt.Sprint("f", i), 1)
		add(fmt.Sprint("in/f", i), 2)
		add(fmt.Sprint("same/f", i), 1)
	}
	all, err := suspects.All()
	check.Must(t, err)
	want := []overlap.Suspect{{Source: "from/in/f0", Dest: "to/f0"}, {Source: "from/f0", Dest: "to/in/f0"}}
	if !slices.Equal(all, want) {
		t.Errorf("got %+v, want %+v", all, want)
	}
}
