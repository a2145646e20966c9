package rdma

import (
	"encoding/binary"

	"haul/negotiate"
	"haul/pipeline"
)

// A message holds up to negotiate.MaxWidth blocks. The device gathers them from the sender's slots and
// scatters them into the receiver's. It fills one slot to its end before it begins the next.
// So each block of a message but the last is padded to a whole body, which ends in the block's length.
const (
	lengthSize = 4
	lengthAt   = pipeline.BodySize - lengthSize
	// maxPadding is what may be wasted on the wire. A shorter block ends its message.
	maxPadding = pipeline.BodySize / 32
)

// message is the slots of one send or receive.
type message struct {
	count int
	slots [negotiate.MaxWidth]*pipeline.Slot
}

func (m *message) add(slot *pipeline.Slot) {
	m.slots[m.count] = slot
	m.count++
}

func (m *message) blocks() []*pipeline.Slot { return m.slots[:m.count] }

func (m *message) release() {
	for _, slot := range m.blocks() {
		slot.Release()
	}
	*m = message{}
}

// joinable reports whether another block may follow this one in a message.
func joinable(slot *pipeline.Slot) bool {
	return slot.Len <= lengthAt && slot.Len >= pipeline.BodySize-maxPadding
}

// join pads all blocks but the last. They must be joinable.
func join(blocks []*pipeline.Slot) {
	for _, slot := range blocks[:len(blocks)-1] {
		clear(slot.Body()[slot.Len:lengthAt]) // The padding is not encrypted, and may hold another job's data.
		binary.BigEndian.PutUint32(slot.Body()[lengthAt:], uint32(slot.Len))
		slot.Len = pipeline.BodySize
	}
}

// split undoes join in the slots that a message was received into, and returns those
// that it used. A block whose length cannot be right is left empty, which counts as damage.
func split(slots []*pipeline.Slot) []*pipeline.Slot {
	used := 1
	for ; used < len(slots) && slots[used].Len > 0; used++ {
		padded := slots[used-1]
		padded.Len = int(binary.BigEndian.Uint32(padded.Body()[lengthAt:]))
		if !joinable(padded) {
			padded.Len = 0
		}
	}
	return slots[:used]
}
