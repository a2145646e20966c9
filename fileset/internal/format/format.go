// Package format is what the readers of all kinds of root have in common.
//
// A reader takes one root and emits the names that it holds. It does not follow
// them into further roots, and keeps no list of them. Roots are untrusted: a
// reader bounds its time and memory, and fails rather than emit a shorter list.
package format

import (
	"errors"
	"fmt"
	"io"
)

// The limits on one root.
const (
	// MaxMembers bounds a count before anything is done so many times.
	MaxMembers = 8_000_000
	// MaxName is the longest stored or expanded name, and so the widest field in a pattern.
	MaxName = 4096
	// MaxValue is the most bytes of one value, decompressed, or of a text that must be held whole.
	MaxValue = 256 << 20
	// MaxDepth bounds all nesting.
	MaxDepth = 256
)

// File is a regular file's contents.
type File interface {
	io.ReaderAt
	Size() int64
}

// OpenFile is a File that its user must close.
type OpenFile interface {
	File
	io.Closer
}

// Dir is a root's directory. Its methods take names as a root stores them, which
// may be absolute or lead upwards. A reader may act on fs.ErrNotExist, and
// returns every other error, wrapped or as it is.
type Dir interface {
	Open(name string) (OpenFile, error)
	// List calls each for what a directory holds, in no order. It follows no symlink to a directory.
	List(name string, each func(name string, isDir bool) error) error
}

// Root is one file that is to be read as a root.
type Root struct {
	File
	// Name is the last element of its path.
	Name string
	Dir  Dir
	// Emit takes each reference, in the order of their pieces. It may be given
	// one twice, and the root's own Name. A reader returns its error.
	Emit func(Ref) error
}

// Need is what must be true of a member.
type Need uint8

// The needs.
const (
	// Data must be there and not be empty.
	Data Need = iota
	// Presence must be there, and may be empty.
	Presence
	// Nothing may rightly be absent or empty.
	Nothing
)

// Ref is a file that a root names, counts or implies.
type Ref struct {
	// Name is as stored: relative to the root's directory, or absolute.
	Name string
	// Elsewhere is where the format's own library looks if Name is not there, in order.
	Elsewhere []string
	Need      Need
	// Length, unless 0, is the least size that the root records for it.
	Length int64
	// Piece is the number, from 0, by which a user asks for it: a file's or a
	// rank's. It is Auto, or Always for what every subset needs.
	Piece int
	// Opaque says that it is not to be read as a root or an HDF5 file, such as raw data.
	Opaque bool
	// Incidental says that it only lies in the set's directory, and may be anything.
	Incidental bool
}

// Values of Ref.Piece.
const (
	// Auto numbers the files in the order in which they are first emitted.
	Auto = -1
	// Always is in every subset.
	Always = -2
)

// Info describes a root.
type Info struct {
	// Format is a lower-case word or two with a hyphen, such as "silo-pdb".
	Format string
	// NameMatters says that the set breaks if the root is renamed.
	NameMatters bool
}

// The kinds of failure, for errors.Is.
var (
	// ErrOther is a file that is not of the reader's format. Nothing has been emitted.
	ErrOther = errors.New("it is no root of a format that haul knows")
	// ErrBad is a root that is truncated or corrupt, is past a limit, or holds a structure that is not supported.
	ErrBad = errors.New("the root cannot be read")
)

type badError string

func (e badError) Error() string { return string(e) }
func (badError) Unwrap() error   { return ErrBad }

// Bad returns an ErrBad that says only the cause, such as "it counts 2147483648 files, and the limit is 8000000".
func Bad(format string, args ...any) error { return badError(fmt.Sprintf(format, args...)) }

// CheckCount refuses a number of things that is negative or past MaxMembers.
func CheckCount(n int64, things string) error {
	if n < 0 || n > MaxMembers {
		return Bad("it counts %d %s, and the limit is %d", n, things, MaxMembers)
	}
	return nil
}
