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

// Dir is a root's directory. Its methods take names as a root stores them, which may be absolute or hold "..". A
// reader may handle fs.ErrNotExist, and must return every other error, wrapped or as it is.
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
	// Emit receives the references, in the order of their pieces. It accepts repeats, and the root's own Name. A
	// reader must return Emit's error.
	Emit func(Ref) error
	// Sparse, unless nil, is the walker's faster implementation of Series.
	Sparse func(Series) error
}

// Series is the files that a pattern gives for the numbers from First up to End.
// A few bytes of a root can count millions of them.
type Series struct {
	First, End int64
	// Ref describes file n, whose Piece must be n. Its names must spell n in decimal digits.
	Ref func(n int64) Ref
	// Emit is the reader's wrapper of Root.Emit.
	Emit func(Ref) error
}

// Series emits a series. If most of its files are absent, Sparse emits each gap as one reference, so that the cost
// follows the files that exist.
func (r *Root) Series(series Series) error {
	if r.Sparse != nil {
		return r.Sparse(series)
	}
	for n := series.First; n < series.End; n++ {
		if err := series.Emit(series.Ref(n)); err != nil {
			return err
		}
	}
	return nil
}

// Need is what must be true of a member.
type Need uint8

const (
	// NonEmpty means that the member must exist and hold data.
	NonEmpty Need = iota
	// Existing means that the member must exist, and may be empty.
	Existing
	// Optional means that the member may be absent or empty.
	Optional
)

// Ref is a file that a root names, counts or implies.
type Ref struct {
	// Name is as stored: relative to the root's directory, or absolute.
	Name string
	// Fallbacks are the names that the format's own library tries, in order, if Name does not exist.
	Fallbacks []string
	Need      Need
	// Length, unless 0, is the least size that the root records for the file.
	Length int64
	// Piece is the file's or rank's number, from 0, by which a user asks for it. It may also be Auto or Always.
	Piece int
	// Opaque says that the file must not be read as a root or as HDF5, as for raw data.
	Opaque bool
	// Incidental says that no root names the file. It lies in the set's directory, and may be anything.
	Incidental bool
	// More counts the absent files that follow this absent one, up to the one numbered
	// LastPiece. The walker sets both, and a reader passes them on.
	More, LastPiece int
}

// Candidates returns the names under which the file may be found, in the order in which to try them.
func (r Ref) Candidates() []string { return append([]string{r.Name}, r.Fallbacks...) }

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
	// ErrUnsupported is an ErrBad for a file that may be intact: it is past a limit, or holds a structure that the
	// reader cannot follow. Waiting for its writer does not help.
	ErrUnsupported = fmt.Errorf("%w by haul", ErrBad)
)

type badError string

func (e badError) Error() string { return string(e) }
func (badError) Unwrap() error   { return ErrBad }

type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return ErrUnsupported }

// Unsupported returns an ErrUnsupported that says only the cause, such as "it counts 2147483648 files, and the limit is 8000000".
func Unsupported(format string, args ...any) error {
	return unsupportedError(fmt.Sprintf(format, args...))
}

// Bad returns an ErrBad for a file that is truncated or corrupt. It says only the cause.
func Bad(format string, args ...any) error { return badError(fmt.Sprintf(format, args...)) }

// CheckCount refuses a number of things that is negative or past MaxMembers.
func CheckCount(n int64, things string) error {
	switch {
	case n < 0:
		return Bad("it counts %d %s", n, things)
	case n > MaxMembers:
		return Unsupported("it counts %d %s, and the limit is %d", n, things, MaxMembers)
	}
	return nil
}
