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

// Tree is where a set lies. Its paths are clean and slash-separated, and its
// methods are safe for concurrent use. They fail with fs.ErrNotExist for what is
// not there, and with ErrOutside for what the tree does not let a root reach.
type Tree interface {
	// Locate returns the tree's own name for a path that is absolute or holds "..", and
	// need not be clean. After a symlink, ".." is the parent of the symlink's target.
	Locate(path string) (string, error)
	Open(path string) (File, error)
	// List calls each for what a directory holds. It takes no symlink for a directory.
	List(dir string, each func(name string, isDir bool) error) error
}

// The kinds of failure, for errors.Is.
var (
	// ErrNotRoot is a file of no format that is known.
	ErrNotRoot = format.ErrOther
	// ErrBadRoot is truncated or corrupt, is past a limit, or holds a structure that is not supported.
	ErrBadRoot = format.ErrBad
	// ErrUnsupported is the ErrBadRoot of a file that may well be sound, but whose members
	// cannot all be told. Waiting for its writer does not help.
	ErrUnsupported = format.ErrUnsupported
	// ErrOutside is for a Tree to return.
	ErrOutside = errors.New("it lies outside the directory that the set is confined to")
	// ErrNotFile is for a Tree to return too. It is an fs.ErrNotExist, as there is no file to be had.
	ErrNotFile error = notFile{}
)

type notFile struct{}

func (notFile) Error() string { return "it is a directory, device, socket or pipe, and not a file" }
func (notFile) Unwrap() error { return fs.ErrNotExist }

// State is what was found of a member.
type State uint8

// The states.
const (
	// Present is there, and only that could be checked.
	Present State = iota
	// Whole is as long as its root, or the file itself, records.
	Whole
	// Absent may rightly be so.
	Absent
	Missing
	Empty
	Truncated
	// Damaged, Unsupported, Outside and Unreadable may hide further members.
	Damaged
	// Unsupported is there and may well be sound, but it may name files that cannot be told.
	Unsupported
	Outside
	Unreadable
)

func (s State) String() string {
	return [...]string{"present", "whole", "absent", "missing", "empty", "truncated", "damaged", "unsupported", "outside", "unreadable"}[min(s, Unreadable)]
}

// Fault reports whether the state makes a set incomplete.
func (s State) Fault() bool { return s > Absent }

// Exists reports whether there is a file to be had.
func (s State) Exists() bool { return s <= Whole || s >= Empty && s <= Unsupported }

// Always is the Piece of a member that every subset needs.
const Always = -1

// Member is one file of a set, or its root.
type Member struct {
	// Path is the tree's, or as the root leads to it if it is Outside.
	Path  string
	Size  int64
	State State
	// Err is the cause of a fault.
	Err error
	// Piece numbers the files, or the ranks, of the root that names it, from 0.
	Piece int
	// More counts the further members that are as absent as this one, and are not visited.
	// Their pieces run up to LastPiece. It is 0 unless a root names thousands of files and most are absent.
	More, LastPiece int
	// Absolute says that a root stores its name as an absolute path.
	Absolute bool
	// Detour says that its name leads upwards from a symlink, and so to another
	// file than it would among plain directories.
	Detour bool
	// Incidental says that it only lies in the set's directory, and no root names it.
	Incidental bool
	// Offline says that it is on tape and was not read, so that it may name further members.
	Offline bool
	// Again marks a member that has been visited, of which a further name tells more:
	// a fault, a detour, an absolute name, or that it is named or read after all.
	Again bool

	// Format is set for a root, such as "silo-pdb".
	Format string
	// Version is that of a root as it was read, if its File has a method Version() uint64.
	Version uint64
	// Height is 0 for a file that names no other, and else more than that of each that it names.
	Height int
	// NameMatters says that the set breaks if this root is renamed.
	NameMatters bool
}
