package ftp

import (
	"context"
	"slices"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// scanRecord is what a job's scan has come upon. It is safe for concurrent use, and must be closed.
type scanRecord struct {
	mu   sync.Mutex
	dirs spill.Log
	// tops has a few names from each operand that is a directory.
	tops map[string][]string
	// waitingSince is when the scan handed on an entry that has yet to be taken, or zero.
	waitingSince time.Time
	// ended says that the scan has returned, and whole that dirs has all of its directories.
	ended, whole bool
}

// record is called before an entry is handed on, and resume afterwards.
func (t *scanRecord) record(s *Source, item *storage.Info) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waitingSince = time.Now()
	if dir, name := job.Split(item.Path); name != "." && s.walk.Named(dir) != nil {
		if t.tops == nil {
			t.tops = make(map[string][]string)
		}
		if names, known := t.tops[dir]; len(names) < job.MaxSampleSize && item.Kind != job.Unreadable && (known || len(t.tops) < job.MaxSamples) {
			t.tops[dir] = append(names, name)
		}
	}
	if s.isEntered(item) {
		_, err = t.dirs.Append([]byte(item.Path))
	}
	return err
}

func (t *scanRecord) resume() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.waitingSince = time.Time{}
}

func (t *scanRecord) end(whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended, t.whole = true, whole
}

// awaitEnd reports whether the scan has ended well. It does not wait for one that is held up, or has listed nothing.
func (t *scanRecord) awaitEnd(ctx context.Context) bool {
	const pollEvery, heldUp = 5 * time.Millisecond, 200 * time.Millisecond
	for ; ctx.Err() == nil; time.Sleep(pollEvery) {
		t.mu.Lock()
		ended, whole, since, begun := t.ended, t.whole, t.waitingSince, t.dirs.End() > 0
		t.mu.Unlock()
		if ended || !begun || !since.IsZero() && time.Since(since) > heldUp {
			return whole
		}
	}
	return false
}

func (t *scanRecord) each(ctx context.Context, visit func(dir string) error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dirs.Each(ctx, func(dir []byte) error { return visit(string(dir)) })
}

func (t *scanRecord) samples() (samples [][]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, names := range t.tops {
		samples = append(samples, slices.Clone(names))
	}
	return samples
}

func (t *scanRecord) close() { t.dirs.Close() }
