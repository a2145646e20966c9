// Package h5links reads the files that a plain HDF5 file names: by external links,
// virtual datasets and external raw storage, and as pieces of a family or multi driver.
package h5links

import (
	"cmp"
	"errors"
	"path"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

// The limits on all references of one root together. Each of many datasets may name the same files.
const (
	maxRefs      = 4 * format.MaxMembers
	maxNameBytes = 8 * format.MaxValue
)

// Reader reads a format that is built on HDF5.
type Reader func(*format.Root, *hdf5.File) (format.Info, error)

type reader struct {
	others []Reader
	root   *format.Root
	info   format.Info
	// linkPiece is the Piece of what HDF5 itself refers to. Another format has numbers of its own.
	linkPiece int
	// refs and nameBytes count what was emitted or looked at.
	refs, nameBytes int64
	// blocks is how many were emitted for each pattern.
	blocks   map[string]int64
	listings map[string][]string
	// listedBytes counts the names in listings.
	listedBytes int
}

// ReadHDF5 emits the files that an HDF5 file names. It never returns format.ErrOther:
// a file that names none is of the format "hdf5".
//
// Each of others is tried first, on the whole of a file that is spread over
// several. One that does not return format.ErrOther names the format.
func ReadHDF5(root *format.Root, file *hdf5.File, others ...Reader) (format.Info, error) {
	r := &reader{root: root, others: others, linkPiece: format.Auto}
	var err error
	switch driver := file.Driver(); {
	case driver.Size > driver.PieceSize:
		err = r.readFamily(file)
	case len(driver.Parts) > 0:
		err = r.readMulti(file)
	default:
		err = r.readContents(file)
	}
	if err != nil {
		return format.Info{}, err
	}
	r.found("hdf5")
	return r.info, nil
}

func (r *reader) readContents(whole *hdf5.File) error {
	for _, other := range r.others {
		if info, err := other(r.root, whole); !errors.Is(err, format.ErrOther) {
			r.info.Format, r.info.NameMatters = info.Format, r.info.NameMatters || info.NameMatters
			// Silo's reader has been through all the links already.
			if err != nil || strings.HasPrefix(info.Format, "silo") {
				return err
			}
			r.linkPiece = format.Always
			break
		}
	}
	return whole.Walk(r)
}

// found names the format after the first kind of reference.
func (r *reader) found(kind string) { r.info.Format = cmp.Or(r.info.Format, kind) }

func (r *reader) count(name string) error {
	r.refs++
	r.nameBytes += int64(len(name))
	if r.refs > maxRefs || r.nameBytes > maxNameBytes {
		return format.Unsupported("it names files more than %d times, or in more than %d bytes", maxRefs, int64(maxNameBytes))
	}
	return nil
}

func checkName(name string) error {
	if name == "" || len(name) > format.MaxName {
		return format.Unsupported("it holds a name of %d bytes, and names have 1 to %d", len(name), format.MaxName)
	}
	return nil
}

func (r *reader) emit(ref format.Ref) error {
	if err := cmp.Or(checkName(ref.Name), r.count(ref.Name)); err != nil {
		return err
	}
	if path.Clean(ref.Name) == r.root.Name {
		r.info.NameMatters = true
	}
	return r.root.Emit(ref)
}

// elsewhere is where the library looks for a link's or a mapping's file that is not at its name.
// The root itself is left out, since taking it for its namesake would hide a lost member.
func (r *reader) elsewhere(name string) []string {
	if path.IsAbs(name) && path.Base(name) != r.root.Name {
		return []string{path.Base(name)}
	}
	return nil
}

// ExternalLink is part of hdf5.Visitor.
func (r *reader) ExternalLink(file string) error {
	r.found("hdf5-extlink")
	return r.emit(format.Ref{Name: file, Elsewhere: r.elsewhere(file), Piece: r.linkPiece})
}

// RawSlot is part of hdf5.Visitor.
func (r *reader) RawSlot(slot hdf5.Slot) error {
	r.found("hdf5-external-raw")
	ref := format.Ref{Name: slot.File, Length: slot.End, Piece: r.linkPiece, Opaque: true}
	if slot.End == 0 {
		ref.Need = format.Nothing
	}
	return r.emit(ref)
}
