package fileset

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/unread"
)

// RootIn returns the file that stands for a directory which is one data set, such as
// an AMReX plotfile or a Zarr store. For any other directory it returns fs.ErrNotExist.
func RootIn(tree Tree, dir string) (string, error) {
	root, file, err := openRootIn(tree, dir)
	if err != nil {
		return "", err
	}
	return root, file.Close()
}

func openRootIn(tree Tree, dir string) (string, File, error) {
	for _, marker := range unread.Markers {
		root := path.Join(dir, marker)
		file, err := tree.Open(root)
		if err == nil && !marksDataSet(marker, file) {
			file.Close()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return root, file, err
		}
	}
	return dir, nil, ErrNotFile
}

// marksDataSet reports whether a file has the contents of a marker, and not only its name, as many an index.xml has.
func marksDataSet(marker string, file File) bool {
	head, err := headOf(file)
	if err != nil {
		return true // reading it as a member reports that
	}
	kind, _ := unread.Recognise(unread.File{Name: path.Base(marker), Head: head}) // only HDF5 can fail
	return kind.What != ""
}

// unsupportedKind is the error for a file of a format that is recognised but has no reader.
func unsupportedKind(kind unread.Kind) error {
	return format.Unsupported("it is %s, which is not supported", kind.What)
}

// unrecognisedError is the error for a member that no reader has recognised. If the member is named like a root, it
// may still be one: compressed, in an unknown encoding, or binary without its sidecar.
func unrecognisedError(name string) error {
	if extension := strings.ToLower(path.Ext(name)); slices.Contains([]string{".gz", ".bz2", ".xz", ".zst", ".zip"}, extension) {
		name = name[:len(name)-len(extension)]
	}
	if namedLikeText(name) {
		return format.Unsupported("it is named as a root is, and is of no format that haul reads")
	}
	return ErrNotRoot
}

// pieceGroup is the pieces of one data set that has no root, such as a mesh in Exodus.
type pieceGroup struct {
	dir  string
	kind unread.Kind
}

// notePiece remembers the first member that is found of each pieceGroup, for checkPieces.
func (s *walkState) notePiece(m Member, kind unread.Kind) {
	group := pieceGroup{path.Dir(m.Path), kind}
	if kind.Pieces.Count == 0 || s.groups[group] {
		return
	}
	if s.groups == nil {
		s.groups = map[pieceGroup]bool{}
	}
	s.groups[group], s.pieces = true, append(s.pieces, firstPiece{m, group})
}

type firstPiece struct {
	member Member
	group  pieceGroup
}

// checkPieces reports each data set of which the roots name some pieces, but not all.
// It returns an ErrUnsupported if the top root is itself such a piece.
func (s *walkState) checkPieces(top string) (topErr error) {
	for _, first := range s.pieces {
		all, err := s.hasSeenAll(first.group)
		if err != nil {
			return err
		}
		m := first.member
		m.Again, m.State, m.Err = true, Unsupported, unsupportedKind(first.group.kind)
		switch {
		case all:
		case m.Path == top:
			topErr = m.Err
		default:
			if err := s.visit(m); err != nil {
				return err
			}
		}
	}
	return topErr
}

func (s *walkState) hasSeenAll(group pieceGroup) (bool, error) {
	for n := range group.kind.Pieces.Count {
		_, seen, err := s.seen.Get(path.Join(group.dir, group.kind.Pieces.Name(n)))
		if !seen {
			return false, err
		}
	}
	return true, nil
}
