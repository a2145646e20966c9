package engine

import (
	"context"
	"net"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/ranges"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

const offeredSize = 64 << 20

// describedSource can only say what it is like.
type describedSource struct {
	storage.Source
	caps storage.Caps
}

func (s describedSource) Caps() storage.Caps             { return s.caps }
func (describedSource) Optional() storage.SourceOptional { return storage.SourceOptional{} }

// senderOfOneFile has listed a file with the id 1, and has no goroutines.
func senderOfOneFile(spec job.Spec, streaming job.Streaming) *sender {
	s := newSender(&Job{Spec: &spec}, describedSource{caps: storage.Caps{Streaming: streaming}}, nil)
	s.offers.add(1, []*storage.Info{{Entry: job.Entry{Path: "file", Kind: job.File, Size: offeredSize}}}, 0)
	return s
}

func TestAJobThatWritesNothingGivesNoDataAwayByHashes(t *testing.T) {
	digest := func(start, end int64) *wire.Answer {
		return &wire.Answer{Digest: []wire.DigestRequest{{File: 1, Range: ranges.Range{Start: start, End: end}, Algorithm: "MD5"}}}
	}
	short := []*wire.Answer{digest(0, 1), digest(1, offeredSize), {Check: []wire.Check{{File: 1, Range: ranges.Range{End: 1}}}}}
	for _, spec := range []job.Spec{{Mode: job.Verify}, {Mode: job.Sync, DryRun: true}} {
		s := senderOfOneFile(spec, job.Streaming{})
		check.Must(t, s.receiveAnswer(digest(0, offeredSize)))
		check.Must(t, s.receiveAnswer(digest(4<<20, 8<<20)))
		for _, answer := range short {
			check.Must(t, senderOfOneFile(job.Spec{Mode: job.Sync}, job.Streaming{}).receiveAnswer(answer))
			if err := s.receiveAnswer(answer); err == nil {
				t.Errorf("%+v is answered in %+v", answer, spec)
			}
		}
	}
}

func TestADownloadIsAskedForAtMostTwice(t *testing.T) {
	s := senderOfOneFile(job.Spec{Mode: job.Sync}, job.Streaming{Streams: 1})
	oneByte := &wire.Answer{Stream: []wire.Want{{File: 1, Ranges: ranges.Whole(1)}}}
	check.Must(t, s.receiveAnswer(oneByte))
	check.Must(t, s.receiveAnswer(oneByte))
	if err := s.receiveAnswer(oneByte); err == nil {
		t.Error("a receiver can queue any number of downloads")
	}
}

func TestAFileCannotBeAskedForInAFloodOfRanges(t *testing.T) {
	everyOther := func(length, count int64) (parts []wire.Want) {
		for i := range count {
			parts = append(parts, wire.Want{File: 1, Ranges: ranges.Set{{Start: 2 * i * length, End: (2*i + 1) * length}}})
		}
		return parts
	}
	s := senderOfOneFile(job.Spec{Mode: job.Sync}, job.Streaming{})
	check.Must(t, s.receiveAnswer(&wire.Answer{Part: everyOther(pipeline.PageSize, offeredSize/pipeline.PageSize/2)}))

	s = senderOfOneFile(job.Spec{Mode: job.Sync}, job.Streaming{})
	if err := s.receiveAnswer(&wire.Answer{Part: everyOther(1, wire.MaxGaps)}); err == nil {
		t.Error("a receiver can queue any number of single bytes")
	}
}

// Otherwise each source file that changes would take a part of the receiver's window for good.
func TestACheckOfAnAttemptThatIsOverIsAnswered(t *testing.T) {
	left, right := net.Pipe()
	defer left.Close()
	defer right.Close()
	s := senderOfOneFile(job.Spec{Mode: job.Sync}, job.Streaming{})
	s.inspector.session = session.New(left, 0)
	asked := wire.Check{File: 7, Range: ranges.Range{End: wire.MaxCheck}}
	check.Must(t, s.receiveAnswer(&wire.Answer{Check: []wire.Check{asked}}))
	go func() { _ = s.inspector.parts.Run(t.Context()) }() // It ends with the test.

	receiving := session.New(right, 0)
	check.Must(t, receiving.Run(t.Context(), func(context.Context) error {
		m, err := receiving.Receive()
		check.Must(t, err)
		got, inWindow := m.Chunks, s.inspector.checking.Load()
		if got.File != asked.File || got.Range != asked.Range || len(got.Hashes) > 0 || inWindow != 0 {
			t.Errorf("the answer is %+v, with %d bytes left in the window", got, inWindow)
		}
		receiving.End(nil)
		return left.Close()
	}))
}

func (describedSource) Origins() []job.Origin { return nil }

// A long first List would not fit into a new connection's window, and no data could leave until the rest had arrived.
func TestTheFirstListsAreShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const entries = 500
		left, right := net.Pipe()
		defer right.Close()
		l := senderOfOneFile(job.Spec{Mode: job.Verify}, job.Streaming{}).lister
		l.job.Session = session.New(left, 0)
		l.offers.window = func() int64 { return wire.InitialListCredit }
		for i := range entries {
			l.scanned <- &storage.Info{Entry: job.Entry{Path: strconv.Itoa(i), Kind: job.File}}
		}
		close(l.scanned)
		go func() { _ = l.list(t.Context()) }() // It ends with the final List.

		var lengths []int
		for reader, final := wire.NewReader(right), false; !final; {
			m, err := reader.Read(wire.MaxFrame)
			check.Must(t, err)
			if m.List != nil {
				lengths, final = append(lengths, len(m.List.Entries)), m.List.Final
			}
		}
		if want := []int{32, 64, 128, 256, 20}; !slices.Equal(lengths, want) {
			t.Errorf("the Lists have %v entries, want %v", lengths, want)
		}
	})
}
