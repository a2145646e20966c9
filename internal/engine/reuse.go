package engine

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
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
)

// reuse is what the destination may have of a file already: in a leftover of another job, or
// in the old version. A chunk is used only if it has the same hash as the source's.
type reuse struct {
	// old is nil for a leftover.
	old *storage.Info

	// The reuser's lock guards the rest. The hashes of the unasked ranges are yet to be asked for.
	unasked           ranges.Set
	compared, matched int64
	checksOut         int
	// onTrial says that the file waits for the hashes of its sample.
	onTrial bool
}

// patch is what the sender says of a part of a file in place of its data: either hashes or holes.
type patch struct {
	chunks *wire.Chunks
	holes  *wire.Want
}

// reuser fills the ranges of files whose data need not cross the network. Resuming and deltas are both its work.
type reuser struct {
	job     *Job
	dest    storage.WriteFS
	table   *fileTable
	writer  *writeStage
	answers *async.Queue[answer]
	waits   *pipeline.Gauge
	patches *async.Queue[patch]

	// mu may be held while that of the table is taken.
	mu    sync.Mutex
	toAsk []*File
	// asked has the checks that are out, and checking the bytes that they count for.
	asked    map[wire.Check]bool
	checking int64
	// comparedBytes took comparedFor of the workers' time.
	comparedBytes int64
	comparedFor   time.Duration
}

// findDelta returns nil if the old version of a file is not worth comparing.
func (r *reuser) findDelta(ctx context.Context, f *File) *reuse {
	old := f.Old
	if r.job.WriteOnly || old == nil || old.Kind != job.File || !r.deltaMayPay(min(old.Size, f.Entry.Size)) {
		return nil
	}
	// Comparing with an old version on tape would recall what is about to be replaced.
	if old.Offline && r.job.Spec.Delta != job.AlwaysDelta {
		return nil
	}
	reader, err := r.dest.Open(ctx, old)
	if err != nil {
		return nil
	}
	defer reader.Close()
	data, err := reader.DataIn(ranges.Range{End: min(old.Size, f.Entry.Size)})
	if err != nil {
		return nil
	}
	return &reuse{old: old, unasked: data}
}

// deltaMayPay follows the user's choice. Without one, it is false where reading both versions would take longer than sending.
func (r *reuser) deltaMayPay(size int64) bool {
	spec := r.job.Spec
	if spec.Delta != job.AutoDelta {
		return spec.Delta == job.AlwaysDelta && size >= forcedDeltaSize
	}
	if size < deltaSize || r.job.Session.RTT() < nearby && spec.BytesPerSecond == 0 {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return !r.linkIsFaster()
}

// linkIsFaster is false until both rates are known. The caller holds mu.
func (r *reuser) linkIsFaster() bool {
	if r.comparedBytes < rateSample {
		return false
	}
	compareRate := float64(r.dest.Caps().IO) * float64(r.comparedBytes) / r.comparedFor.Seconds()
	return r.job.Session.ArrivalRate() > compareRate
}

func (r *reuser) isOptionalDelta(u *reuse) bool {
	return u.old != nil && r.job.Spec.Delta == job.AutoDelta
}

func (r *reuser) isChecking() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.checking > 0
}

// begin puts a file that needs a range into the table. It asks at once for what
// cannot be there, so that the link is busy while the rest is checked.
func (r *reuser) begin(f *File, wanted ranges.Range) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lacking := f.reuse.unasked.Complement(f.Entry.Size)
	for _, unwanted := range (ranges.Set{wanted}).Complement(f.Entry.Size) {
		lacking.Remove(unwanted)
		f.reuse.unasked.Remove(unwanted)
	}
	r.table.add(f, ranges.Set{wanted})
	r.askForData(f, lacking)
	r.toAsk = append(r.toAsk, f)
	r.fillWindow()
}

func (r *reuser) askForData(f *File, lacking ranges.Set) {
	if len(lacking) > 0 {
		r.answers.Add(answer{file: f.ID, reply: replyPart, ranges: lacking})
	}
}

// askForMore restarts the checks that have waited for gaps to close.
func (r *reuser) askForMore() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fillWindow()
}

// fillWindow asks for hashes until checkWindow is full. The caller holds mu.
func (r *reuser) fillWindow() {
	for len(r.toAsk) > 0 && r.checking < checkWindow {
		f := r.toAsk[0]
		u := f.reuse
		gaps, present := r.table.gaps(f)
		switch {
		case !present || len(u.unasked) == 0 || u.onTrial:
			r.toAsk = r.toAsk[1:]
		case gaps > maxCheckedGaps:
			return
		case r.isOptionalDelta(u) && u.compared == 0 && u.checksOut == 0:
			r.askForSample(f)
		default:
			next := u.unasked[0]
			r.askForHashes(f, ranges.Range{Start: next.Start, End: min(next.End, next.Start+wire.MaxCheck)})
		}
	}
}

// askForHashes asks for those of the chunks in one range. The caller holds mu.
func (r *reuser) askForHashes(f *File, within ranges.Range) {
	r.asked[wire.Check{File: f.ID, Range: within}] = true
	r.checking += max(within.Len(), wire.ChunkSize)
	f.reuse.unasked.Remove(within)
	f.reuse.checksOut++
	r.answers.Add(answer{file: f.ID, reply: replyCheck, ranges: ranges.Set{within}})
}

// askForSample asks for the hashes of a few chunks from all over a file that has unasked ranges, and puts it on trial. The caller holds mu.
func (r *reuser) askForSample(f *File) {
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
		r.askForHashes(f, chunk)
	}
	f.reuse.onTrial = true
}

// receiveChunks queues hashes that were asked for, and does not block.
func (r *reuser) receiveChunks(chunks *wire.Chunks) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	check := wire.Check{File: chunks.File, Range: chunks.Range}
	if !r.asked[check] || len(chunks.Hashes) > wire.MaxCheck/wire.ChunkSize*wire.ChunkHashSize {
		return job.Violation("it sent hashes that were not asked for")
	}
	delete(r.asked, check)
	r.patches.Add(patch{chunks: chunks})
	return nil
}

// receiveHoles queues the holes of a file, and does not block.
func (r *reuser) receiveHoles(holes *wire.Want) error {
	needed, err := r.table.checkHoles(holes)
	if needed {
		r.patches.Add(patch{holes: holes})
	}
	return err
}

// run is one worker.
func (r *reuser) run(ctx context.Context) error {
	return r.patches.ServeEach(ctx, func(p patch) error {
		r.waits.Begin()
		defer r.waits.End()
		if p.chunks != nil {
			return r.applyChunks(ctx, p.chunks)
		}
		for _, hole := range p.holes.Ranges {
			if err := r.writer.fill(ctx, p.holes.File, hole, func(to storage.Writer) error { return to.Zero(hole) }); err != nil {
				return err
			}
		}
		return nil
	})
}

// applyChunks uses the chunks of a range that match the sender's hashes, and asks for the others.
func (r *reuser) applyChunks(ctx context.Context, theirs *wire.Chunks) (fatal error) {
	f, started := r.table.get(theirs.File), time.Now()
	lacking := ranges.Set{theirs.Range}
	compared := f != nil && len(theirs.Hashes) > 0
	if compared {
		lacking, fatal = r.useMatching(ctx, f, theirs)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.checking -= max(theirs.Range.Len(), wire.ChunkSize)
	if compared {
		r.comparedBytes += theirs.Range.Len()
		r.comparedFor += time.Since(started)
	}
	if f != nil && r.table.get(f.ID) == f {
		r.checked(f, theirs.Range, lacking)
	}
	r.fillWindow()
	return cmp.Or(fatal, ctx.Err())
}

// useMatching returns the parts of a range that must still be sent. They include what cannot be read here.
func (r *reuser) useMatching(ctx context.Context, f *File, theirs *wire.Chunks) (lacking ranges.Set, fatal error) {
	lacking = ranges.Set{theirs.Range}
	var basis storage.Reader
	resumed, _ := f.Writer().(storage.Resumed)
	var err error
	if f.reuse.old != nil {
		basis, err = r.dest.Open(ctx, f.reuse.old)
	} else if resumed != nil {
		basis, err = resumed.OpenKept()
	}
	if basis == nil || err != nil {
		return lacking, nil
	}
	defer basis.Close()

	_ = storage.Stream(ctx, basis, theirs.Range, func(chunk []byte, offset int64) error {
		place := (offset - theirs.Range.Start) / wire.ChunkSize * wire.ChunkHashSize
		hashes := theirs.Hashes[min(place, int64(len(theirs.Hashes))):]
		if !bytes.HasPrefix(hashes, wire.AppendChunkHash(nil, chunk)) {
			return nil
		}
		within := ranges.Range{Start: offset, End: offset + int64(len(chunk))}
		lacking.Remove(within)
		fatal = r.writer.fill(ctx, f.ID, within, func(to storage.Writer) error {
			if f.reuse.old == nil {
				return resumed.Keep(basis, chunk, offset)
			}
			return to.CopyFrom(basis, chunk, offset)
		})
		return fatal
	})
	return lacking, fatal
}

// checked asks for what a check has found lacking. It gives up an unasked delta if little
// of the sample has matched, or once the link proves faster. The caller holds mu.
func (r *reuser) checked(f *File, within ranges.Range, lacking ranges.Set) {
	u := f.reuse
	u.compared += within.Len()
	u.matched += within.Len() - lacking.Len()
	u.checksOut--
	r.askForData(f, lacking)
	trialOver := u.onTrial && u.checksOut == 0
	if trialOver && 4*u.matched < u.compared || r.isOptionalDelta(u) && r.linkIsFaster() {
		r.askForData(f, u.unasked)
		u.unasked = nil
	}
	if trialOver {
		u.onTrial = false
		r.toAsk = append(r.toAsk, f)
	}
}
