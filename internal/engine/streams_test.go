package engine_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"

	"haul/internal/engine"
	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

// streamingSource presents a source as storage that streams.
type streamingSource struct {
	storage.Source
	streams int
	// spoiled is how many more parts of downloads get a wrong byte.
	spoiled atomic.Int32
}

func (s *streamingSource) wrap(_ context.Context, _ *job.Spec, source storage.Source) storage.Source {
	s.Source = source
	return s
}

func (s *streamingSource) Caps() storage.Caps {
	streaming := job.Streaming{Streams: s.streams, RangeReads: true, Digest: "SHA256", RangeDigests: true}
	return storage.Caps{IO: s.streams, Metadata: 1, Streaming: streaming}
}

func (s *streamingSource) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	reader, err := s.Source.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	return streamingReader{reader, s}, nil
}

type streamingReader struct {
	storage.Reader
	source *streamingSource
}

func (r streamingReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.Reader.ReadAt(p, offset)
	left := r.source.spoiled.Add(-1)
	if left >= 0 {
		p[0]++
	}
	return n, err
}

func (r streamingReader) Download(_ context.Context, left ranges.Range, take func(io.Reader, int64) (int, error)) error {
	data := io.NewSectionReader(r, left.Start, left.Len())
	for left.Len() > 0 {
		n, err := take(data, left.Start)
		if err != nil {
			return err
		}
		left.Start += int64(n)
	}
	return nil
}

func (r streamingReader) Digest(ctx context.Context, algorithm string, within ranges.Range) ([]byte, error) {
	return storage.Digest(ctx, r.Reader, algorithm, within)
}

func newDownload(source *streamingSource, from, to files) enginetest.Mirror {
	m := newMirror(from, to)
	m.WrapSource = source.wrap
	return m
}

func TestADownloadMayHaveMoreStreamsThanItsRingHasSlots(t *testing.T) {
	newDownload(&streamingSource{streams: 500}, union(numbered("%d", 20), files{"large": large(1)}), nil).MustMirror(t)
}

func TestAWrongByteInADownloadIsSentOnceMore(t *testing.T) {
	source := &streamingSource{streams: 2}
	source.spoiled.Store(1)
	if result := newDownload(source, files{"file": "new text"}, files{"file": "old"}).MustMirror(t); !result.Verified {
		t.Errorf("%+v", result)
	}

	source.spoiled.Store(2)
	m := newDownload(source, files{"file": "new text"}, files{"file": "old"})
	wantPaths(t, m.Run(t), job.Failed, "file")
	enginetest.WantFiles(t, m.To, files{"file": "old"})
}

func TestDigestsFindWhatDiffersInAVerification(t *testing.T) {
	text := string(storagetest.Random(1, 9<<20))
	m := newDownload(&streamingSource{streams: 2}, files{"same": text, "rotten": text + "a"}, files{"same": text, "rotten": text + "b"})
	result := runReadOnly(t, m, verify)
	wantPaths(t, result, job.Differs, "rotten")
	if result.Err != nil || result.Files != 1 {
		t.Errorf("%+v", result)
	}
}

// retriesOnly fails the test if the first attempt at a file is to be written.
type retriesOnly struct {
	engine.Plain
	t *testing.T
}

func (p retriesOnly) Prepare(_ context.Context, f *engine.File) (engine.Start, error) {
	if f.Retried {
		return engine.Start{}, nil
	}
	p.t.Error("an attempt that the sender has given up is out of the table, where its replacement would miss it")
	return engine.Start{Action: engine.Skip}, nil
}

func TestAFileMayChangeAtTheSourceWhileItsCopyCannotBeRead(t *testing.T) {
	m := newDownload(&streamingSource{streams: 2}, files{"file": "new"}, files{"file": "old"})
	m.Publisher = func(_ context.Context, r *engine.Receiving) (engine.Publisher, error) {
		return retriesOnly{engine.Plain{Receiving: r}, t}, nil
	}
	unreadable := make(chan struct{})
	noteUnreadable := sync.OnceFunc(func() { close(unreadable) })
	m.To.Before = func(op storagetest.Op) error {
		if op.Name != "Open" || op.Path != "file" {
			return nil
		}
		noteUnreadable()
		return errInjected
	}
	change := sync.OnceFunc(func() { m.From.Put(3, files{"file": "newer"}) })
	m.From.Before = func(op storagetest.Op) error {
		if op.Name == "Open" {
			<-unreadable
			change()
		}
		return nil
	}
	m.MustMirror(t, checksum)
}
