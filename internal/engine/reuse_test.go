package engine

import (
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/wire"
)

// Otherwise each source file that changes would take a part of the receiver's window for good.
func TestACheckOfAnAttemptThatIsOverIsAnswered(t *testing.T) {
	s, asked := newSender(Job{Spec: new(job.Spec)}, nil, nil), wire.Check{File: 7, Range: ranges.Range{End: wire.MaxCheck}}
	check.Must(t, s.answered(&wire.Answer{Check: []wire.Check{asked}}))
	queued := s.parts.poll(1)
	if len(queued) == 0 {
		t.Fatal("no answer is on its way")
	}
	if got := s.hashChunks(t.Context(), queued[0]).Chunks; got.File != asked.File || got.Range != asked.Range || got.Hashes != nil || s.checking != 0 {
		t.Errorf("the answer is %+v, with %d bytes left in the window", got, s.checking)
	}
}

func TestChecksDoNotRunAwayFromTheData(t *testing.T) {
	const size = 1 << 40
	f := &inFile{id: 1, entry: job.Entry{Size: size}, missing: ranges.Whole(size), reuse: &reuse{unasked: ranges.Whole(size)}}
	r := &receiver{Job: Job{Spec: new(job.Spec)}, answers: newMailbox[answer](), files: map[uint64]*inFile{1: f}}
	r.beginReuse(f)
	// Every other chunk matches, and none of the rest arrives.
	for asked := r.answers.poll(1); len(asked) > 0; asked = r.answers.poll(1) {
		within := asked[0].ranges[0]
		for at := within.Start; at < within.End; at += 2 * wire.ChunkSize {
			_, err := r.claimRange(f, ranges.Range{Start: at, End: at + wire.ChunkSize})
			check.Must(t, err)
		}
		r.checking -= within.Len()
		r.askForHashes()
	}
	f.missing = f.missing[len(f.missing)-1:]
	if r.askForHashes(); len(r.answers.poll(1)) == 0 {
		t.Error("the checks do not go on once the data has arrived")
	}
}
