package posix

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// nameRoom is allowed for a new name, and writeRoom for one write.
	nameRoom, writeRoom = 8 << 10, 256 << 10
	// giftSize is how much of a file that does not fit is cut off at a time.
	giftSize = 1 << 20
	// maxFutileGifts in a row, with no write succeeding, show that the room goes elsewhere.
	maxFutileGifts = 8
	// maxGiftsPerWrite and giftPause allow for storage that frees blocks a little later.
	maxGiftsPerWrite = 4
	giftPause        = 20 * time.Millisecond
	// maxSurplus bounds the files that do not fit and that a job holds on to.
	maxSurplus = 1024
)

// room shares out the last space of a full destination. A file that does not fit keeps what has
// arrived of it, for a rerun. But it must not starve files that do fit, so it is cut short
// by as much as they need. The rerun then has no more to send than if they had failed instead.
type room struct {
	// short says that some large file does not fit.
	short       atomic.Bool
	futileGifts atomic.Int32
	// awaitRelief, if set, waits for old versions that are about to go, and reports whether there were any.
	awaitRelief atomic.Pointer[func() bool]
	// reserving is held for reading by a reservation, which takes all that is free for a moment if it fails.
	reserving sync.RWMutex
	small     smallWrites

	// giving is held while files are judged or cut. It guards credit, and comes before any file's locks.
	giving sync.Mutex
	// credit is what has been cut off and not yet used.
	credit int64

	mu sync.Mutex
	// growing are the large files that are being written, and surplus those that do not fit.
	growing map[*stagedFile]bool
	surplus []*surplus
	// stranded have ended, and stay this job's until LetGo so that no other adopts one while it is cut.
	stranded []*stagedFile
}

// WhenFull names a function that a write calls when there is no room. It waits for
// the files that are about to replace others, and reports whether there were any.
func (d *Dest) WhenFull(awaitRelief func() bool) { d.room.awaitRelief.Store(&awaitRelief) }

func (r *room) isShort() bool { return r.short.Load() }

func (r *room) add(f *stagedFile) {
	if f.entry.Size < resumable {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.growing == nil {
		r.growing = make(map[*stagedFile]bool)
	}
	r.growing[f] = true
}

// remove forgets a file that is discarded.
func (r *room) remove(f *stagedFile) {
	if f.entry.Size < resumable {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.growing, f)
	r.surplus = slices.DeleteFunc(r.surplus, func(s *surplus) bool { return s.file == f })
}

// finish takes a complete file out of those that may be found not to fit.
func (r *room) finish(f *stagedFile) {
	if f.entry.Size >= resumable {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.growing, f)
	}
}

// overflow makes a growing file one of the surplus.
func (r *room) overflow(f *stagedFile) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := slices.ContainsFunc(r.surplus, func(s *surplus) bool { return s.file == f })
	if r.growing[f] && !known && len(r.surplus) < maxSurplus {
		r.surplus = append(r.surplus, &surplus{file: f})
		r.short.Store(true)
	}
	delete(r.growing, f)
}

// strand reports whether it has taken over a file that has ended, because that is one of the surplus.
func (r *room) strand(f *stagedFile) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.growing, f)
	isSurplus := slices.ContainsFunc(r.surplus, func(s *surplus) bool { return s.file == f })
	if isSurplus {
		r.stranded = append(r.stranded, f)
	}
	return isSurplus
}

func (r *room) takeStranded() []*stagedFile {
	r.mu.Lock()
	defer r.mu.Unlock()
	stranded := r.stranded
	r.stranded, r.surplus = nil, nil
	return stranded
}

func (r *room) files() (growing []*stagedFile, _ []*surplus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.growing)), slices.Clone(r.surplus)
}

// spareLocked is how much the surplus could give back. The caller holds giving.
func (r *room) spareLocked() (spare int64) {
	_, surplus := r.files()
	for _, s := range surplus {
		spare += s.held()
	}
	return spare + r.credit
}

func (r *room) spare() int64 {
	r.giving.Lock()
	defer r.giving.Unlock()
	return r.spareLocked()
}

// mayCome is an upper bound on the room that may be freed: by giving way, or by replacing old versions.
func (r *room) mayCome() int64 {
	total := r.spare()
	growing, _ := r.files()
	for _, f := range growing {
		total += f.entry.Size
	}
	return total
}

// give cuts one gift off the surplus, and reports whether it could. The caller holds giving.
func (r *room) give() bool {
	if r.futileGifts.Load() >= maxFutileGifts {
		return false
	}
	_, surplus := r.files()
	for _, s := range slices.Backward(surplus) {
		if freed := s.cut(giftSize); freed > 0 {
			r.futileGifts.Add(1)
			r.credit += freed
			return true
		}
	}
	return false
}

// provide frees the room for one step ahead of it, if the whole of a file's needs can be met.
// Storage that refuses data only when it is flushed gives no second chance.
func (r *room) provide(needs, step int64) {
	if !r.isShort() {
		return
	}
	r.giving.Lock()
	defer r.giving.Unlock()
	if needs > r.spareLocked() {
		return
	}
	if r.credit < step {
		r.give()
	}
	r.credit = max(r.credit-step, 0)
}

// noteSuccess says that a write has found room.
func (r *room) noteSuccess() {
	if r.isShort() {
		r.futileGifts.Store(0)
	}
}

// persevere repeats a step that has found no room for as long as more can be had. The file is nil for a change of names.
func (r *room) persevere(f *stagedFile, err error, step func() error) error {
	if !isFull(err) {
		return err
	}
	r.reserving.Lock()
	r.reserving.Unlock() //nolint:staticcheck // This only waits for the reservations that are under way.
	err = step()
	for isFull(err) && f != nil && r.relieved() {
		err = step()
	}
	if f == nil {
		err = r.small.retry(0, err, step)
	} else if f.entry.Size < resumable {
		err = r.small.retry(f.entry.Size, err, step)
	}
	for gifts := range maxGiftsPerWrite {
		if !isFull(err) || !r.makeFor(f, err) {
			break
		}
		time.Sleep(time.Duration(gifts) * giftPause)
		err = step()
	}
	return err
}

func (r *room) relieved() bool {
	await := r.awaitRelief.Load()
	return await != nil && (*await)()
}

// makeFor has files that need more than f give way to it. If they cannot, it is f that does not fit.
func (r *room) makeFor(f *stagedFile, refusal error) (made bool) {
	r.giving.Lock()
	defer r.giving.Unlock()
	needs := int64(nameRoom)
	if f != nil {
		if f.overflowed() != nil {
			return false
		}
		needs = f.needs()
	}
	r.credit = 0 // it has evidently been used
	r.findSurplus(needs)
	if r.spareLocked() >= needs {
		// Gifts that others have just had may be enough.
		return r.give() || r.futileGifts.Load() >= maxFutileGifts
	}
	if f != nil { // at once, so that the next writer in line can have its room
		f.noteOverflow(f.dest.fail(f.entry.Path, "write", refusal))
	}
	return false
}

// findSurplus tries the files that need more than so much, the neediest first, until enough
// is to spare. A file that does not fit may not have found that out yet. The caller holds giving.
func (r *room) findSurplus(needs int64) {
	type rival struct {
		file  *stagedFile
		needs int64
	}
	var rivals []rival
	attainable := r.spareLocked()
	growing, _ := r.files()
	for _, g := range growing {
		if theirs := g.needs(); theirs > needs {
			rivals = append(rivals, rival{g, theirs})
			attainable += g.entry.Size - theirs
		}
	}
	slices.SortFunc(rivals, func(a, b rival) int { return cmp.Compare(b.needs, a.needs) })
	for _, rival := range rivals {
		if attainable < needs || r.spareLocked() >= needs {
			return
		}
		rival.file.tryGrowing()
	}
}
