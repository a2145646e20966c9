// Package reuse spares the network the chunks of a file that the destination has already. Resuming and deltas are both its work.
// It asks the sender for the hashes of chunks, uses each chunk here that has the same hash, and asks for the data of the others.
package reuse

import (
	"cmp"
	"context"
	"sync"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	// maxCheckedGaps is how far the checks may run ahead of the data that they find lacking.
	maxCheckedGaps = wire.MaxGaps / 4
	// A delta is tried unasked from deltaSize on, and when asked for from forcedDeltaSize.
	deltaSize, forcedDeltaSize = 16 << 20, 2 * wire.ChunkSize
	// An unasked delta goes on if a quarter of so many chunks match.
	samples = 16
	// rateSample is how much must have been compared for its rate to count.
	rateSample = 64 << 20
)

// Basis is what the destination may have of a file already: in a leftover of another job, or in the old version.
type Basis struct {
	// file is the id of the attempt.
	file uint64
	// One of these holds the data, if there is any.
	old     *storage.Info
	resumed storage.Resumed
	// in opens old.
	in storage.Opener
	// appended says that the new version is likely to be the old one with more at its end.
	appended bool

	// The Checker's lock guards the rest. The hashes of the unasked ranges are yet to be asked for.
	unasked           ranges.Set
	compared, matched int64
	checksOut         int
	// onTrial says that the file waits for the hashes of its sample.
	onTrial bool
}

// Leftover returns the Basis of a file whose Writer carries on from another job, which may have left the kept ranges right.
func Leftover(to storage.Writer, kept ranges.Set) *Basis {
	resumed, _ := to.(storage.Resumed)
	return &Basis{resumed: resumed, unasked: kept}
}

// Checker checks the bases of one job's files. It is safe for concurrent use.
type Checker struct {
	Spec *job.Spec
	Dest storage.FS
	// Nearby says that the processors limit the job, and not the link. ArrivalRate returns the link's bytes a second.
	Nearby      bool
	ArrivalRate func() float64
	// Ask queues an answer to the sender, and Gaps returns how many ranges a file lacks and whether it
	// is still under way. They are called under the Checker's lock, and must not block.
	Ask  func(wire.Answer)
	Gaps func(file uint64) (count int, underWay bool)
	// Fill counts a range of a file as arrived, and has put write it. An error ends the job.
	Fill func(ctx context.Context, file uint64, within ranges.Range, put func(storage.Writer) error) error

	mu    sync.Mutex
	toAsk []*Basis
	// asked has the checks that are out, and checking the bytes that they count for.
	asked    map[wire.Check]*Basis
	checking int64
	// comparedBytes took comparedFor of the workers' time.
	comparedBytes int64
	comparedFor   time.Duration
}

// Delta returns the Basis of a file, or nil if its old version is nil or is not worth comparing.
func (c *Checker) Delta(ctx context.Context, in storage.Opener, old *storage.Info, e *job.Entry) *Basis {
	if old == nil || old.Kind != job.File {
		return nil
	}
	common, appended := ranges.Range{End: min(old.Size, e.Size)}, c.seemsAppended(old, e)
	if !appended && !c.deltaMayPay(common.Len()) {
		return nil
	}
	// Comparing with an old version on tape would recall what is about to be replaced.
	if old.Offline && c.Spec.Delta != job.AlwaysDelta {
		return nil
	}
	reader, err := in.Open(ctx, old)
	if err != nil {
		return nil
	}
	defer reader.Close()
	if guesser, ok := reader.(storage.HoleGuesser); ok && old.Sparse && !old.Offline { // What is taken for a hole is sent.
		return &Basis{in: in, old: old, appended: appended, unasked: guesser.GuessDataIn(common)}
	}
	data, err := reader.DataIn(common)
	if err != nil {
		return nil
	}
	return &Basis{in: in, old: old, appended: appended, unasked: data}
}

// seemsAppended reports whether a file is compared whatever its size and the link's speed, so that only its new end is sent.
// A log would otherwise cross whole again and again.
func (c *Checker) seemsAppended(old *storage.Info, e *job.Entry) bool {
	isLive := e.Growing || c.Spec.FollowEvery > 0
	return isLive && old.Size > 0 && old.Size < e.Size && c.Spec.Delta != job.NeverDelta
}

// deltaMayPay follows the user's choice. Without one, it is false where reading both versions would take longer than sending.
func (c *Checker) deltaMayPay(size int64) bool {
	spec := c.Spec
	if spec.Delta != job.AutoDelta {
		return spec.Delta == job.AlwaysDelta && size >= forcedDeltaSize
	}
	if size < deltaSize || c.Nearby && spec.BytesPerSecond == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.linkIsFaster()
}

// linkIsFaster is false until both rates are known. The caller holds mu.
func (c *Checker) linkIsFaster() bool {
	if c.comparedBytes < rateSample {
		return false
	}
	compareRate := float64(c.Dest.Caps().IO) * float64(c.comparedBytes) / c.comparedFor.Seconds()
	return c.ArrivalRate() > compareRate
}

func (c *Checker) isOptionalDelta(b *Basis) bool {
	return b.old != nil && c.Spec.Delta == job.AutoDelta
}

// IsChecking reports whether any hashes have been asked for and not yet compared.
func (c *Checker) IsChecking() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checking > 0
}

// Begin takes a file that is under way and needs a range. It asks at once for what
// cannot be there, so that the link is busy while the rest is checked. Each
// range is compared with the first basis that may have it. A basis may be nil.
func (c *Checker) Begin(file uint64, wanted ranges.Range, bases ...*Basis) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asked == nil {
		c.asked = make(map[wire.Check]*Basis)
	}
	rest := ranges.Set{wanted}
	for _, b := range bases {
		if b == nil {
			continue
		}
		var share ranges.Set
		for _, r := range rest {
			share = append(share, b.unasked.Intersect(r)...)
		}
		for _, r := range share {
			rest.Remove(r)
		}
		b.file, b.unasked = file, share
		c.toAsk = append(c.toAsk, b)
	}
	c.askForData(file, rest)
	c.fillWindow()
}

func (c *Checker) askForData(file uint64, lacking ranges.Set) {
	if len(lacking) > 0 {
		c.Ask(wire.Answer{Part: []wire.Want{{File: file, Ranges: lacking}}})
	}
}

// AskForMore restarts the checks that have waited for gaps to close.
func (c *Checker) AskForMore() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fillWindow()
}

// fillWindow asks for hashes until the window is full. The caller holds mu.
func (c *Checker) fillWindow() {
	for len(c.toAsk) > 0 && c.checking < wire.CheckWindow {
		b := c.toAsk[0]
		gaps, underWay := c.Gaps(b.file)
		switch {
		case !underWay || len(b.unasked) == 0 || b.onTrial:
			c.toAsk = c.toAsk[1:]
		case gaps > maxCheckedGaps:
			return
		case c.isOptionalDelta(b) && b.compared == 0 && b.checksOut == 0:
			c.askForSample(b)
		default:
			next := b.unasked[0]
			c.askForHashes(b, ranges.Range{Start: next.Start, End: min(next.End, next.Start+wire.MaxCheck)})
		}
	}
}

// askForHashes asks for those of the chunks in one range. The caller holds mu.
func (c *Checker) askForHashes(b *Basis, within ranges.Range) {
	check := wire.Check{File: b.file, Range: within}
	c.asked[check] = b
	c.checking += max(within.Len(), wire.ChunkSize)
	b.unasked.Remove(within)
	b.checksOut++
	c.Ask(wire.Answer{Check: []wire.Check{check}})
}

// askForSample asks for the hashes of a few chunks from all over a file that has unasked ranges, and puts it on trial. The caller holds mu.
func (c *Checker) askForSample(b *Basis) {
	var chunks ranges.Set
	step := max(b.unasked.Len()/samples/wire.ChunkSize, 1) * wire.ChunkSize
	skip := step / wire.ChunkSize / 2 * wire.ChunkSize
	for _, extent := range b.unasked {
		for ; skip < extent.Len(); skip += step {
			chunks = append(chunks, ranges.Range{Start: extent.Start + skip, End: min(extent.Start+skip+wire.ChunkSize, extent.End)})
		}
		skip -= extent.Len()
	}
	for _, chunk := range chunks {
		c.askForHashes(b, chunk)
	}
	b.onTrial = true
}

// Receive takes hashes that were asked for, and does not block. It adds their comparison to the tasks.
func (c *Checker) Receive(chunks *wire.Chunks, tasks pipeline.Tasks) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	check := wire.Check{File: chunks.File, Range: chunks.Range}
	b := c.asked[check]
	if b == nil || len(chunks.Hashes) > wire.MaxCheck/wire.ChunkSize*wire.ChunkHashSize {
		return job.Violation("it sent hashes that were not asked for")
	}
	delete(c.asked, check)
	tasks.Add(func(ctx context.Context) error { return c.applyChunks(ctx, b, chunks) })
	return nil
}

// applyChunks uses the chunks of a range that match the sender's hashes, and asks for the others.
func (c *Checker) applyChunks(ctx context.Context, b *Basis, theirs *wire.Chunks) (fatal error) {
	started := time.Now()
	_, underWay := c.Gaps(b.file)
	lacking := ranges.Set{theirs.Range}
	compared := underWay && len(theirs.Hashes) > 0
	if compared {
		lacking, fatal = c.useMatching(ctx, b, theirs)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.checking -= max(theirs.Range.Len(), wire.ChunkSize)
	if compared {
		c.comparedBytes += theirs.Range.Len()
		c.comparedFor += time.Since(started)
	}
	if _, underWay := c.Gaps(b.file); underWay {
		c.checked(b, theirs.Range, lacking)
	}
	c.fillWindow()
	return cmp.Or(fatal, ctx.Err())
}

// useMatching returns the parts of a range that must still be sent. They include what cannot be read here.
func (c *Checker) useMatching(ctx context.Context, b *Basis, theirs *wire.Chunks) (lacking ranges.Set, fatal error) {
	lacking = ranges.Set{theirs.Range}
	for _, zeros := range theirs.Zeros() { // These need no comparing.
		lacking.Remove(zeros)
		if err := c.Fill(ctx, b.file, zeros, func(to storage.Writer) error { return to.Zero(zeros) }); err != nil {
			return lacking, err
		}
	}
	var from storage.Reader
	var err error
	if b.old != nil {
		from, err = b.in.Open(ctx, b.old)
	} else if b.resumed != nil {
		from, err = b.resumed.OpenKept()
	}
	if from == nil || err != nil {
		return lacking, nil
	}
	defer from.Close()

	use := func(chunk []byte, offset int64) error {
		if !theirs.Matches(chunk, offset) {
			return nil
		}
		within := ranges.Range{Start: offset, End: offset + int64(len(chunk))}
		lacking.Remove(within)
		fatal = c.Fill(ctx, b.file, within, func(to storage.Writer) error {
			if b.old == nil {
				return b.resumed.Keep(from, chunk, offset)
			}
			return to.CopyFrom(from, chunk, offset)
		})
		return fatal
	}
	for _, extent := range lacking.Clone() {
		if err := storage.Stream(ctx, from, extent, use); err != nil {
			break
		}
	}
	return lacking, fatal
}

// checked asks for what a check has found lacking. It gives up an unasked delta if little
// of the sample has matched, or once the link proves faster. The caller holds mu.
func (c *Checker) checked(b *Basis, within ranges.Range, lacking ranges.Set) {
	b.compared += within.Len()
	b.matched += within.Len() - lacking.Len()
	b.checksOut--
	c.askForData(b.file, lacking)
	trialOver := b.onTrial && b.checksOut == 0
	if trialOver && 4*b.matched < b.compared || c.isOptionalDelta(b) && !b.appended && c.linkIsFaster() {
		c.askForData(b.file, b.unasked)
		b.unasked = nil
	}
	if trialOver {
		b.onTrial = false
		c.toAsk = append(c.toAsk, b)
	}
}
