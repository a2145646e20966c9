package pipeline

import (
	"slices"
	"sync"
	"time"
)

// gatherPatience is how long the blocks of a batch wait for a further one.
// Where they come more slowly than that, storage is not what limits the transfer.
const gatherPatience = 10 * time.Millisecond

// Place says where a block belongs. It may be wrong, since the block has not been
// checked yet. That costs at most a short wait, and a batch whose blocks are no neighbours.
type Place struct {
	File           uint64
	Offset, Length int64
}

// Gatherer stands between the lanes and their ring. It holds blocks back for a moment, so that neighbours
// reach the write stage as one batch, which starts and ends on a multiple of the storage's request size.
// It is safe for concurrent use.
type Gatherer struct {
	// InOrder says that the blocks arrive in the order of their file, and must be queued in that order.
	InOrder bool

	ring    *Ring
	request int64
	placeOf func(*Slot) (Place, bool)

	mu sync.Mutex
	// open are the batches that lack blocks, with the one that has waited longest first. They have so many slots together.
	open  []*gathering
	slots int
	// spare are records for reuse, so that a batch costs no allocation.
	spare []*gathering
	// timer is running while there are open batches, and may be nil until then.
	timer   *time.Timer
	isArmed bool
}

// gathering is a batch that is being put together.
type gathering struct {
	file  uint64
	start int64
	// arrived and expected count bytes.
	arrived, expected int64
	lastArrival       time.Time
	// slots and their offsets are in the order of the file.
	slots   []*Slot
	offsets []int64
}

// NewGatherer returns a Gatherer that makes batches of so many bytes. It holds nothing back if a block
// fills a request, or if placeOf cannot tell. The caller must call Flush after the lanes have ended.
func NewGatherer(ring *Ring, request int, placeOf func(*Slot) (Place, bool)) *Gatherer {
	return &Gatherer{ring: ring, request: int64(request), placeOf: placeOf}
}

// Ungathered returns a Gatherer that queues each block at once. It needs no Flush.
func Ungathered(ring *Ring) *Gatherer { return &Gatherer{ring: ring} }

func (g *Gatherer) put(slot *Slot) {
	place, waits := g.waitingPlace(slot)
	if !waits {
		g.ring.Put(slot)
		return
	}
	limit := min(g.ring.Share()/4, maxBatchSlots) // The rest of the share is left for the stages.
	g.mu.Lock()
	defer g.mu.Unlock()
	batch := g.takeOpen(place)
	batch.add(slot, place)
	g.slots++
	for g.InOrder && len(g.open) > 0 {
		g.queueOldest()
	}
	if batch.arrived >= batch.expected {
		g.queue(batch)
		return
	}
	batch.lastArrival = time.Now()
	g.open = append(g.open, batch)
	for g.slots > limit {
		g.queueOldest()
	}
	g.arm()
}

// waitingPlace reports whether a block may have neighbours to wait for.
func (g *Gatherer) waitingPlace(slot *Slot) (place Place, waits bool) {
	if g.request <= Payload {
		return place, false
	}
	place, known := g.placeOf(slot)
	isSmallFile := place.Offset == 0 && place.Length < Payload
	return place, known && !isSmallFile
}

// takeOpen removes the batch for a place from the open ones, or begins it.
func (g *Gatherer) takeOpen(place Place) *gathering {
	start := place.Offset - place.Offset%g.request
	i := slices.IndexFunc(g.open, func(b *gathering) bool { return b.file == place.File && b.start == start })
	if i >= 0 {
		batch := g.open[i]
		g.open = slices.Delete(g.open, i, i+1)
		return batch
	}
	var batch *gathering
	if last := len(g.spare) - 1; last >= 0 {
		batch, g.spare = g.spare[last], g.spare[:last]
	} else {
		batch = new(gathering)
	}
	*batch = gathering{file: place.File, start: start, expected: g.request, slots: batch.slots[:0], offsets: batch.offsets[:0]}
	return batch
}

func (b *gathering) add(slot *Slot, place Place) {
	i, _ := slices.BinarySearch(b.offsets, place.Offset)
	b.slots = slices.Insert(b.slots, i, slot)
	b.offsets = slices.Insert(b.offsets, i, place.Offset)
	b.arrived += place.Length
	if place.Length < Payload { // A short block most likely ends its file.
		b.expected = place.Offset + place.Length - b.start
	}
}

func (g *Gatherer) queue(batch *gathering) {
	g.ring.putBatch(batch.slots...)
	g.slots -= len(batch.slots)
	g.spare = append(g.spare, batch)
}

func (g *Gatherer) queueOldest() {
	g.queue(g.open[0])
	g.open = slices.Delete(g.open, 0, 1)
}

// arm has queueOverdue called when the oldest batch is due.
func (g *Gatherer) arm() {
	if g.isArmed || len(g.open) == 0 {
		return
	}
	g.isArmed = true
	wait := gatherPatience - time.Since(g.open[0].lastArrival)
	if g.timer == nil {
		g.timer = time.AfterFunc(wait, g.queueOverdue)
	} else {
		g.timer.Reset(wait)
	}
}

func (g *Gatherer) queueOverdue() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.open) > 0 && time.Since(g.open[0].lastArrival) >= gatherPatience {
		g.queueOldest()
	}
	g.isArmed = false
	g.arm()
}

// Flush queues all blocks that are held back. A timer that fires later finds nothing to do.
func (g *Gatherer) Flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.open) > 0 {
		g.queueOldest()
	}
}
