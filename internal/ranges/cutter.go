package ranges

import "sync"

// Cutter hands out ranges of a file in order, as requests of neighbouring blocks. Blocks and requests end on
// the file's own multiples of their sizes, wherever a range starts. Cut is safe for concurrent use.
type Cutter struct {
	// Block and Request are the largest sizes of each.
	Block, Request int64
	// Uncut is what has yet to be handed out. Its offsets, and those of the blocks, count from Base in the file.
	Uncut Set
	Base  int64

	mu sync.Mutex
}

// Cut appends the blocks of the next request, or nothing if none is left. It asks extend before each block but the first.
func (c *Cutter) Cut(blocks []Range, extend func() bool) []Range {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.Uncut) == 0 {
		return blocks
	}
	first := c.Uncut[0]
	for start := first.Start; ; {
		end := start + min(first.End-start, c.Block-(c.Base+start)%c.Block)
		blocks = append(blocks, Range{Start: start, End: end})
		isShort := end-start < c.Block // Blocks behind it would not suit direct I/O in the same request.
		isLast := isShort || end == first.End || (c.Base+end)%c.Request == 0
		extended := !isLast && extend()
		if !extended {
			c.Uncut.Remove(Range{Start: first.Start, End: end})
			return blocks
		}
		start = end
	}
}
