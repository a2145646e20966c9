package engine

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
	"haul/internal/wire"
)

const (
	// checkWindow is the bytes whose hashes may be on their way, in all.
	checkWindow = 1 << 30
	// maxCheckedGaps is how far the checks may run ahead of the data that they find lacking.
	maxCheckedGaps = maxGaps / 4
	// A delta is tried unasked from deltaSize on, and when asked for from forcedDeltaSize.
	deltaSize, forcedDeltaSize = 16 << 20, 2 * wire.ChunkSize
	// An unasked delta goes on if a quarter of so many chunks match.
	samples = 16
	// rateSample is how much must have been compared for its rate to count.
	rateSample = 64 << 20

	checkpointEvery = time.Second
)

// reuse is what the destination may have of a file already: in the staged file
// of a dead job, or in its old version. Only a chunk that hashes as the source's
// does is used. The receiver's mu guards it.
type reuse struct {
	// old is nil for a resumed file.
	old *store.Item
	// unasked are the ranges whose hashes are yet to be asked for.
	unasked           ranges.Set
	compared, matched int64
	checksOut         int
	// onTrial waits for its sample.
	onTrial bool
}

// reusing is the receiver's account of all files' reuse. Its mu guards it.
type reusing struct {
	toAsk []*inFile
	// asked has the checks that are out, and checking the bytes that they count for.
	asked    map[wire.Check]bool
	checking int64
	// comparedBytes took so much of the workers' time.
	comparedBytes int64
	comparedFor   time.Duration
}

// findReuse returns nil if a file is to be sent whole.
func (r *receiver) findReuse(f *inFile, have *store.Item) *reuse {
	if r.Bridge != nil {
		return nil
	}
	e := &f.entry
	if staged, kept := r.dest.Resume(e); staged != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.staged = staged
		return &reuse{unasked: kept}
	}
	return r.findDelta(e, have)
}

func (r *receiver) findDelta(e *job.Entry, have *store.Item) *reuse {
	if r.WriteOnly || have == nil || have.Kind != job.File || !r.deltaMayPay(min(have.Size, e.Size)) {
		return nil
	}
	// Comparing with an old version on tape would recall what is about to be replaced.
	if have.Offline() && r.Spec.Delta != job.AlwaysDelta {
		return nil
	}
	old, err := r.dest.Open(have)
	if err != nil {
		return nil
	}
	defer old.Close()
	data, err := old.DataIn(ranges.Range{End: min(have.Size, e.Size)})
	if err != nil {
		return nil
	}
	return &reuse{old: have, unasked: data}
}

// deltaMayPay is false unasked where reading both versions would take longer than sending.
func (r *receiver) deltaMayPay(size int64) bool {
	if r.Spec.Delta != job.AutoDelta {
		return r.Spec.Delta == job.AlwaysDelta && size >= forcedDeltaSize
	}
	if size < deltaSize || r.Session.RTT() < nearby && r.Spec.BytesPerSecond == 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.linkIsFaster()
}

// linkIsFaster is false until both rates are known. The caller holds mu.
func (r *receiver) linkIsFaster() bool {
	return r.comparedBytes >= rateSample && r.Session.ArrivalRate() > float64(r.dest.Parallelism())*float64(r.comparedBytes)/r.comparedFor.Seconds()
}

// beginReuse asks at once for what cannot be there, so that the link is busy while the rest is checked. The caller holds mu.
func (r *receiver) beginReuse(f *inFile) {
	r.askFor(f, f.reuse.unasked.Complement(f.entry.Size))
	r.toAsk = append(r.toAsk, f)
	r.askForHashes()
}

func (r *receiver) askFor(f *inFile, lacking ranges.Set) {
	if len(lacking) > 0 {
		r.answers.add(answer{file: f.id, reply: replyPart, ranges: lacking})
	}
}

// askForHashes fills the window. The caller holds mu.
func (r *receiver) askForHashes() {
	for len(r.toAsk) > 0 && r.checking < checkWindow {
		f := r.toAsk[0]
		u := f.reuse
		if r.files[f.id] != f || len(u.unasked) == 0 || u.onTrial {
			r.toAsk = r.toAsk[1:]
			continue
		}
		if len(f.missing) > maxCheckedGaps {
			return
		}
		if u.old != nil && r.Spec.Delta == job.AutoDelta && u.compared == 0 && u.checksOut == 0 {
			if r.sample(f); u.onTrial {
				continue
			}
		}
		next := u.unasked[0]
		r.askForHashesOf(f, ranges.Range{Start: next.Start, End: min(next.End, next.Start+wire.MaxCheck)})
	}
}

func (r *receiver) askForHashesOf(f *inFile, within ranges.Range) {
	if r.asked == nil {
		r.asked = make(map[wire.Check]bool)
	}
	r.asked[wire.Check{File: f.id, Range: within}] = true
	r.checking += max(within.Len(), wire.ChunkSize)
	f.reuse.unasked.Remove(within)
	f.reuse.checksOut++
	r.answers.add(answer{file: f.id, reply: replyCheck, ranges: ranges.Set{within}})
}

// sample asks for a few chunks from all over a file. The caller holds mu.
func (r *receiver) sample(f *inFile) {
	var chunks ranges.Set
	step := max(f.reuse.unasked.Len()/samples/wire.ChunkSize, 1) * wire.ChunkSize
	skip := step / wire.ChunkSize / 2 * wire.ChunkSize
	for _, extent := range f.reuse.unasked {
		for ; skip < extent.Len(); skip += step {
			chunks = append(chunks, ranges.Range{Start: extent.Start + skip, End: min(extent.Start+skip+wire.ChunkSize, extent.End)})
		}
		skip -= extent.Len()
	}
	for _, chunk := range chunks {
		r.askForHashesOf(f, chunk)
	}
	f.reuse.onTrial = len(chunks) > 0
}

// patch is what the sender says of a part of a file in place of its data: hashes, or holes.
type patch struct {
	chunks *wire.Chunks
	holes  *wire.Want
}

// hearPatch only queues it, but holds the sender to what was asked.
func (r *receiver) hearPatch(p patch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.chunks != nil {
		check := wire.Check{File: p.chunks.File, Range: p.chunks.Range}
		if !r.asked[check] || len(p.chunks.Hashes) > wire.MaxCheck/wire.ChunkSize*wire.ChunkHashSize {
			return job.Violation("it sent hashes that were not asked for")
		}
		delete(r.asked, check)
	} else if f := r.files[p.holes.File]; f == nil || len(p.holes.Ranges) == 0 {
		return nil
	} else if f.holeBytes += p.holes.Ranges.Len(); !p.holes.Ranges.Within(f.entry.Size) || f.holeBytes > f.entry.Size {
		return job.Violation("it sent holes that do not fit %q", f.entry.Path)
	}
	r.patches.add(p)
	return nil
}

func (r *receiver) applyPatches(ctx context.Context) error {
	return r.patches.serve(ctx, 1, func(batch []patch) error {
		r.busy()
		defer r.idle()
		if batch[0].chunks != nil {
			return r.compareChunks(ctx, batch[0].chunks)
		}
		f := r.fileOf(batch[0].holes.File)
		for _, hole := range batch[0].holes.Ranges {
			if err := r.fill(f, hole, func(staged store.Staged) error { return staged.Zero(hole) }); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *receiver) fileOf(id uint64) *inFile {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files[id]
}

// fill counts a range as arrived without its data having crossed, and has write put it in place.
func (r *receiver) fill(f *inFile, within ranges.Range, write func(store.Staged) error) error {
	r.mu.Lock()
	var fresh int64
	var err error
	if f != nil && r.files[f.id] == f {
		fresh, err = r.claimRange(f, within)
	}
	if r.mu.Unlock(); err != nil {
		return err
	}
	return r.write(pieceClaim{f, fresh}, write)
}

func (r *receiver) compareChunks(ctx context.Context, theirs *wire.Chunks) error {
	f, started := r.fileOf(theirs.File), time.Now()
	lacking := ranges.Set{theirs.Range}
	var fatal error
	hashed := f != nil && len(theirs.Hashes) > 0
	if hashed {
		// What cannot be read here is sent instead.
		_ = r.eachChunk(ctx, f, theirs.Range, func(basis store.Reader, chunk []byte, offset int64) error {
			hashes := theirs.Hashes[min((offset-theirs.Range.Start)/wire.ChunkSize*wire.ChunkHashSize, int64(len(theirs.Hashes))):]
			if !bytes.HasPrefix(hashes, wire.AppendChunkHash(nil, chunk)) {
				return nil
			}
			within := ranges.Range{Start: offset, End: offset + int64(len(chunk))}
			lacking.Remove(within)
			fatal = r.fill(f, within, func(staged store.Staged) error {
				if resumed, ok := staged.(store.Resumed); ok && f.reuse.old == nil {
					return resumed.Keep(basis, chunk, offset)
				}
				return staged.CopyFrom(basis, chunk, offset)
			})
			return fatal
		})
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.checking -= max(theirs.Range.Len(), wire.ChunkSize)
	if hashed {
		r.comparedBytes, r.comparedFor = r.comparedBytes+theirs.Range.Len(), r.comparedFor+time.Since(started)
	}
	if f != nil && r.files[f.id] == f {
		r.judgeReuse(f, theirs.Range, lacking)
	}
	r.askForHashes()
	return cmp.Or(fatal, ctx.Err())
}

func (r *receiver) eachChunk(ctx context.Context, f *inFile, within ranges.Range, visit func(basis store.Reader, chunk []byte, offset int64) error) (err error) {
	var basis store.Reader
	if f.reuse.old != nil {
		basis, err = r.dest.Open(f.reuse.old)
	} else if resumed, ok := f.stagedSoFar().(store.Resumed); ok {
		basis, err = resumed.OpenKept()
	}
	if basis == nil || err != nil {
		return err
	}
	defer basis.Close()
	return store.Stream(ctx, basis, within, func(chunk []byte, offset int64) error { return visit(basis, chunk, offset) })
}

// judgeReuse gives up an unasked delta if little of its sample matches, or once the link proves faster. The caller holds mu.
func (r *receiver) judgeReuse(f *inFile, checked ranges.Range, lacking ranges.Set) {
	u := f.reuse
	u.compared, u.matched, u.checksOut = u.compared+checked.Len(), u.matched+checked.Len()-lacking.Len(), u.checksOut-1
	r.askFor(f, lacking)
	tried := u.onTrial && u.checksOut == 0
	if tried && 4*u.matched < u.compared || u.old != nil && r.Spec.Delta == job.AutoDelta && r.linkIsFaster() {
		r.askFor(f, u.unasked)
		u.unasked = nil
	}
	if tried {
		u.onTrial, r.toAsk = false, append(r.toAsk, f)
	}
}

// checkpoint has large files flushed and journalled as they arrive.
// It also restarts the checks that waited for gaps to close, and calls off the files that cannot fit.
func (r *receiver) checkpoint(ctx context.Context) error {
	for sleep(ctx, checkpointEvery) == nil {
		if err := r.callOffMisfits(); err != nil {
			return err
		}
		r.mu.Lock()
		r.askForHashes()
		begun := slices.DeleteFunc(slices.Collect(maps.Values(r.files)), func(f *inFile) bool { return f.arrived == 0 })
		r.mu.Unlock()
		for _, f := range begun {
			if staged := f.stagedSoFar(); staged != nil && ctx.Err() == nil {
				if err := r.abort(f, staged.Checkpoint()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
