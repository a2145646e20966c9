package reuse

import (
	"slices"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/wire"
	"haul/pipeline"
)

// lackingFile stands for the receiver's table of files, with one file in it.
type lackingFile struct {
	missing ranges.Set
	checks  []wire.Check
	parts   ranges.Set
}

func (f *lackingFile) checker() *Checker {
	return &Checker{
		Spec: new(job.Spec),
		Gaps: func(uint64) (int, bool) { return len(f.missing), true },
		Ask: func(a wire.Answer) {
			f.checks = append(f.checks, a.Check...)
			for _, part := range a.Part {
				f.parts = append(f.parts, part.Ranges...)
			}
		},
	}
}

func TestOnlyTheWantedRangeIsAskedFor(t *testing.T) {
	f := new(lackingFile)
	f.checker().Begin(1, ranges.Range{Start: 10, End: 50}, Leftover(nil, ranges.Set{{End: 20}, {Start: 30, End: 40}, {Start: 60, End: 70}}))
	wantChecks := []wire.Check{{File: 1, Range: ranges.Range{Start: 10, End: 20}}, {File: 1, Range: ranges.Range{Start: 30, End: 40}}}
	if !slices.Equal(f.checks, wantChecks) || !slices.Equal(f.parts, ranges.Set{{Start: 20, End: 30}, {Start: 40, End: 50}}) {
		t.Errorf("it asks for the hashes of %v and the data of %v", f.checks, f.parts)
	}
}

func TestHashesAreTakenOnlyOnceAndOnlyIfAskedFor(t *testing.T) {
	c, tasks, within := new(lackingFile).checker(), pipeline.NewTasks(new(pipeline.Gauge)), ranges.Range{End: 100}
	c.Begin(1, within, Leftover(nil, ranges.Set{within}))
	check.Must(t, c.Receive(&wire.Chunks{File: 1, Range: within}, tasks))
	for _, unasked := range []wire.Chunks{{File: 1, Range: within}, {File: 2, Range: within}, {File: 1, Range: ranges.Range{End: 1}}} {
		if c.Receive(&unasked, tasks) == nil {
			t.Errorf("%+v is taken", unasked)
		}
	}
}

func TestChecksDoNotRunAwayFromTheData(t *testing.T) {
	const size = 1 << 40
	f := &lackingFile{missing: ranges.Whole(size)}
	c := f.checker()
	c.Begin(1, ranges.Range{End: size}, Leftover(nil, ranges.Whole(size)))
	// Every other chunk matches, and none of the rest arrives.
	for ; len(f.checks) > 0; f.checks = f.checks[1:] {
		within := f.checks[0].Range
		for at := within.Start; at < within.End; at += 2 * wire.ChunkSize {
			f.missing.Remove(ranges.Range{Start: at, End: at + wire.ChunkSize})
		}
		if len(f.missing) > wire.MaxGaps {
			t.Fatal("the file lacks too many ranges")
		}
		c.checking -= within.Len()
		c.AskForMore()
	}
	f.missing = f.missing[len(f.missing)-1:]
	c.AskForMore()
	if len(f.checks) == 0 {
		t.Error("the checks do not go on once the data has arrived")
	}
}
