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
	// linkPiece is the Piece of the files that HDF5's own links name. It is Always if a format on top of HDF5 numbers
	// the pieces.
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
	r.defaultFormat("hdf5")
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

// defaultFormat sets the format unless it has been set, so that the first kind of reference names it.
func (r *reader) defaultFormat(kind string) { r.info.Format = cmp.Or(r.info.Format, kind) }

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

// fallbacks returns where the library looks for a linked or mapped file that is not at its stored name. It leaves out
// the root itself, since mistaking the root for a member of the same name would hide that the member is missing.
func (r *reader) fallbacks(name string) []string {
	if path.IsAbs(name) && path.Base(name) != r.root.Name {
		return []string{path.Base(name)}
	}
	return nil
}

// ExternalLink is part of hdf5.Visitor.
func (r *reader) ExternalLink(file string) error {
	r.defaultFormat("hdf5-extlink")
	return r.emit(format.Ref{Name: file, Fallbacks: r.fallbacks(file), Piece: r.linkPiece})
}

// RawSlot is part of hdf5.Visitor.
func (r *reader) RawSlot(slot hdf5.Slot) error {
	r.defaultFormat("hdf5-external-raw")
	ref := format.Ref{Name: slot.File, Length: slot.End, Piece: r.linkPiece, Opaque: true}
	if slot.End == 0 {
		ref.Need = format.Optional
	}
	return r.emit(ref)
}
