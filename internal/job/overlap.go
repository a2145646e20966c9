package job

// Search asks a sender whether it sees the markers that the receiver has made at the destination. If it does, the two
// ends share storage, however each has mounted it.
type Search struct {
	Markers []Marker `cbor:"1,keyasint,omitempty"`
	// Walk has the sender look in every directory of the source. Without it, the
	// sender looks only in the operands, and in the mounts that a walk has found.
	Walk bool `cbor:"2,keyasint,omitempty"`
	// Links makes a walk also search the targets of the symlinks that are copied as links.
	Links bool `cbor:"3,keyasint,omitempty"`
}

// These bound a Search and its answer.
const (
	MaxMarkers    = 256
	MaxSamples    = 64
	MaxSampleSize = 8
)

// Marker is an empty directory or file under a staging name.
type Marker struct {
	Name string `cbor:"1,keyasint"`
	// Sample has the hashes of a few other names in the marker's directory.
	Sample []uint64 `cbor:"2,keyasint,omitempty"`
	// Mirror, if set, is the source directory that the marker's directory is meant to be a copy of.
	Mirror string `cbor:"3,keyasint,omitempty"`
}

// Found is a part of the answer to a Search.
type Found struct {
	Shared []Shared `cbor:"1,keyasint,omitempty"`
	// Samples has a few names from each directory at which the source enters a file system.
	// A directory of the destination that holds all names of a sample may be that directory.
	Samples [][]string `cbor:"2,keyasint,omitempty"`
	// Replies are markers that the sender has made itself, for storage that caches what a directory holds.
	Replies []Reply `cbor:"3,keyasint,omitempty"`
	Final   bool    `cbor:"4,keyasint,omitempty"`
}

// Shared is a name at the destination that belongs to the source, with all below it.
type Shared struct {
	// Marker is an index into Search.Markers. Path is relative to that marker's directory.
	Marker int    `cbor:"1,keyasint,omitempty"`
	Path   string `cbor:"2,keyasint"`
	Via    Via    `cbor:"3,keyasint,omitempty"`
}

// Via is how the source reaches a Shared name. Its numbers are part of the wire protocol.
type Via uint8

const (
	// ViaOperand is an operand itself, or a directory in one.
	ViaOperand Via = iota
	// ViaRead is any other name that the job reads: where a symlink leads under -L, a listed file, or a set's.
	ViaRead
	// ViaCopiedLink is where a symlink leads that is copied as a link. The job does not read it.
	ViaCopiedLink
)

// Reply is a marker that the sender has made in a source directory, because that directory resembles the one that
// holds Search.Markers[Marker].
type Reply struct {
	Marker int    `cbor:"1,keyasint,omitempty"`
	Name   string `cbor:"2,keyasint"`
}
