package posix

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"haul/internal/ranges"
	"haul/internal/storage"
)

const (
	pageSize = 4096
	// sentGap is the smallest hole that a sender reports, and keptGap the smallest that the check of resumed data skips.
	sentGap, keptGap = 64 << 10, 256 << 10
	// maxExtents bounds a list of data ranges. To stay below it, ever larger holes are counted as data.
	maxExtents = 4096
)

var zeros [64 << 10]byte

// dataIn returns the parts of a range that may hold data, with the holes between them
// that are smaller than gap. If the storage is not known to report holes correctly, it returns the whole range.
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

// reportedData is dataIn without the question whether the storage can be trusted, so its result is only a hint.
func reportedData(fd int, within ranges.Range, gap int64) (data ranges.Set) {
	for at := within.Start; at < within.End; {
		start, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if isErrno(err, unix.ENXIO) || err == nil && start >= within.End {
			break
		}
		end, endErr := unix.Seek(fd, start, unix.SEEK_HOLE)
		if err != nil || endErr != nil || start < at || end <= start {
			start, end = at, within.End
		}
		data, at = append(data, ranges.Range{Start: start, End: min(end, within.End)}), end
		for ; len(data) > 2*maxExtents; gap *= 2 {
			data = data.Coalesce(gap)
		}
	}
	return coarsen(data, gap)
}

// coarsen bridges the gaps smaller than gap, and larger ones until maxExtents are left.
func coarsen(data ranges.Set, gap int64) ranges.Set {
	for data = data.Coalesce(gap); len(data) > maxExtents; data = data.Coalesce(gap) {
		gap *= 2
	}
	return data
}

// DataIn checks the version as ReadAt does, so that the holes too are of that version.
func (r *fileReader) DataIn(within ranges.Range) (ranges.Set, error) {
	if err := r.exposeWrites(0); err != nil {
		return nil, err
	}
	if r.snapshot != nil { // It comes first, or it could have data that a hidden writer has since put into a hole.
		if _, err := r.ReadAt(nil, 0); err != nil {
			return nil, err
		}
	}
	data := dataIn(r.fd, within, sentGap)
	if r.isPrefix {
		data = r.snapshot.addData(data, within)
	}
	_, err := r.ReadAt(nil, 0)
	return data, err
}

// GuessDataIn implements storage.HoleGuesser.
func (r *fileReader) GuessDataIn(within ranges.Range) ranges.Set {
	return reportedData(r.fd, within, sentGap)
}
