// Package fileset finds the members of a many-file data set from its root, which
// it recognises by content. Start with Walk.
//
// It knows Axom Sidre, Conduit Blueprint, MFEM, Silo, SAMRAI, plain HDF5, VTK, VisIt,
// XDMF and AMReX. Roots are untrusted: one that is corrupt, past a limit, or of
// an unknown structure is an error, never a shorter list. So is a file of one of the
// many other formats that name further files, which it recognises and does not read.
package fileset

import (
	"errors"
	"io"
	"io/fs"

	"haul/fileset/internal/format"
)

// MaxMembers is the most files that one set may have.
const MaxMembers = format.MaxMembers

// Contents is what a regular file holds.
type Contents interface {
	io.ReaderAt
	Size() int64
}

// File is an open regular file.
type File interface {
	Contents
	io.Closer
}

// Tree is the storage that holds a set. Its paths are clean and slash-separated, and its methods are safe for
// concurrent use. They fail with fs.ErrNotExist for a missing path, and with ErrOutside for a path that a root is not
// allowed to refer to.
type Tree interface {
	// Locate returns the tree's own name for a path that is absolute or holds "..", and
	// need not be clean. After a symlink, ".." is the parent of the symlink's target.
	Locate(path string) (string, error)
	Open(path string) (File, error)
	// List calls each for the entries of a directory. A symlink never counts as a directory.
	List(dir string, each func(name string, isDir bool) error) error
}

// The kinds of failure, for errors.Is.
var (
	// ErrNotRoot is a file of no format that is known.
	ErrNotRoot = format.ErrOther
	// ErrBadRoot is truncated or corrupt, is past a limit, or holds a structure that is not supported.
	ErrBadRoot = format.ErrBad
	// ErrUnsupported is an ErrBadRoot for a file that may be intact, but whose members cannot all be determined.
	// Waiting for its writer does not help.
	ErrUnsupported = format.ErrUnsupported
	// ErrOutside is what a Tree returns for a path outside it.
	ErrOutside = errors.New("it lies outside the directory that the set is confined to")
	// ErrNotFile is what a Tree returns for anything but a regular file. It wraps fs.ErrNotExist.
	ErrNotFile error = notFile{}
)

type notFile struct{}

func (notFile) Error() string { return "it is a directory, device, socket or pipe, and not a file" }
func (notFile) Unwrap() error { return fs.ErrNotExist }

// State is what was found of a member.
type State uint8

const (
	// Present means that the member exists. No length is recorded to check it against.
	Present State = iota
	// Whole means that the member has the length that its root, or the file itself, records.
	Whole
	// Absent means that an optional member does not exist.
	Absent
	Missing
	Empty
	Truncated
	// A member that is Damaged, Unsupported, Outside or Unreadable may name further members that were not found.
	Damaged
	// Unsupported means that the member exists and may be intact, but haul cannot read which files it names.
	Unsupported
	Outside
	Unreadable
)

func (s State) String() string {
	return [...]string{"present", "whole", "absent", "missing", "empty", "truncated", "damaged", "unsupported", "outside", "unreadable"}[min(s, Unreadable)]
}

// Fault reports whether the state makes a set incomplete.
func (s State) Fault() bool { return s > Absent }

// Exists reports whether the member is a file that can be opened.
func (s State) Exists() bool { return s <= Whole || s >= Empty && s <= Unsupported }

// Always is the Piece of a member that every subset needs.
const Always = -1

// Member is one file of a set, or its root.
type Member struct {
	// Path is the member's path in the Tree. If the member is Outside, it is the path as the root spells it.
	Path  string
	Size  int64
	State State
	// Err is the cause of a fault.
	Err error
	// Piece numbers the files, or the ranks, of the root that names it, from 0.
	Piece int
	// More counts further members that do not exist either, and that this one stands for. They are not visited, and
	// their pieces run up to LastPiece. More is 0 unless a root names thousands of files and most do not exist.
	More, LastPiece int
	// Absolute says that a root stores its name as an absolute path.
	Absolute bool
	// Detour says that the member's name has ".." after a symlink, and so leads to a different file than the cleaned
	// name would.
	Detour bool
	// Incidental says that the file lies in the set's directory, but no root names it.
	Incidental bool
	// Offline says that it is on tape and was not read, so that it may name further members.
	Offline bool
	// Again marks a repeated visit. It happens when another reference to the member adds something: a fault, a detour,
	// an absolute name, or that the member is not incidental or opaque after all.
	Again bool

	// Format is set for a root, such as "silo-pdb".
	Format string
	// Version identifies the version of a root that was read, if its File has a method Version() uint64.
	Version uint64
	// Height is 0 for a file that names no other. A root's is greater than that of each file that it names.
	Height int
	// NameMatters says that the set breaks if this root is renamed.
	NameMatters bool
}
