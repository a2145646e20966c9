package posix

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/storage"
)

const (
	// nameSpace is allowed for a new name, and writeSpace for one write.
	nameSpace, writeSpace = 8 << 10, 256 << 10
	// trimSize is how much of a file that does not fit is cut off at a time.
	trimSize = 1 << 20
	// maxFutileTrims in a row, with no write succeeding, show that the freed space goes elsewhere.
	maxFutileTrims = 8
	// maxTrimsPerWrite and trimPause allow for storage that frees blocks a little later.
	maxTrimsPerWrite = 4
	trimPause        = 20 * time.Millisecond
	// maxOversized bounds the files that do not fit and that a job holds on to.
	maxOversized = 1024
)

// space shares out the last free space of a full destination. A file that does not fit, an oversized one, keeps
// what has arrived of it for a rerun. But it must not starve files that do fit, so it is trimmed by as much as they
// need. The rerun then has no more to send than if they had failed instead. The zero value is ready.
type space struct {
	// short says that some large file does not fit.
	short       atomic.Bool
	futileTrims atomic.Int32
	// awaitReplacements, if set, waits for old versions that are about to go, and reports whether there were any.
	awaitReplacements atomic.Pointer[func() bool]
	// holder, if set, has complete files that may give up their space.
	holder atomic.Pointer[storage.RoomHolder]
	// reserving is held for reading by a reservation, which takes all that is free for a moment if it fails.
	reserving sync.RWMutex
	small     smallWrites

	// trimming is held while files are measured or trimmed. It guards credit, and comes before any file's locks.
	trimming sync.Mutex
	// credit is the space that has been freed and not yet used.
	credit int64

	mu sync.Mutex
	// growing are the large files that are being written.
	growing   map[*stagedFile]bool
	oversized []*oversizedFile
	// ended are oversized files that stay this job's until it ends, so that no other job adopts one while it is trimmed.
	ended []*stagedFile
}

// track notes a file that is about to be written.
func (s *space) track(f *stagedFile) {
	if !f.isResumable() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.growing == nil {
		s.growing = make(map[*stagedFile]bool)
	}
	s.growing[f] = true
}

// untrack forgets a file that is discarded.
func (s *space) untrack(f *stagedFile) {
	if !f.isResumable() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.growing, f)
	s.oversized = slices.DeleteFunc(s.oversized, func(o *oversizedFile) bool { return o.file == f })
}

// stopGrowing takes a complete file out of those that may be found not to fit.
func (s *space) stopGrowing(f *stagedFile) {
	if f.isResumable() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.growing, f)
	}
}

// isOversized is called with mu held.
func (s *space) isOversized(f *stagedFile) bool {
	return slices.ContainsFunc(s.oversized, func(o *oversizedFile) bool { return o.file == f })
}

// noteIfFull takes a file's failure, as the user will read it. If that says that storage is full, the file is oversized.
func (s *space) noteIfFull(f *stagedFile, err error) {
	if !isFull(err) {
		return
	}
	f.progress.fail(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.growing[f] && !s.isOversized(f) && len(s.oversized) < maxOversized {
		s.oversized = append(s.oversized, &oversizedFile{file: f})
		s.short.Store(true)
	}
	delete(s.growing, f)
}

// holdUntilEnd takes over a file that has ended if that is oversized, and reports whether it has.
func (s *space) holdUntilEnd(f *stagedFile) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.growing, f)
	if !s.isOversized(f) {
		return false
	}
	s.ended = append(s.ended, f)
	return true
}

// takeEnded returns the files that holdUntilEnd has taken over. Nothing is trimmed afterwards.
func (s *space) takeEnded() []*stagedFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := s.ended
	s.ended, s.oversized = nil, nil
	return ended
}

func (s *space) files() (growing []*stagedFile, oversized []*oversizedFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.growing)), slices.Clone(s.oversized)
}

// reclaimableLocked is how much space trimming could free. The caller holds trimming.
func (s *space) reclaimableLocked() int64 {
	total := s.credit
	_, oversized := s.files()
	for _, o := range oversized {
		total += o.allocated()
	}
	return total
}

func (s *space) reclaimable() int64 {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	return s.reclaimableLocked()
}

// trim cuts a piece off one oversized file, and reports whether it could. The caller holds trimming.
func (s *space) trim() bool {
	if s.futileTrims.Load() >= maxFutileTrims {
		return false
	}
	_, oversized := s.files()
	for _, o := range slices.Backward(oversized) {
		if freed := o.trim(trimSize); freed > 0 {
			s.futileTrims.Add(1)
			s.credit += freed
			return true
		}
	}
	return false
}

// freeAhead frees the space for a file's next step, if all that the file needs could be freed.
// It does not wait for the step to fail, since some storage refuses data only when that is synced.
func (s *space) freeAhead(needed, step int64) {
	if !s.short.Load() {
		return
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if needed > s.reclaimableLocked() {
		return
	}
	if s.credit < step {
		s.trim()
	}
	s.credit = max(s.credit-step, 0)
}

// noteSuccess says that a write has found space.
func (s *space) noteSuccess() {
	if s.short.Load() {
		s.futileTrims.Store(0)
	}
}

// retryIfFull takes the outcome of a step. If that has found no space, it repeats
// the step for as long as more can be had. The file is nil for a change of names.
func (s *space) retryIfFull(f *stagedFile, err error, step func() error) error {
	if !isFull(err) {
		return err
	}
	s.reserving.Lock()
	s.reserving.Unlock() //nolint:staticcheck // This only waits for the reservations that are under way.
	err = step()
	for isFull(err) && f != nil && s.freedByReplacing() {
		err = step()
	}
	if f == nil {
		err = s.small.retry(0, err, step)
	} else if !f.isResumable() {
		err = s.small.retry(f.entry.Size, err, step)
	}
	if f != nil && f.progress.err() == nil {
		err = s.retryWithHeldRoom(f.entry.Path, spaceNeeded(f), err, step)
	}
	for trims := range maxTrimsPerWrite {
		if !isFull(err) || !s.freeFor(f, err) {
			break
		}
		time.Sleep(time.Duration(trims) * trimPause)
		err = step()
	}
	return err
}

// freedByReplacing waits for the files that are about to replace others, and reports whether there were any.
func (s *space) freedByReplacing() bool {
	await := s.awaitReplacements.Load()
	return await != nil && (*await)()
}

// freeFor trims files that need more space than f. If that cannot free enough, it is f that does not fit.
func (s *space) freeFor(f *stagedFile, cause error) (freed bool) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	needed := int64(nameSpace)
	if f != nil {
		if f.progress.err() != nil {
			return false
		}
		needed = spaceNeeded(f)
	}
	s.credit = 0 // It has evidently been used.
	s.findOversized(needed)
	if s.reclaimableLocked() >= needed {
		// What has just been trimmed for other writes may be enough.
		return s.trim() || s.futileTrims.Load() >= maxFutileTrims
	}
	if f != nil { // It is marked at once, so that the next writer in line can have its space.
		s.noteIfFull(f, f.tree.fail(f.entry.Path, "write", cause))
	}
	return false
}

// findOversized probes the files that need more than so much space, the neediest first, until that much is
// reclaimable. A file that does not fit may not have found that out yet. The caller holds trimming.
func (s *space) findOversized(needed int64) {
	type candidate struct {
		file   *stagedFile
		needed int64
	}
	var candidates []candidate
	attainable := s.reclaimableLocked()
	growing, _ := s.files()
	for _, f := range growing {
		if theirs := spaceNeeded(f); theirs > needed {
			candidates = append(candidates, candidate{f, theirs})
			attainable += f.entry.Size - theirs
		}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.needed, a.needed) })
	for _, c := range candidates {
		if attainable < needed || s.reclaimableLocked() >= needed {
			return
		}
		s.probe(c.file)
	}
}

// spaceNeeded is the space that a file has yet to get, or more.
func spaceNeeded(f *stagedFile) int64 {
	if !f.isResumable() {
		return f.entry.Size
	}
	return f.entry.Size - f.progress.written(f.entry.Size).Len()
}

// probe finds out whether a file is out of space too, by writing zeros where its data is yet to come.
// It may have a reservation, or lie under another quota. Any failure is the file's.
func (s *space) probe(f *stagedFile) {
	f.mu.Lock()
	defer f.mu.Unlock()
	gaps := f.progress.written(f.entry.Size).Complement(f.entry.Size)
	if len(gaps) == 0 {
		return
	}
	if err := f.reopen(); err != nil {
		return
	}
	var err error
	end := min(gaps[0].End, gaps[0].Start+writeSpace)
	for at := gaps[0].Start; at < end && err == nil; at += int64(len(zeros)) {
		err = writeFull(f.fd, zeros[:min(end-at, int64(len(zeros)))], at)
	}
	if err == nil && !f.keepsOpen {
		err = f.closeEarly()
	}
	err = f.tree.fail(f.entry.Path, "write", err)
	f.progress.fail(err)
	s.noteIfFull(f, err)
}
