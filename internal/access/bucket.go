package access

import (
	"context"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"haul/internal/async"
)

// burst is how far a bucket's users may catch up after a pause.
const burst = 50 * time.Millisecond

// Bucket is a token bucket that limits the bandwidth of several processes together. They share it by
// mapping its file into memory. A process takes from it only when it has data, so an idle job wastes nothing.
type Bucket struct {
	File   *os.File
	memory []byte
	state  *bucketState
}

type bucketState struct {
	// rate is in bytes a second, and 0 is no limit.
	rate atomic.Int64
	// spent is the time, on the host's clock, up to which the rate has been given out.
	spent atomic.Int64
}

// NewBucket returns a bucket that has no limit until SetRate is called.
func NewBucket() (*Bucket, error) {
	file, err := os.CreateTemp("", "haul-rate-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name())
	_ = file.Truncate(int64(unsafe.Sizeof(bucketState{}))) // OpenBucket fails if the file is too short.
	return OpenBucket(file)
}

// OpenBucket maps the file of another process's bucket. It takes over the file, also if it fails.
func OpenBucket(file *os.File) (b *Bucket, err error) {
	b = &Bucket{File: file}
	size := int(unsafe.Sizeof(bucketState{}))
	_, err = file.ReadAt(make([]byte, size), 0)
	if err == nil {
		b.memory, err = unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	b.state = (*bucketState)(unsafe.Pointer(&b.memory[0]))
	return b, nil
}

// Close unmaps the bucket. Other processes can still use it.
func (b *Bucket) Close() {
	_ = unix.Munmap(b.memory) // fails only on wrong arguments
	b.File.Close()
}

// SetRate changes the limit for all who share it. Zero lifts it.
func (b *Bucket) SetRate(bytesPerSecond int64) { b.state.rate.Store(bytesPerSecond) }

// Wait blocks until the limit allows that many bytes to be transferred.
func (b *Bucket) Wait(ctx context.Context, bytes int) error {
	rate := b.state.rate.Load()
	if rate == 0 {
		return nil
	}
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // fails only on wrong arguments
	now, cost := clock.Nano(), int64(bytes)*int64(time.Second)/rate
	for {
		spent := b.state.spent.Load()
		due := max(spent, now-int64(burst)) + cost
		swapped := b.state.spent.CompareAndSwap(spent, due)
		if !swapped {
			continue
		}
		if due <= now {
			return nil
		}
		err := async.Sleep(ctx, time.Duration(due-now))
		if err != nil {
			b.state.spent.Add(-cost)
		}
		return err
	}
}
