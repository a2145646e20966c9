package posix

import (
	"errors"
	"io"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// errNoDirectIO is a request that has moved nothing, because the file system does not take it in that mode.
var errNoDirectIO = errors.New("the file system refuses direct I/O")

// directFile is a large file's second descriptor, which goes round the page cache. It is opened
// at first use. Its owner keeps the first descriptor open meanwhile, and uses that one to sync.
type directFile struct {
	// chooser is nil for a file that is to use the cache alone.
	chooser *modeChooser

	opening sync.Once
	isOpen  bool
	fd      int
}

// open reports whether the file that is open as cachedFD has a descriptor for direct I/O.
func (d *directFile) open(cachedFD, access int) bool {
	if d.chooser == nil || d.chooser.isRefused() {
		return false
	}
	d.opening.Do(func() {
		if !spareDescriptors().TryAcquire(1) {
			return
		}
		fd, err := reopenDirect(cachedFD, access)
		if err != nil {
			spareDescriptors().Release(1)
			_ = d.noteRefusal(err) // Whatever the cause, the cache serves this file.
			return
		}
		d.fd, d.isOpen = fd, true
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

// tailPages are buffers for the last page of a file. Go aligns an object of this size to a page.
var tailPages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// read fills parts that isAligned has accepted. It returns io.ErrUnexpectedEOF if the file ends first.
func (d *directFile) read(parts [][]byte, offset int64) error {
	whole, tail := splitTail(parts)
	wanted := lengthOf(parts)
	if len(tail) == 0 {
		return d.move(unix.Preadv, whole, offset, wanted, io.ErrUnexpectedEOF)
	}
	page := tailPages.Get().(*[pageSize]byte)
	defer tailPages.Put(page)
	err := d.move(unix.Preadv, append(whole, page[:]), offset, wanted, io.ErrUnexpectedEOF)
	copy(tail, page[:])
	return err
}

// write stores whole pages.
func (d *directFile) write(parts [][]byte, offset int64) error {
	return d.move(unix.Pwritev, parts, offset, lengthOf(parts), io.ErrShortWrite)
}

// move calls preadv or pwritev until at least so many bytes have moved. It changes the elements of parts.
func (d *directFile) move(call func(int, [][]byte, int64) (int, error), parts [][]byte, offset, wanted int64, stuck error) error {
	for moved := int64(0); moved < wanted; {
		n, err := call(d.fd, parts, offset+moved)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return d.noteRefusal(err)
		case n == 0:
			return stuck
		}
		moved += int64(n)
		if moved < wanted && moved%pageSize != 0 { // The rest is not aligned. The cache tells why it stopped here.
			return errNoDirectIO
		}
		parts = skipBytes(parts, n)
	}
	return nil
}

// isAligned reports whether a request suits direct I/O: it holds at least one
// page, and its offset, its buffers and all lengths but the last are multiples of a page.
func isAligned(parts [][]byte, offset int64) bool {
	for i, part := range parts {
		address := uintptr(unsafe.Pointer(unsafe.SliceData(part)))
		if address%pageSize != 0 || i < len(parts)-1 && len(part)%pageSize != 0 {
			return false
		}
	}
	return offset%pageSize == 0 && lengthOf(parts) >= pageSize
}

// splitTail returns a new list of the whole pages of aligned parts, and the bytes behind them.
func splitTail(parts [][]byte) (whole [][]byte, tail []byte) {
	last := parts[len(parts)-1]
	cut := len(last) - len(last)%pageSize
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
