package storage

import "context"

// GrowingFiles reads files that a writer is appending to. An ordinary Reader cannot, since their version never holds.
type GrowingFiles interface {
	// Prefix describes a file as it is at one moment during the call, and marks the result as Growing. A Reader
	// of that Info returns what the file held at that moment, however much has been appended since. It proves that by
	// content, and fails with ErrChanged if one of those bytes is different.
	//
	// Prefix reads the whole file once. If earlier is not nil, it is a former result for the same file, and only
	// what has been added is read. The Reader then fails too if the former part has changed since that call.
	Prefix(ctx context.Context, file, earlier *Info) (*Info, error)
	// Head returns up to so many bytes from the start of a file. They need not be of one version.
	Head(file *Info, length int) ([]byte, error)
	// HasAppender reports whether a process is known to have opened a file in order to append to it.
	HasAppender(file *Info) bool
}

// HasGrownFrom reports whether this is the same file as an earlier one, and is larger.
func (i *Info) HasGrownFrom(earlier *Info) bool { return i.ID == earlier.ID && i.Size > earlier.Size }

// WithContentsOf returns a copy that keeps its name and metadata, but stands for the version in another description of the same file.
func (i *Info) WithContentsOf(other *Info) *Info {
	joined := *i
	joined.Size, joined.ModTime, joined.ChangeTime = other.Size, other.ModTime, other.ChangeTime
	joined.Sparse, joined.Growing, joined.Attachment = other.Sparse, other.Growing, other.Attachment
	return &joined
}
