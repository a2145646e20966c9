package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"haul/internal/wire"
	"haul/pipeline"
)

// In a job that compresses, a last byte says what is before it.
const plainBlock, zstdBlock = 0, 1

const (
	// maxRest is the most blocks that go untried after one that did not shrink.
	maxRest = 64
	// runUp is how long a ring may be empty only because the job is starting.
	runUp = time.Second
)

// These fail only for options that are wrong. The block's own checksum covers the result.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(2*pipeline.Payload), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(4*pipeline.Payload))
		return d
	})
)

// compressor is shared by a sender's readers.
type compressor struct {
	ring    *pipeline.Ring
	started time.Time
	// rest counts down the blocks that go untried, and nextRest doubles while data does not shrink.
	rest, nextRest atomic.Int32
}

// compress replaces a sealed block by its smaller form, if it has one. It leaves
// the block alone while lanes wait for data, as the processor is then the limit.
func (c *compressor) compress(slot *pipeline.Slot, scratch *[]byte) {
	kind := byte(plainBlock)
	if starved := c.ring.Level().Queued == 0 && time.Since(c.started) > runUp; !starved && c.due() {
		*scratch = encoder().EncodeAll(slot.Body()[:slot.Len], (*scratch)[:0])
		if len(*scratch) < slot.Len-slot.Len/16 {
			kind, slot.Len = zstdBlock, copy(slot.Body(), *scratch)
			c.nextRest.Store(0)
		} else {
			rest := c.nextRest.Load()
			c.rest.Store(rest)
			c.nextRest.Store(min(2*rest+1, maxRest))
		}
	}
	slot.Body()[slot.Len] = kind
	slot.Len++
}

func (c *compressor) due() bool { return c.rest.Load() <= 0 || c.rest.Add(-1) < 0 }

// expand returns the sealed block, which is never larger than a slot.
func expand(arrived []byte, scratch *[]byte) ([]byte, error) {
	if len(arrived) == 0 {
		return nil, wire.ErrChecksum
	}
	body, kind := arrived[:len(arrived)-1], arrived[len(arrived)-1]
	if kind == plainBlock {
		return body, nil
	}
	if *scratch == nil {
		*scratch = make([]byte, 0, pipeline.BodySize)
	}
	block, err := decoder().DecodeAll(body, *scratch)
	if kind != zstdBlock || err != nil || len(block) > pipeline.BodySize {
		return nil, wire.ErrChecksum
	}
	return block, nil
}
