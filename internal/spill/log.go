package spill

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	// logMemory is how much of a log's end is gathered before it is written.
	logMemory = 2 << 20
	// maxRecord bounds what a wrong offset can make a read allocate.
	maxRecord = 64 << 20
	// A read that carries on from the last one fetches streamRead bytes, and
	// one that jumps fetches seekRead.
	streamRead = 128 << 10
	seekRead   = 1 << 10
	// lengthSize is the size of the length on either side of a record.
	lengthSize = 4
)

// Log is a sequence of records that grows at its end and is read in either
// direction. Appends and reads may interleave.
type Log struct {
	file *tempFile
	// tail holds whole records from offset flushed on. The file has the rest.
	tail    []byte
	flushed int64
	// window is a copy of the file from windowStart on.
	window      []byte
	windowStart int64
}

// End is the offset that the next record will get.
func (l *Log) End() int64 { return l.flushed + int64(len(l.tail)) }

// Append adds a copy of record and returns its offset. If it fails, the log is
// as it was.
func (l *Log) Append(record []byte) (offset int64, err error) {
	if len(record) > maxRecord {
		return 0, fmt.Errorf("spill: a record of %d bytes is over the limit of %d", len(record), maxRecord)
	}
	offset = l.End()
	if len(l.tail)+len(record)+2*lengthSize > cap(l.tail) { // Append would grow it in many small steps.
		l.tail = slices.Grow(l.tail, min(len(l.tail), logMemory-len(l.tail)))
	}
	// Flush only after copying, because record may have come from At and so
	// point into the tail.
	l.tail = binary.LittleEndian.AppendUint32(l.tail, uint32(len(record)))
	l.tail = append(l.tail, record...)
	l.tail = binary.LittleEndian.AppendUint32(l.tail, uint32(len(record)))
	if len(l.tail) >= logMemory {
		if err := l.flush(); err != nil {
			l.tail = l.tail[:offset-l.flushed]
			return 0, err
		}
	}
	return offset, nil
}

func (l *Log) flush() (err error) {
	if l.file == nil {
		l.file, err = newTempFile()
		if err != nil {
			return err
		}
	}
	if err := l.file.write(l.tail, l.flushed); err != nil {
		return err
	}
	l.flushed = l.End()
	l.tail = l.tail[:0]
	if cap(l.tail) > 2*logMemory {
		l.tail = nil
	}
	return nil
}

// At returns the record that starts at offset and the offset of the next one,
// or io.EOF at the end. The record is valid until the next call on l.
func (l *Log) At(offset int64) (record []byte, next int64, err error) {
	if offset == l.End() {
		return nil, offset, io.EOF
	}
	length, err := l.view(offset, offset+lengthSize, forward)
	if err != nil {
		return nil, 0, err
	}
	next = offset + framedSize(length)
	record, err = l.record(offset, next, forward)
	return record, next, err
}

// Before returns the record that ends at offset and where it starts, or io.EOF
// at 0. The record is valid until the next call on l.
func (l *Log) Before(offset int64) (record []byte, start int64, err error) {
	if offset == 0 {
		return nil, 0, io.EOF
	}
	length, err := l.view(offset-lengthSize, offset, backward)
	if err != nil {
		return nil, 0, err
	}
	start = offset - framedSize(length)
	record, err = l.record(start, offset, backward)
	return record, start, err
}

// Close frees the log's memory and its file, and leaves it empty.
func (l *Log) Close() error {
	file := l.file
	*l = Log{}
	return file.close()
}

// direction is the way in which a reader is moving.
type direction bool

const (
	forward  direction = true
	backward direction = false
)

func framedSize(length []byte) int64 {
	return int64(binary.LittleEndian.Uint32(length)) + 2*lengthSize
}

func (l *Log) record(start, end int64, dir direction) ([]byte, error) {
	framed, err := l.view(start, end, dir)
	if err != nil {
		return nil, err
	}
	last := len(framed) - lengthSize
	if framedSize(framed) != framedSize(framed[last:]) {
		return nil, noRecord(start)
	}
	return framed[lengthSize:last:last], nil
}

// view returns the log's bytes from start to end.
func (l *Log) view(start, end int64, dir direction) ([]byte, error) {
	switch {
	case start < 0 || end < start || end > l.End() || end-start > maxRecord+2*lengthSize:
		return nil, noRecord(start)
	case start >= l.flushed:
		return l.tail[start-l.flushed : end-l.flushed], nil
	case end > l.flushed:
		return nil, noRecord(start)
	case start < l.windowStart || end > l.windowEnd():
		if err := l.moveWindow(start, end, dir); err != nil {
			return nil, err
		}
	}
	return l.window[start-l.windowStart : end-l.windowStart], nil
}

func (l *Log) windowEnd() int64 { return l.windowStart + int64(len(l.window)) }

// moveWindow reads from start to end, and some way further in direction dir.
func (l *Log) moveWindow(start, end int64, dir direction) error {
	ahead := int64(seekRead)
	if start <= l.windowEnd() && end >= l.windowStart {
		ahead = streamRead
	}
	if dir == forward {
		end = min(end+ahead, l.flushed)
	} else {
		start = max(start-ahead, 0)
	}
	size := int(end - start)
	l.window, l.windowStart = slices.Grow(l.window[:0], size), start
	if err := l.file.read(l.window[:size], start); err != nil {
		return err
	}
	l.window = l.window[:size]
	return nil
}

func noRecord(offset int64) error {
	return fmt.Errorf("spill: no record at offset %d", offset)
}

// Each visits the records in order, also those that visit appends.
func (l *Log) Each(ctx context.Context, visit func(record []byte) error) error {
	return visitRecords(ctx, 0, l.At, visit)
}

// EachBackward visits the records from the last to the first.
func (l *Log) EachBackward(ctx context.Context, visit func(record []byte) error) error {
	return visitRecords(ctx, l.End(), l.Before, visit)
}

func visitRecords(ctx context.Context, offset int64, step func(int64) ([]byte, int64, error), visit func([]byte) error) error {
	for ctx.Err() == nil {
		record, next, err := step(offset)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(record)
		}
		if err != nil {
			return err
		}
		offset = next
	}
	return ctx.Err()
}
