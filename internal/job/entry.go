// Package job is the vocabulary that all of haul shares: what a job is asked to
// do, the entries that it moves, the events that it reports and its errors.
//
// The cbor tags are part of the wire protocol. A number is never reused.
package job

import (
	"strings"
	"time"

	"haul/internal/ranges"
)

// Kind is the type of an entry.
type Kind uint8

// The kinds of entry. Their numbers are part of the wire protocol.
const (
	File Kind = iota
	Dir
	Symlink
	// Special is a device, socket or pipe, which is never opened.
	Special
	// Unreadable is a name whose file or contents the source could not read.
	Unreadable
)

func (k Kind) String() string {
	switch k {
	case File:
		return "file"
	case Dir:
		return "directory"
	case Symlink:
		return "symlink"
	case Special:
		return "special"
	default:
		return "unreadable"
	}
}

// Time is a file's time. Unlike a count of nanoseconds it holds any year.
type Time struct {
	_    struct{} `cbor:",toarray"`
	Sec  int64
	Nsec int64
}

// Std returns t as a standard time.
func (t Time) Std() time.Time { return time.Unix(t.Sec, t.Nsec) }

// Distance returns how far apart two times are.
func (t Time) Distance(other Time) time.Duration { return t.Std().Sub(other.Std()).Abs() }

// Principal is a user or a group. Name is empty where only the number counts.
type Principal struct {
	ID   uint32 `cbor:"1,keyasint,omitempty"`
	Name string `cbor:"2,keyasint,omitempty"`
}

// Attr is an extended attribute.
type Attr struct {
	Name  string `cbor:"1,keyasint"`
	Value []byte `cbor:"2,keyasint"`
}

// ACLEntry is one line of a POSIX access control list, with Linux's tag values.
type ACLEntry struct {
	Tag  uint16    `cbor:"1,keyasint"`
	Perm uint16    `cbor:"2,keyasint"`
	Who  Principal `cbor:"3,keyasint"`
}

// Extra is the metadata that a job carries only when asked to.
type Extra struct {
	Owner      *Principal `cbor:"1,keyasint,omitempty"`
	Group      *Principal `cbor:"2,keyasint,omitempty"`
	Attrs      []Attr     `cbor:"3,keyasint,omitempty"`
	ACL        []ACLEntry `cbor:"4,keyasint,omitempty"`
	DefaultACL []ACLEntry `cbor:"5,keyasint,omitempty"`
}

// Entry describes one name in a tree.
type Entry struct {
	// Path is relative and slash-separated, and may hold any byte but NUL.
	// The top of the tree is ".".
	Path string `cbor:"1,keyasint"`
	Kind Kind   `cbor:"2,keyasint,omitempty"`
	Size int64  `cbor:"3,keyasint,omitempty"`
	// Mode is the twelve Unix permission bits, as chmod takes them.
	Mode    uint32 `cbor:"4,keyasint,omitempty"`
	ModTime Time   `cbor:"5,keyasint"`
	// Target is a symlink's text.
	Target string `cbor:"6,keyasint,omitempty"`
	// Linked marks a file with several names. LinkTo is set on all but the
	// first of them, and is the first one's path.
	Linked bool   `cbor:"7,keyasint,omitempty"`
	LinkTo string `cbor:"8,keyasint,omitempty"`
	// Partial marks a directory of which only chosen children are listed.
	Partial bool `cbor:"9,keyasint,omitempty"`
	// Cause says why the entry is Unreadable, and what to do about it.
	Cause string `cbor:"10,keyasint,omitempty"`
	Extra *Extra `cbor:"11,keyasint,omitempty"`
	// Root marks the root of a set that was asked for, or one inside it.
	Root bool `cbor:"12,keyasint,omitempty"`
	// Incomplete says that an entry is Unreadable because its set lacks members.
	Incomplete bool `cbor:"13,keyasint,omitempty"`
	// Digest is the hash of a file's contents, where one was asked for.
	Digest []byte `cbor:"14,keyasint,omitempty"`
	// Set summarises the set whose root this is, in a listing that shows sets.
	Set *SetInfo `cbor:"15,keyasint,omitempty"`
	// Sparse marks a file that takes less room than its size, and so may have holes.
	Sparse bool `cbor:"16,keyasint,omitempty"`
	// Leftover is the state of a staged file, in a listing with Spec.Clean.
	Leftover Leftover `cbor:"17,keyasint,omitempty"`
	// ChangeStamp changes with every change to a file. It is set in a job with shards, and in a job of
	// one file. Part is a shard's range of a file that is split.
	ChangeStamp uint64        `cbor:"30,keyasint,omitempty"`
	Part        *ranges.Range `cbor:"31,keyasint,omitempty"`
	// Waiting says that an entry is Unreadable only because it has not settled yet, which is no failure. Its Cause, if
	// any, is reported as a notice.
	Waiting bool `cbor:"40,keyasint,omitempty"`
	// MissingMembers marks a root whose members may have been moved to the destination by an earlier job.
	// The root counts as copied only if they are there.
	MissingMembers Missing `cbor:"42,keyasint,omitempty"`
	// Growing marks a file that was being appended to. The entry stands for what it held when it had this size and time.
	Growing bool `cbor:"43,keyasint,omitempty"`
	// SourceVersion is set in a job with Spec.Confirm or Spec.LinkDest.
	SourceVersion *SourceVersion `cbor:"41,keyasint,omitempty"`
	// SpecialType is set for a Special, and Device if that is a device.
	SpecialType SpecialType  `cbor:"90,keyasint,omitempty"`
	Device      DeviceNumber `cbor:"91,keyasint,omitempty"`
	// Vanished says that an entry is Unreadable because it has gone since it was first listed.
	Vanished bool `cbor:"131,keyasint,omitempty"`
	// Changes is the receiver's own note of how the entry differs at the destination. What a sender puts here is dropped.
	Changes Changes `cbor:"130,keyasint,omitempty"`
	// Earlier and SharesEarlier are such notes too. Earlier is the position, from 1, of the directory in Spec.LinkDest that has
	// the file's contents, or 0. SharesEarlier says that the file is a hard link to the one there.
	Earlier       uint8 `cbor:"80,keyasint,omitempty"`
	SharesEarlier bool  `cbor:"81,keyasint,omitempty"`
	// NameCount is how many names a Linked file has at the source, in the job or not. It is 0 from a sender of the first release.
	NameCount uint64 `cbor:"82,keyasint,omitempty"`
	// Unsized marks the file of a job with Spec.FromStream. Its Size is 0 until all its data has been written.
	Unsized bool `cbor:"-"`
}

// Missing is how many of a root's members the source lacks. Its numbers are part of the wire protocol.
type Missing uint8

const (
	SomeMembers Missing = iota + 1
	AllMembers
)

// SourceVersion identifies one version of a source's file.
type SourceVersion struct {
	_ struct{} `cbor:",toarray"`
	// Version can be compared only at the source. Inode is the same on every host that sees the same file.
	Version, Inode uint64
}

// Leftover is the state of a staged file. Its numbers are part of the wire protocol.
type Leftover uint8

const (
	Abandoned Leftover = iota + 1
	InUse
)

// MaxPath is the longest path below the top of a tree, in bytes.
const MaxPath = 64 << 10

// ValidPath reports whether p is "." or a relative path with no empty, "." or
// ".." element. Unlike fs.ValidPath it accepts names that are not UTF-8.
func ValidPath(p string) bool {
	if p == "." {
		return true
	}
	if len(p) > MaxPath || strings.IndexByte(p, 0) >= 0 {
		return false
	}
	for name := range strings.SplitSeq(p, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return true
}

// Split returns the directory and the last element of a valid path.
func Split(p string) (dir, name string) {
	i := strings.LastIndexByte(p, '/')
	if i < 0 {
		return ".", p
	}
	return p[:i], p[i+1:]
}

// Join appends one valid path to another.
func Join(dir, name string) string {
	switch {
	case dir == ".":
		return name
	case name == ".":
		return dir
	}
	return dir + "/" + name
}

// HasData reports whether an entry is a file that is not known to be empty. The receiver answers the sender only about
// such entries.
func (e *Entry) HasData() bool { return e.Kind == File && (e.Size > 0 || e.Unsized) }
