package unread

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

// Pieces are the files of a data set that has no root. They differ only in a number, from 0.
type Pieces struct {
	before, after string
	width         int
	Count         int64
}

// Name returns that of piece n.
func (p Pieces) Name(n int64) string { return fmt.Sprintf("%s%0*d%s", p.before, p.width, n, p.after) }

var (
	exodusName   = regexp.MustCompile(`^(.+\.([0-9]{1,8})\.)([0-9]{1,8})$`)
	exodusSuffix = regexp.MustCompile(`(?i)\.(e|exo|ex2|exii|exoii|exodus|g|gen|par|nem)(-s\.?[0-9]+)?\.[0-9]+\.$`)
	gadgetName   = regexp.MustCompile(`^(.+\.)[0-9]+(\.hdf5|\.h5|)$`)
	carpetName   = regexp.MustCompile(`^(.+\.file_)[0-9]+(.*)$`)
	enzoName     = regexp.MustCompile(`\.cpu[0-9]{4,}$`)
)

// exodusPieces goes by a name such as mesh.e.128.001, in which the rank is as wide as the count.
func exodusPieces(file File) Pieces {
	match := exodusName.FindStringSubmatch(file.Name)
	if match == nil {
		return Pieces{}
	}
	count, _ := strconv.ParseInt(match[2], 10, 64) // the pattern admits only digits
	rank, _ := strconv.ParseInt(match[3], 10, 64)
	if rank < count && (exodusSuffix.MatchString(match[1]) || len(match[2]) == len(match[3]) && holdsExodus(file)) {
		return Pieces{before: match[1], width: len(match[3]), Count: count}
	}
	return Pieces{}
}

// holdsExodus looks for a dimension that every Exodus mesh has. Names such as
// data.0100.0003 are common among other files, for a step and a rank or for a date.
func holdsExodus(file File) bool {
	const dimension = "num_dim"
	if file.HDF5 == nil {
		return bytes.HasPrefix(file.Head, []byte("CDF")) && bytes.Contains(file.Head, []byte(dimension))
	}
	_, found, err := file.HDF5.Root().Lookup(dimension) // NetCDF-4 keeps each dimension as a dataset.
	return found || err != nil
}

// pieceKind returns the kind of a file that records the count of files in its data set. If its name does not match
// form, the names of the others are unknown, and the kind has no Pieces.
func pieceKind(count int64, name string, form *regexp.Regexp, what string) Kind {
	if count < 2 {
		return Kind{}
	}
	kind := Kind{What: what}
	if match := form.FindStringSubmatch(name); match != nil {
		kind.Pieces = Pieces{before: match[1], after: match[2], Count: count}
	}
	return kind
}

const gadgetPiece = "one piece of a Gadget, AREPO or SWIFT snapshot"

// counters are the HDF5 attributes in which one piece records the number of all pieces.
var counters = []struct {
	group, attribute string
	form             *regexp.Regexp
	what             string
}{
	{"Header", "NumFilesPerSnapshot", gadgetName, gadgetPiece},
	{"Header", "NumFiles", gadgetName, "one piece of a Gadget or AREPO catalogue"},
	{"Parameters and Global Attributes", "nioprocs", carpetName, "one piece of a Cactus output"},
}

func recogniseHDF5(file File) (Kind, error) {
	if enzoName.MatchString(file.Name) {
		return Kind{What: "one piece of an Enzo output"}, nil
	}
	for _, counter := range counters {
		count, err := attributeOf(file.HDF5, counter.group, counter.attribute)
		// What cannot be read as a count belongs to some other convention.
		if err != nil && !errors.Is(err, format.ErrBad) {
			return Kind{}, err
		}
		if count > 1 {
			return pieceKind(count, file.Name, counter.form, counter.what), nil
		}
	}
	return Kind{}, nil
}

// attributeOf returns an integer attribute of a group, or 0.
func attributeOf(file *hdf5.File, group, name string) (int64, error) {
	object, found, err := file.Root().Lookup(group)
	if !found {
		return 0, err
	}
	value, found, err := object.Attribute(name)
	if !found {
		return 0, err
	}
	return value.Int()
}

func recogniseBinary(file File) Kind {
	if count := gadgetFiles(file.Head); count > 1 {
		return pieceKind(count, file.Name, gadgetName, gadgetPiece)
	}
	if nekFiles(file.Head) > 1 {
		return Kind{What: "one piece of a Nek5000 field"}
	}
	switch strings.ToLower(path.Ext(file.Name)) {
	case ".q", ".x":
		return Kind{What: "a PLOT3D grid or solution"}
	case ".xyz": // as a text it is more often a molecule
		if bytes.IndexByte(file.Head, 0) >= 0 {
			return Kind{What: "a PLOT3D grid or solution"}
		}
	}
	return Kind{}
}

// gadgetFiles returns the count in a binary snapshot's header, which is a Fortran
// record. In Gadget's second format, a record with the label HEAD comes first.
func gadgetFiles(head []byte) int64 {
	const marker, label, size, countAt = 4, 16, 256, 124
	if len(head) > label && string(head[marker:2*marker]) == "HEAD" {
		head = head[label:]
	}
	if len(head) < size+2*marker {
		return 0
	}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if order.Uint32(head) == size && order.Uint32(head[marker+size:]) == size {
			if count := order.Uint32(head[marker+countAt:]); count <= format.MaxMembers {
				return int64(count)
			}
		}
	}
	return 0
}

// nekFiles returns the count in the line that begins a Nek5000 field file.
func nekFiles(head []byte) int64 {
	const lineSize, countAt = 132, 10
	if !bytes.HasPrefix(head, []byte("#std ")) {
		return 0
	}
	fields := strings.Fields(string(head[:min(len(head), lineSize)]))
	if len(fields) <= countAt {
		return 0
	}
	count, _ := strconv.ParseInt(fields[countAt], 10, 64) // what is no number is 0
	return count
}
