package job

import "haul/internal/ranges"

// Sets names many-file sets by their roots, at the source's end.
type Sets struct {
	Roots []string `cbor:"1,keyasint"`
	// Base is the directory to which the sets are confined, and relative to which
	// their layout is kept. Empty is each root's own.
	Base string `cbor:"2,keyasint,omitempty"`
	// Pieces, unless empty, are the numbers of the members to take.
	Pieces          ranges.Set `cbor:"3,keyasint,omitempty"`
	AllowIncomplete bool       `cbor:"4,keyasint,omitempty"`
}

// Takes reports whether the subset includes the member with this piece number. A member with a negative number is in
// every subset.
func (s *Sets) Takes(piece int) bool {
	return len(s.Pieces) == 0 || piece < 0 || s.Pieces.Overlaps(ranges.Range{Start: int64(piece), End: int64(piece) + 1})
}

// Taken counts the piece numbers from first to last, inclusive, that the subset includes.
func (s *Sets) Taken(first, last int) int {
	if len(s.Pieces) == 0 || first < 0 {
		return last - first + 1
	}
	var taken int64
	for _, r := range s.Pieces {
		taken += max(min(r.End, int64(last)+1)-max(r.Start, int64(first)), 0)
	}
	return min(int(taken), last-first+1)
}

// SetOperation is what is done to sets where they lie. Its numbers are part of the wire protocol.
type SetOperation uint8

// The operations. A job's spec gives their sets, destination and dry run.
const (
	InspectSets SetOperation = iota + 1
	RemoveSets
	MoveSets
)

// SetInfo sums up a set.
type SetInfo struct {
	Format string `cbor:"1,keyasint,omitempty"`
	// Members counts those that exist or should exist. Bytes is their size, with the root's.
	Members int64 `cbor:"2,keyasint,omitempty"`
	Bytes   int64 `cbor:"3,keyasint,omitempty"`
	// Faults counts the members that make it incomplete, and Unmeasured those
	// that could be checked only for presence.
	Faults     int64 `cbor:"4,keyasint,omitempty"`
	Unmeasured int64 `cbor:"5,keyasint,omitempty"`
	// Unsupported counts the Faults that may be intact files, but whose own members haul cannot determine.
	Unsupported int64 `cbor:"6,keyasint,omitempty"`
}

// SetEventType says what a SetEvent reports. Its numbers are part of the wire protocol.
type SetEventType uint8

const (
	// SetBegun names a root, whose members follow in no order.
	SetBegun SetEventType = iota
	// SetMember has a State, and for a fault its cause in Detail.
	SetMember
	// SetEnded names the root again. It has a Set, or else Detail says why the root cannot be read.
	SetEnded
	// SetRemoved and SetMoved name a file. The Detail of SetMoved is the file's new path.
	SetRemoved
	SetMoved
	// SetNotice is something that the user should know and that fails nothing.
	SetNotice
	// SetFailed names a file that could not be moved or removed. Detail says why.
	SetFailed
)

// SetEvent is one step of an operation on sets. Its strings may come from the peer, and may hold any bytes.
type SetEvent struct {
	Type SetEventType `cbor:"1,keyasint,omitempty"`
	// Path starts from the same directory as the root's path that the user gave.
	Path   string `cbor:"2,keyasint,omitempty"`
	Detail string `cbor:"3,keyasint,omitempty"`
	Size   int64  `cbor:"4,keyasint,omitempty"`
	// State is whole, present (and no length is recorded), absent (rightly),
	// missing, empty, truncated, damaged, unsupported, outside or unreadable. All but the first three are a Fault.
	State string `cbor:"5,keyasint,omitempty"`
	Fault bool   `cbor:"6,keyasint,omitempty"`
	// Piece is the number by which a subset takes a member, or -1 if every subset does.
	Piece int `cbor:"7,keyasint,omitempty"`
	// Again marks a further fault of a member that has been reported.
	Again bool     `cbor:"8,keyasint,omitempty"`
	Set   *SetInfo `cbor:"9,keyasint,omitempty"`
}
