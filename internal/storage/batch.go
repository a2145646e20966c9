package storage

import "io"

// BatchReader is a Reader that reads fastest when it has several large requests in flight.
type BatchReader interface {
	// ReadBatch is ReadAt for a range that is to be spread over several buffers. The back end may
	// leave out reading ahead, so the caller should keep Caps.IO calls in flight, of Caps.Request bytes each.
	ReadBatch(parts [][]byte, offset int64) error
}

// BatchWriter is the same for a Writer.
type BatchWriter interface {
	// WriteBatch is WriteAt for a range that lies in several buffers. It may wait until the storage has the data.
	WriteBatch(parts [][]byte, offset int64) error
}

// ReadBatch fills the parts with a file's bytes from an offset on, in one request if the reader can.
func ReadBatch(from Reader, parts [][]byte, offset int64) error {
	if batches, ok := from.(BatchReader); ok {
		return batches.ReadBatch(parts, offset)
	}
	return EachPart(parts, offset, from.ReadAt)
}

// WriteBatch writes the parts one behind the other from an offset on, in one request if the writer can.
func WriteBatch(to io.WriterAt, parts [][]byte, offset int64) error {
	if batches, ok := to.(BatchWriter); ok {
		return batches.WriteBatch(parts, offset)
	}
	return EachPart(parts, offset, to.WriteAt)
}

// EachPart calls move, such as ReadAt or WriteAt, for one part after the other.
func EachPart(parts [][]byte, offset int64, move func([]byte, int64) (int, error)) error {
	for _, part := range parts {
		if _, err := move(part, offset); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return nil
}
