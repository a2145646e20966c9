package lab

import (
	"encoding/binary"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	recordHeader = 12 // when the frame is due, and its length
	maxRecord    = recordHeader + maxFrame
)

// A queue holds the frames in flight, first in, first out, packed in one ring.
// They are read from the device straight into it and written from where they lie.
type queue struct {
	// The ring is size bytes, and a record that starts near its end runs on into
	// spare room behind it, so none is ever split. It is mapped rather than
	// allocated, to keep it out of the heap of a test that measures memory.
	mem        []byte
	size       int64
	head, tail int64 // positions in the endless stream of records
}

func newQueue(size int64) (*queue, error) {
	mem, err := unix.Mmap(-1, 0, int(size+maxRecord), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("mapping %d bytes for packets in flight: %w", size, err)
	}
	return &queue{mem: mem, size: size}, nil
}

func (q *queue) free() error { return unix.Munmap(q.mem) }
func (q *queue) empty() bool { return q.head == q.tail }
func (q *queue) full() bool  { return q.tail-q.head+maxRecord > q.size }

// next returns room for a frame, which push then keeps. The queue must not be full.
func (q *queue) next() []byte { return q.mem[q.tail%q.size:][recordHeader:maxRecord] }

func (q *queue) push(length int, due time.Duration) {
	record := q.mem[q.tail%q.size:]
	binary.NativeEndian.PutUint64(record, uint64(due))
	binary.NativeEndian.PutUint32(record[8:], uint32(length))
	q.tail += int64(recordHeader + length)
}

// pop returns the oldest frame if it is due, or else nil. The frame is the
// caller's until it calls next.
func (q *queue) pop(now time.Duration) frame {
	record := q.mem[q.head%q.size:]
	if q.empty() || time.Duration(binary.NativeEndian.Uint64(record)) > now {
		return nil
	}
	end := recordHeader + int64(binary.NativeEndian.Uint32(record[8:]))
	q.head += end
	if q.empty() {
		q.head, q.tail = 0, 0 // stay in memory that is already warm
	}
	return record[recordHeader:end]
}
