package wire

import "haul/internal/job"

// MaxRechecks is the most Recheck messages that may await their answers, and
// MaxRecheckFiles the most files in one.
const (
	MaxRechecks     = 16
	MaxRecheckFiles = 1024
)

// Recheck asks a sender whether files are still the versions that it listed.
// Each Recheck is answered with a Rechecked, in order. The exception is a Recheck without files. That precedes
// the first Answer, and only announces that the receiver will ask before it publishes a set's root.
type Recheck struct {
	Files []Attempt `cbor:"1,keyasint,omitempty"`
	// Sums asks for the hashes of their contents too.
	Sums bool `cbor:"2,keyasint,omitempty"`
	// ReportsGrowing, in the announcement, says that the receiver also tells the user of each entry that is Growing.
	ReportsGrowing bool `cbor:"120,keyasint,omitempty"`
}

// Attempt is one entry of the file list, by its number and its path.
type Attempt struct {
	_    struct{} `cbor:",toarray"`
	ID   uint64
	Path string
}

// Rechecked answers a Recheck. Its times are the sender's, in nanoseconds since 1970.
type Rechecked struct {
	// Changed has the files that are another version now, or gone.
	Changed []Change `cbor:"1,keyasint,omitempty"`
	// ChangeTimes says when each of the files was last changed.
	ChangeTimes []int64 `cbor:"2,keyasint,omitempty"`
	Now         int64   `cbor:"3,keyasint,omitempty"`
	// Sums has the sparse sum of each file, if that was asked for. It is empty for one that has changed, is offline or cannot be read.
	Sums [][]byte `cbor:"4,keyasint,omitempty"`
}

// Change names a file by its index in a Recheck, and gives its present size and time. Both are zero if it is gone.
type Change struct {
	_       struct{} `cbor:",toarray"`
	Index   int
	Size    int64
	ModTime job.Time
}
