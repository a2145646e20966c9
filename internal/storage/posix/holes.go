package posix

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	pageSize = 4096
	// A hole is worth telling of from sentGap on, and worth leaving out of a check from keptGap.
	sentGap, keptGap = 64 << 10, 256 << 10
	// maxExtents bounds a list of them, by counting ever larger holes as data.
	maxExtents = 4096
)

var zeros [64 << 10]byte

// dataIn returns the parts of a range that may hold data, with the holes between them
// that are smaller than gap. Where storage is not known to tell rightly, that is all of it.
func dataIn(fd int, within ranges.Range, gap int64) (data ranges.Set) {
	if fileSystemOf(fd).reportsHoles {
		data = reportedData(fd, within, gap)
		if len(data) > 0 || beginsWithZeros(fd, within) {
			return data
		}
	}
	data.Add(within)
	return data
}

// beginsWithZeros checks a report that a range is one hole. A tape system that manages
// a local disk leaves such a hole in place of a file, and fills it only for a read.
func beginsWithZeros(fd int, within ranges.Range) bool {
	head := make([]byte, min(within.Len(), pageSize))
	err := readFull(fd, head, within.Start)
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return false
	}
	return storage.IsZero(head) && len(reportedData(fd, within, sentGap)) == 0
}

// reportedData is dataIn on the word of any storage, and so only a hint.
func reportedData(fd int, within ranges.Range, gap int64) (data ranges.Set) {
	for at := within.Start; at < within.End; {
		start, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if isAny(err, unix.ENXIO) || err == nil && start >= within.End {
			break
		}
		end, endErr := unix.Seek(fd, start, unix.SEEK_HOLE)
		if err != nil || endErr != nil || start < at || end <= start {
			start, end = at, within.End
		}
		data, at = append(data, ranges.Range{Start: start, End: min(end, within.End)}), end
		for ; len(data) > 2*maxExtents; gap *= 2 {
			data = data.Bridge(gap)
		}
	}
	return coarsen(data, gap)
}

// coarsen bridges the gaps smaller than gap, and larger ones until maxExtents are left.
func coarsen(data ranges.Set, gap int64) ranges.Set {
	for data = data.Bridge(gap); len(data) > maxExtents; data = data.Bridge(gap) {
		gap *= 2
	}
	return data
}

// DataIn fails like ReadAt, so that holes too are of one version.
func (r *fileReader) DataIn(within ranges.Range) (ranges.Set, error) {
	r.exposeWrites()
	data := dataIn(r.fd, within, sentGap)
	_, err := r.ReadAt(nil, 0)
	return data, err
}

// Zero costs nothing in a new file, which Seal brings to its size.
func (f *stagedFile) Zero(r ranges.Range) error {
	if !f.resumed {
		f.skipped.Store(true)
		f.noteWritten(r)
		return nil
	}
	return f.writing(func() error {
		err := punchHole(f.fd, r)
		if err != nil {
			err = f.writeZeros(r)
		}
		if err == nil {
			f.noteWritten(r)
		}
		return err
	})
}

// writeZeros spares what is zero already, as that may be a hole that storage cannot tell of.
func (f *stagedFile) writeZeros(r ranges.Range) error {
	for _, stale := range dataIn(f.fd, r, sentGap) {
		for at := stale.Start; at < stale.End; at += int64(len(zeros)) {
			if p := zeros[:min(stale.End-at, int64(len(zeros)))]; !f.holds(p, at) {
				if err := f.write(p, at); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// writeSparsely leaves out the pages of zeros, so that a file's small holes stay holes too.
func (f *stagedFile) writeSparsely(p []byte, offset int64) error {
	for len(p) > 0 {
		n := 0
		for n < len(p) && !storage.IsZero(p[n:min(n+pageSize, len(p))]) {
			n = min(n+pageSize, len(p))
		}
		if err := writeFull(f.fd, p[:n], offset); err != nil {
			return err
		}
		n = min(n+pageSize, len(p))
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// CopyFrom shares the blocks where storage can. It reads them back, as the old
// version may have been written to since p was read, in a way that its times do not show.
func (f *stagedFile) CopyFrom(basis storage.Reader, p []byte, offset int64) error {
	if storage.IsZero(p) {
		return f.Zero(ranges.Range{Start: offset, End: offset + int64(len(p))})
	}
	old, isFile := basis.(*fileReader)
	return f.writing(func() error {
		if isFile && !f.entry.Sparse && copyRange(old.fd, f.fd, offset, len(p)) == nil && f.holds(p, offset) {
			f.wrote(offset, len(p))
			return nil
		}
		return f.write(p, offset)
	})
}

func (f *stagedFile) holds(p []byte, offset int64) bool {
	buf := streamBuffers.Get().(*[streamBufferSize]byte)
	defer streamBuffers.Put(buf)
	there := buf[:min(len(p), len(buf))]
	return readFull(f.fd, there, offset) == nil && bytes.Equal(there, p)
}
