package engine

import (
	"testing"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/wire"
)

// Otherwise each source file that changes would take a part of the receiver's window for good.
func TestACheckOfAnAttemptThatIsOverIsAnswered(t *testing.T) {
	s := &inspector{sendsData: true, offers: newOffers(nil), parts: async.NewQueue[inspection]()}
	asked := wire.Check{File: 7, Range: ranges.Range{End: wire.MaxCheck}}
	check.Must(t, s.receiveCheck(asked))
	queued := s.parts.Take(1)
	if len(queued) == 0 {
		t.Fatal("no answer is on its way")
	}
	if got := s.hashChunks(t.Context(), queued[0].part); got.File != asked.File || got.Range != asked.Range || got.Hashes != nil || s.checking.Load() != 0 {
		t.Errorf("the answer is %+v, with %d bytes left in the window", got, s.checking.Load())
	}
}

func TestChecksDoNotRunAwayFromTheData(t *testing.T) {
	const size = 1 << 40
	f := &File{ID: 1, Entry: job.Entry{Size: size}, reuse: &reuse{unasked: ranges.Whole(size)}}
	table := &fileTable{results: new(Results), files: make(map[uint64]*File)}
	r := &reuser{job: &Job{Spec: new(job.Spec)}, table: table, answers: async.NewQueue[answer](), asked: make(map[wire.Check]bool)}
	r.begin(f, ranges.Range{End: size})
	// Every other chunk matches, and none of the rest arrives.
	for asked := r.answers.Take(1); len(asked) > 0; asked = r.answers.Take(1) {
		within := asked[0].ranges[0]
		for at := within.Start; at < within.End; at += 2 * wire.ChunkSize {
			_, err := table.claim(f.ID, ranges.Range{Start: at, End: at + wire.ChunkSize})
			check.Must(t, err)
		}
		r.checking -= within.Len()
		r.askForMore()
	}
	f.missing = f.missing[len(f.missing)-1:]
	r.askForMore()
	if len(r.answers.Take(1)) == 0 {
		t.Error("the checks do not go on once the data has arrived")
	}
}
