package engine

import (
	"sync"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/report"
	"haul/internal/wire"
)

// fileTable holds the files that wait for the sender: for their data, or for their hash. Several stages may
// reach a file while it is here. The one that takes it out owns it, and decides what becomes of it.
type fileTable struct {
	totals *report.Totals
	// unasked is how many of the awaited bytes the planner has yet to ask for.
	unasked atomic.Int64

	// mu may be held while that of totals is taken.
	mu    sync.Mutex
	files idMap[File]
	// awaited is the wanted bytes that have not arrived.
	awaited int64
}

// add puts in a file that lacks some ranges, or none.
func (t *fileTable) add(f *File, missing ranges.Set) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.missing, f.unwritten = missing, missing.Len()
	t.files.put(f.ID, f)
	t.awaited += f.unwritten
}

// await adds to the ranges that a file lacks, if it is still in the table.
func (t *fileTable) await(f *File, wanted ranges.Set) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files.get(f.ID) != f {
		return
	}
	before := f.missing.Len()
	for _, r := range wanted {
		f.missing.Add(r)
	}
	added := f.missing.Len() - before
	f.unwritten += added
	t.awaited += added
}

// setArrived corrects the job's progress for a file that is resumed, or that must be sent again.
func (t *fileTable) setArrived(f *File, arrived int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.files.get(f.ID) == f {
		t.totals.Count(job.Progress{Bytes: arrived - f.arrived}, 0)
		f.arrived = arrived
	}
}

// interruptReplaced ends the tasks of the attempts that a part of the list replaces. That cannot wait for
// the planner, which may itself be waiting for a connection to storage that such a task holds.
func (t *fileTable) interruptReplaced(list *wire.List) {
	for i := range list.Entries {
		id := list.Entries[i].Replaces
		if id == 0 {
			continue
		}
		if f := t.get(id); f != nil {
			f.interrupt()
		}
	}
}

// get returns nil if the table has no file with that id.
func (t *fileTable) get(id uint64) *File {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.files.get(id)
}

// take removes a file, and reports whether it was still there.
func (t *fileTable) take(f *File) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.remove(f)
}

// remove is take for a caller that holds mu.
func (t *fileTable) remove(f *File) bool {
	if t.files.get(f.ID) != f {
		return false
	}
	t.files.remove(f.ID)
	t.awaited -= f.missing.Len()
	return true
}

// matching returns the files that match accepts, and leaves them in the table. It calls match under the lock.
func (t *fileTable) matching(match func(*File) bool) (files []*File) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for f := range t.files.values {
		if match(f) {
			files = append(files, f)
		}
	}
	return files
}

// gaps returns how many ranges a file lacks, and whether it is in the table.
func (t *fileTable) gaps(id uint64) (count int, present bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.files.get(id)
	if f == nil {
		return 0, false
	}
	return len(f.missing), true
}

func (t *fileTable) awaitedBytes() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.awaited
}

// rangeClaim is a goroutine's duty to write a range of a file. Fresh counts the bytes that nobody has claimed
// before, and is 0 for a range that is repeated or belongs to an attempt that has ended.
type rangeClaim struct {
	file  *File
	fresh int64
}

// claimBlock appends a claim for each piece of a block. So the whole block counts as arrived before any of it
// is written, and slow storage does not look like a wait for the network. Compression has shrunk the block by a factor.
func (t *fileTable) claimBlock(claims []rangeClaim, pieces []wire.Piece, shrunk float64) ([]rangeClaim, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var arrived, sent int64
	for _, p := range pieces {
		f := t.files.get(p.File)
		if f != nil && (p.Offset > f.limit()-int64(p.Length) || p.Zero && f.needsZerosSent()) {
			return nil, job.Violation("it sent data that does not fit %q", f.Entry.Path)
		}
		c, err := t.claimLocked(f, ranges.Range{Start: p.Offset, End: p.Offset + int64(p.Length)})
		if err != nil {
			return nil, err
		}
		claims = append(claims, c)
		arrived += c.fresh
		if !p.Zero {
			sent += int64(float64(c.fresh) * shrunk)
		}
	}
	t.totals.Count(job.Progress{Bytes: arrived}, sent)
	return claims, nil
}

// claim claims a range whose data has not crossed the network.
func (t *fileTable) claim(id uint64, within ranges.Range) (rangeClaim, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c, err := t.claimLocked(t.files.get(id), within)
	t.totals.Count(job.Progress{Bytes: c.fresh}, 0)
	return c, err
}

func (t *fileTable) claimLocked(f *File, within ranges.Range) (rangeClaim, error) {
	if f == nil {
		return rangeClaim{}, nil
	}
	if len(f.missing) > wire.MaxGaps {
		return rangeClaim{}, job.Violation("it sent %q in too many scraps", f.Entry.Path)
	}
	fresh := f.missing.Remove(within)
	t.awaited -= fresh
	f.arrived += fresh
	f.reached = max(f.reached, within.End)
	return rangeClaim{f, fresh}, nil
}

// written ends a claim. If that completes the file, it reports true, and takes the file out for the caller.
// A streamed file stays, since it has yet to be checked.
func (t *fileTable) written(c rangeClaim) (complete bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c.file.unwritten -= c.fresh
	return c.file.unwritten == 0 && (c.file.streamed || t.remove(c.file))
}

// checkHoles refuses holes that do not fit their file, and reports whether that file still needs them.
func (t *fileTable) checkHoles(holes *wire.Want) (needed bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.files.get(holes.File)
	if f == nil || len(holes.Ranges) == 0 {
		return false, nil
	}
	f.holeBytes += holes.Ranges.Len()
	if !holes.Ranges.Within(f.Entry.Size) || f.holeBytes > f.Entry.Size || f.needsZerosSent() {
		return false, job.Violation("it sent holes that do not fit %q", f.Entry.Path)
	}
	return true, nil
}
