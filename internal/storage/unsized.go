package storage

import (
	"context"
	"errors"

	"haul/internal/job"
	"haul/internal/ranges"
)

// This file has the contract for a file that is made from a stream, such as standard input: see job.Entry.Unsized.
//
// Every WriteFS takes such a file. Its entry has the Size 0 when Create gets it, and any offset may then be written. The
// caller sets the entry's Size and ModTime after the last write and before Seal, and never calls Checkpoint. An Uploader
// reads its Feed until io.EOF, and calls neither Want nor Digest. The file is never resumed, so KeepForResume discards it.

// Unsized is a Source whose one file is a stream. A stream cannot be read again, so the source holds each byte until that is released.
type Unsized interface {
	// Await waits until more than so many bytes can be read, and returns how many can. Once the
	// stream is known to have no more, it returns the size and io.EOF. Calls do not overlap.
	Await(ctx context.Context, known int64) (int64, error)
	// Release says that a range has been delivered. ReadAt may fail there with ErrReleased from now on. It does not block.
	Release(ranges.Range)
}

// ErrReleased is the failure to read a part of a stream that has been delivered already.
var ErrReleased = errors.New("that part of the stream has been delivered")

// StreamNeedsName is the refusal of a stream whose destination is a directory.
func StreamNeedsName(dest string) error {
	return &job.Error{Code: job.ErrUsage, Path: dest, Cause: "the destination is a directory, and a stream has no name of its own", Remedy: "add a name for the file"}
}
