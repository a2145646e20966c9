package posix

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// errNoDirectIO is a request that the file system does not take, or does not finish, in that mode.
var errNoDirectIO = errors.New("the file system refuses direct I/O")

// maxUnit is the largest alignment that haul keeps. It is also the largest block of XFS.
const maxUnit = 64 << 10

// directFile is a large file's second descriptor, which goes round the page cache. It is opened
// at first use. Its owner keeps the first descriptor open meanwhile, and uses that one to sync.
type directFile struct {
	// chooser is nil for a file that is to use the cache alone.
	chooser *modeChooser
	// moved counts the bytes that have gone round the cache.
	moved atomic.Int64

	opening sync.Once
	isOpen  bool
	fd      int
	// unit is what offsets and lengths must be multiples of. It is at least a page.
	unit int
}

// open reports whether the file that is open as cachedFD has a descriptor for direct I/O.
func (d *directFile) open(cachedFD, access int) bool {
	if d.chooser == nil || d.chooser.isRefused() {
		return false
	}
	d.opening.Do(func() {
		unit, isOffered := directUnit(cachedFD)
		if !isOffered {
			return
		}
		acquired := spareDescriptors().TryAcquire(1)
		if !acquired {
			return
		}
		fd, err := reopenDirect(cachedFD, access)
		if err != nil {
			spareDescriptors().Release(1)
			_ = d.noteRefusal(err) // Whatever the cause, the cache serves this file.
			return
		}
		d.fd, d.unit, d.isOpen = fd, unit, true
	})
	return d.isOpen
}

// close must not overlap other calls. The file may be opened again afterwards.
func (d *directFile) close() {
	if d.isOpen {
		closeQuietly(d.fd) // A direct write has reported its errors already.
		spareDescriptors().Release(1)
	}
	d.opening, d.isOpen = sync.Once{}, false
}

// noteRefusal returns errNoDirectIO for an error that is a refusal, and any other as it is.
func (d *directFile) noteRefusal(err error) error {
	if !isErrno(err, unix.EINVAL, unix.ENOTSUP, unix.ENOSYS) {
		return err
	}
	d.chooser.refuse()
	return errNoDirectIO
}

// tailUnits are buffers for the last unit of a file. Go aligns an object of this size to a page.
var tailUnits = sync.Pool{New: func() any { return new([maxUnit]byte) }}

// read fills parts that isAligned has accepted. It returns io.ErrUnexpectedEOF if the file ends first.
func (d *directFile) read(parts [][]byte, offset int64) error {
	if !inUnits(parts, offset, d.unit) {
		return errNoDirectIO
	}
	whole, tail := splitTail(parts, d.unit)
	wanted := lengthOf(parts)
	if len(tail) == 0 {
		_, err := d.move(unix.Preadv, whole, offset, wanted, io.ErrUnexpectedEOF)
		return err
	}
	last := tailUnits.Get().(*[maxUnit]byte)
	defer tailUnits.Put(last)
	_, err := d.move(unix.Preadv, append(whole, last[:d.unit]), offset, wanted, io.ErrUnexpectedEOF)
	copy(tail, last[:])
	return err
}

// move repeats call, which is preadv or pwritev, until at least the wanted bytes have moved. It returns stuck if a call
// moves nothing, and errNoDirectIO if the rest has to go through the cache. It changes the elements of parts.
func (d *directFile) move(call func(int, [][]byte, int64) (int, error), parts [][]byte, offset, wanted int64, stuck error) (moved int64, err error) {
	for moved < wanted {
		n, err := call(d.fd, parts, offset+moved)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return moved, d.noteRefusal(err)
		case n == 0:
			return moved, stuck
		}
		moved += int64(n)
		d.moved.Add(int64(n))
		if moved < wanted && moved%int64(d.unit) != 0 { // The rest is not aligned. The cache tells why it stopped here.
			return moved, errNoDirectIO
		}
		parts = skipBytes(parts, n)
	}
	return moved, nil
}

// isAligned reports whether a request may suit direct I/O. A file system may ask for larger units than a page.
func isAligned(parts [][]byte, offset int64) bool {
	for _, part := range parts {
		if uintptr(unsafe.Pointer(unsafe.SliceData(part)))%pageSize != 0 {
			return false
		}
	}
	return inUnits(parts, offset, pageSize)
}

// inUnits reports whether a request holds at least one unit, and its offset and all lengths but the last are whole units.
func inUnits(parts [][]byte, offset int64, unit int) bool {
	for i, part := range parts {
		if i < len(parts)-1 && len(part)%unit != 0 {
			return false
		}
	}
	return offset%int64(unit) == 0 && lengthOf(parts) >= int64(unit)
}

// splitTail returns a new list of the whole units of aligned parts, and the bytes behind them.
func splitTail(parts [][]byte, unit int) (whole [][]byte, tail []byte) {
	last := parts[len(parts)-1]
	cut := len(last) - len(last)%unit
	whole = append(make([][]byte, 0, len(parts)+1), parts[:len(parts)-1]...)
	return append(whole, last[:cut]), last[cut:]
}

func skipBytes(parts [][]byte, n int) [][]byte {
	for len(parts) > 0 && n >= len(parts[0]) {
		n -= len(parts[0])
		parts = parts[1:]
	}
	if len(parts) > 0 {
		parts[0] = parts[0][n:]
	}
	return parts
}

func lengthOf(parts [][]byte) (length int64) {
	for _, part := range parts {
		length += int64(len(part))
	}
	return length
}
