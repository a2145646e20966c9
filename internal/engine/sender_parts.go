package engine

import (
	"context"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
)

// part is work on some of a file that needs storage: hashing its chunks, or else
// finding its holes before the rest is sent.
type part struct {
	file   *outFile
	ranges ranges.Set
	hash   bool
}

// want queues ranges for sending. The caller holds mu.
func (s *sender) want(w wire.Want, more bool) error {
	f := s.files[w.File]
	if f == nil {
		return nil
	}
	if f.wanted += w.Ranges.Len(); f.answered || len(w.Ranges) == 0 || !w.Ranges.Within(f.item.Size) || f.wanted > f.item.Size || !s.Spec.Writes() {
		return job.Violation("it asked for data that %q does not offer", f.item.Path)
	}
	if f.answered = !more; f.item.Sparse {
		s.parts.Add(part{file: f, ranges: w.Ranges})
	} else {
		s.enqueue(f, w.Ranges)
	}
	return nil
}

// check queues a range for hashing. The caller holds mu.
func (s *sender) check(c wire.Check) error {
	f := s.files[c.File]
	if f == nil { // its attempt is over, but the receiver's window needs the answer
		f = &outFile{id: c.File, item: &storage.Info{Entry: job.Entry{Size: c.Range.End}}}
		f.void.Store(true)
	}
	within := ranges.Set{c.Range}
	if s.checking += max(c.Range.Len(), wire.ChunkSize); !within.Within(f.item.Size) || c.Range.Len() > wire.MaxCheck || s.checking > 2*checkWindow {
		return job.Violation("it asked for hashes that %q does not offer", f.item.Path)
	}
	s.parts.Add(part{file: f, ranges: within, hash: true})
	return nil
}

func (s *sender) workOnParts(ctx context.Context) error {
	return s.parts.Serve(ctx, 1, func(batch []part) error {
		p := batch[0]
		s.onStorage.Add(1)
		defer s.onStorage.Add(-1)
		p.file.users.Add(1)
		defer p.file.release()
		work := s.findHoles
		if p.hash {
			work = s.hashChunks
		}
		return s.Session.Send(work(ctx, p))
	})
}

// hashChunks answers without hashes for an attempt that is over, which frees the receiver's window.
func (s *sender) hashChunks(ctx context.Context, p part) *wire.Message {
	answer := &wire.Chunks{File: p.file.id, Range: p.ranges[0]}
	if !p.file.void.Load() {
		reader, err := p.file.open(ctx, s.source)
		if err == nil {
			err = storage.Stream(ctx, reader, answer.Range, func(chunk []byte, _ int64) error {
				answer.Hashes = wire.AppendChunkHash(answer.Hashes, chunk)
				return nil
			})
		}
		if err != nil {
			s.giveUp(p.file, err)
			answer.Hashes = nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checking -= max(answer.Range.Len(), wire.ChunkSize)
	return &wire.Message{Chunks: answer}
}

func (s *sender) findHoles(ctx context.Context, p part) *wire.Message {
	holes := &wire.Want{File: p.file.id}
	var data ranges.Set
	reader, err := p.file.open(ctx, s.source)
	for i := 0; i < len(p.ranges) && err == nil; i++ {
		found := p.ranges[i : i+1]
		if len(holes.Ranges) < maxGaps/4 {
			found, err = reader.DataIn(p.ranges[i])
		}
		rest := ranges.Set{p.ranges[i]}
		for _, extent := range found {
			rest.Remove(extent)
		}
		data, holes.Ranges = append(data, found...), append(holes.Ranges, rest...)
	}
	if err != nil {
		s.giveUp(p.file, err)
		return &wire.Message{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(data) > 0 {
		s.enqueue(p.file, data)
	} else if p.file.answered {
		s.forget(p.file)
	}
	return &wire.Message{Holes: holes}
}
