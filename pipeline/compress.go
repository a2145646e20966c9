package pipeline

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"
)

// ErrCorrupt is what Expand returns for a block that no Compressor has made.
var ErrCorrupt = errors.New("a compressed block arrived damaged")

// A Compressor adds a last byte to each block, which says how the rest is encoded.
const plainBlock, zstdBlock = 0, 1

const (
	// maxSkipped is the most blocks that go untried after one that did not shrink.
	maxSkipped = 64
	// startUp is how long a ring may be empty only because the transfer is starting.
	startUp = time.Second
)

// The constructors fail only for wrong options. zstd's checksum is off, since a block has its own.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(2*Payload), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(4*Payload))
		return d
	})
)

// Compressor is shared by the workers of a read stage.
type Compressor struct {
	ring    *Ring
	started time.Time
	// skip counts down the blocks that go untried, and nextSkip doubles while data does not shrink.
	skip, nextSkip atomic.Int32
}

// NewCompressor returns a Compressor for the read stage that fills a ring.
func NewCompressor(ring *Ring) *Compressor { return &Compressor{ring: ring, started: time.Now()} }

// compress replaces a block by its smaller form, if it has one. It leaves
// the block alone while lanes wait for data, as the processor is then the limit.
func (c *Compressor) compress(slot *Slot, scratch *[]byte) {
	kind := byte(plainBlock)
	starved := c.ring.Level().Queued == 0 && time.Since(c.started) > startUp
	worthTrying := !starved && c.shouldTry()
	if worthTrying {
		*scratch = encoder().EncodeAll(slot.Body()[:slot.Len], (*scratch)[:0])
		if len(*scratch) < slot.Len-slot.Len/16 {
			kind, slot.Len = zstdBlock, copy(slot.Body(), *scratch)
			c.nextSkip.Store(0)
		} else {
			skip := c.nextSkip.Load()
			c.skip.Store(skip)
			c.nextSkip.Store(min(2*skip+1, maxSkipped))
		}
	}
	slot.Body()[slot.Len] = kind
	slot.Len++
}

func (c *Compressor) shouldTry() bool { return c.skip.Load() <= 0 || c.skip.Add(-1) < 0 }

// Expand returns a block as it was before a Compressor had it. The result is never larger
// than a slot. It may lie in scratch, which each worker keeps from one call to the next.
func Expand(arrived []byte, scratch *[]byte) ([]byte, error) {
	if len(arrived) == 0 {
		return nil, ErrCorrupt
	}
	body, kind := arrived[:len(arrived)-1], arrived[len(arrived)-1]
	if kind == plainBlock {
		return body, nil
	}
	if *scratch == nil {
		*scratch = make([]byte, 0, BodySize)
	}
	block, err := decoder().DecodeAll(body, *scratch)
	if kind != zstdBlock || err != nil || len(block) > BodySize {
		return nil, ErrCorrupt
	}
	return block, nil
}
