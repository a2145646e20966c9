package storage

import (
	"context"

	"haul/internal/job"
)

// Source is the tree that a job's operands make up, under the names that they will have
// at the destination. Its methods are safe for concurrent use.
type Source interface {
	Caps() Caps
	// Optional returns the further abilities of the source.
	Optional() SourceOptional
	// Origins says what each operand is.
	Origins() []job.Origin
	// Scan calls emit for each entry, a directory before what it holds, and gives the Infos
	// away. What cannot be read is an Unreadable entry, which may repeat the path of another.
	Scan(ctx context.Context, emit func(*Info) error) error
	// Stat describes the entry at a path as it is now. A failure gives an Unreadable entry, which is Missing if nothing is there.
	Stat(ctx context.Context, path string) *Info
	Opener
	// Close releases the source, after all its Readers.
	Close()
}

// SourceOptional holds the abilities that a Source may lack. A field is nil if it lacks that one.
type SourceOptional struct {
	Searcher    Searcher
	BatchStater BatchStater
	Writers     WriterDetector
	Merger      Merger
	Growing     GrowingFiles
	Unsized     Unsized
}

// Merger is for a source in which a path does not show by its first element which operand it lies in.
type Merger interface {
	// OperandOf returns the index of the operand that supplies a scanned file, and the path below that operand.
	OperandOf(path string) (index int, below string, ok bool)
}

// Searcher looks in a source for the markers of a destination. See Marker.
type Searcher interface {
	// Search calls emit with each part of the answer but the final one. Calls do not overlap.
	// Markers that the source makes itself stay until it is closed.
	Search(ctx context.Context, search *job.Search, emit func(*job.Found) error) error
}

// WriterDetector is for storage on which a process can change a file without moving its times, as through a memory mapping.
type WriterDetector interface {
	// HasHiddenWriter reports whether such a process is known to have a file open.
	HasHiddenWriter(file *Info) bool
}

// BatchStater is for a source whose Stat is slow, and describes many files at once.
type BatchStater interface {
	// StatAll returns the kind, size and time of each file, or nil for one that it cannot describe.
	StatAll(ctx context.Context, paths []string) []*Info
}
