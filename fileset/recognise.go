package fileset

import (
	"bytes"
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"sync"

	"haul/fileset/internal/amrex"
	"haul/fileset/internal/conduit"
	"haul/fileset/internal/format"
	"haul/fileset/internal/h5links"
	"haul/fileset/internal/hdf5"
	"haul/fileset/internal/mfem"
	"haul/fileset/internal/samrai"
	"haul/fileset/internal/silo"
	"haul/fileset/internal/text"
	"haul/fileset/internal/unread"
	"haul/fileset/internal/visit"
	"haul/fileset/internal/vtk"
	"haul/fileset/internal/xdmf"
)

const (
	// headSize is how much of a text is searched for a root's keys.
	headSize = 4096

	pdbMagic  = "!<<PDB:II>>!"
	cernMagic = "root\x00"
	// Ordinary is the Format of a file from CERN's ROOT, which only shares the name.
	Ordinary = "ordinary-file"
)

// NamedLikeRoot reports whether a file's name is one that roots commonly have.
// It is for choosing which of many files are worth opening.
func NamedLikeRoot(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".silo", ".pdb":
		return true
	}
	return namedLikeText(name)
}

func namedLikeText(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".root", ".mfem_root", ".visit", ".series", ".xmf", ".xdmf", ".pvd",
		".pvtu", ".pvtp", ".pvti", ".pvtr", ".pvts", ".vtm", ".vtmb", ".vthb", ".vtpd", ".vtpc":
		return true
	case ".samrai":
		return !strings.HasPrefix(name, "processor_cluster.")
	}
	return name == "Header"
}

// Suspect is a quick look at a file's name and first bytes. If it is false, so is IsRoot.
func Suspect(name string, head []byte) bool {
	return hdf5.Signed(head) || bytes.HasPrefix(head, []byte(pdbMagic)) || namedLikeText(name) || hasRootKey(head)
}

// opening is a text from its first character that counts. It is decoded into room, if it fits.
func opening(room, head []byte) []byte {
	return bytes.TrimLeft(text.Append(room[:0], head[:min(len(head), headSize)]), " \t\r\n")
}

// rooms spare Suspect, which sees every file of a job, a buffer for each.
var rooms = sync.Pool{New: func() any { return new([headSize]byte) }}

func hasRootKey(head []byte) bool {
	room := rooms.Get().(*[headSize]byte)
	defer rooms.Put(room)
	text := opening(room[:], head)
	anyOf := func(test func(text, key []byte) bool, keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return test(text, []byte(key)) })
	}
	has := func(keys ...string) bool { return anyOf(bytes.Contains, keys...) }
	// Many programs have a setting called file_pattern or dsets, so those count only beside a second key.
	switch {
	case len(text) == 0:
		return false
	case text[0] == '{':
		return has(`"blueprint_index"`, `"file-series-version"`) ||
			has(`"file_pattern"`) && has(`"number_of_files"`) || has(`"dsets"`) && has(`"domains"`, `"mesh"`)
	case text[0] == '<':
		return has("<VTKFile", "<Xdmf", "<!DOCTYPE Xdmf", "<!DOCTYPE VTKFile")
	}
	return anyOf(bytes.HasPrefix, yamlKeys...) && (has("blueprint_index:") || has("file_pattern:") && has("number_of_files:"))
}

var yamlKeys = []string{"blueprint_index:", "file_pattern:", "number_of_files:"}

// Bytes is Contents in memory, which are read without being copied.
type Bytes []byte

// Bytes returns them all.
func (b Bytes) Bytes() []byte { return b }

// Size is their length.
func (b Bytes) Size() int64 { return int64(len(b)) }

// ReadAt is io.ReaderAt.
func (b Bytes) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(b).ReadAt(p, offset)
}

// IsRoot reports whether a file names any other, or may by way of a neighbour.
// One that only looks like a root does not.
func IsRoot(name string, contents Contents) bool {
	found, _ := examine(name, contents, asAnyFile)
	return found.refers
}

// Inspect is IsRoot, and fails with ErrBadRoot for a file that is too damaged to tell.
func Inspect(name string, contents Contents) (isRoot bool, err error) {
	if contents.Size() == 0 && NamedLikeRoot(name) {
		return false, format.Bad("it is empty")
	}
	found, err := examine(name, contents, asAnyFile)
	return found.refers, err
}

// finding is what a file says of itself.
type finding struct {
	format.Info
	refers bool
	// length, unless 0, is the size that it records for itself.
	length int64
	// otherThanHDF5 says that it was read, and has no HDF5 signature.
	otherThanHDF5 bool
	// kind is set if it is one piece of a data set that has no root.
	kind unread.Kind
}

// reading is the reason for which a file is read.
type reading uint8

const (
	// asAnyFile is for the files of a plain job, which are many, and are all copied whatever they are.
	asAnyFile reading = iota
	// asMember also recognises the formats that have no reader.
	asMember
	// asRoot also tries the formats that cannot be told from their first bytes.
	asRoot
)

var errRefers = errors.New("the file names another")

type tripwire struct{}

func (tripwire) Open(string) (format.OpenFile, error)        { return nil, errRefers }
func (tripwire) List(string, func(string, bool) error) error { return errRefers }

// examine stops at the first sign of another file.
func examine(name string, contents Contents, how reading) (finding, error) {
	root := &format.Root{File: contents, Name: name, Dir: tripwire{}, Emit: func(ref format.Ref) error {
		if ref.Name == name {
			return nil
		}
		return errRefers
	}}
	found, err := read(root, how)
	found.refers = errors.Is(err, errRefers)
	if found.refers || errors.Is(err, ErrNotRoot) {
		err = nil
	}
	return found, err
}

type reader func(*format.Root) (format.Info, error)

// read gives a file to the reader of its format.
func read(root *format.Root, how reading) (found finding, err error) {
	head, err := headOf(root.File)
	if err != nil {
		return found, err
	}
	file, err := openHDF5(root, head)
	switch {
	case err == nil:
		found.length = file.Length()
		found.Info, err = readHDF5(root, file)
	case !errors.Is(err, ErrNotRoot):
		return found, err
	case cutInSignature(root.Name, head):
		found.length = int64(len(hdf5Signature))
		return found, format.Bad("it is truncated within HDF5's signature")
	default:
		found.otherThanHDF5 = true
		found.Info, err = readOther(root, head, how)
	}
	// A virtual dataset that joins the pieces of a snapshot may have their header, and count them.
	unclaimed := errors.Is(err, ErrNotRoot) || err == nil && strings.HasPrefix(found.Format, "hdf5") && found.Format != "hdf5-vds"
	if how == asAnyFile || !unclaimed {
		return found, err
	}
	kind, kindErr := unread.Recognise(unread.File{Name: root.Name, Head: head[:min(len(head), headSize)], HDF5: file})
	switch {
	case kindErr != nil:
		return found, kindErr
	case kind.Pieces.Count > 0:
		found.kind = kind
		return found, nil
	case kind.What != "":
		return found, unfollowed(kind)
	case err != nil && how == asMember:
		return found, explainUnclaimed(root.Name)
	}
	return found, err
}

// cutInSignature reports whether a whole file is only the beginning of HDF5's signature.
// Any small file may hold its first few bytes by chance, so those count only under a name like a root's.
func cutInSignature(name string, contents []byte) bool {
	const telling = len("\x89HDF")
	isPrefix := len(contents) > 0 && strings.HasPrefix(hdf5Signature, string(contents))
	return isPrefix && (len(contents) >= telling || NamedLikeRoot(name))
}

// openHDF5 does not take the header of a tar archive for the user block of the HDF5 file behind it.
func openHDF5(root *format.Root, head []byte) (*hdf5.File, error) {
	const tarMagicAt = 257
	if bytes.HasPrefix(head[min(len(head), tarMagicAt):], []byte("ustar")) && !bytes.HasPrefix(head, []byte(hdf5Signature)) {
		return nil, ErrNotRoot
	}
	return hdf5.Open(root.File)
}

// readOther reads a file that is not in HDF5.
func readOther(root *format.Root, head []byte, how reading) (info format.Info, err error) {
	if bytes.HasPrefix(head, []byte(cernMagic)) {
		return format.Info{Format: Ordinary}, nil
	}
	named := how == asRoot
	err = ErrNotRoot
	if named || Suspect(root.Name, head) || how == asMember && mayBeginLate(head) {
		for _, try := range readersOf(root.Name, head, named) {
			info, err = try(root)
			if !errors.Is(err, ErrNotRoot) {
				return info, err
			}
		}
	}
	if (named || NamedLikeRoot(root.Name)) && root.Size() <= headSize && breaksOff(head) {
		err = format.Bad("it is truncated before its format can be told")
	}
	return format.Info{}, err
}

// mayBeginLate reports whether a text may be a root whose first key or element follows comments or declarations.
func mayBeginLate(head []byte) bool {
	text := opening(nil, head)
	return bytes.HasPrefix(text, []byte("<")) || bytes.Contains(text, []byte("\nblueprint_index:")) || bytes.Contains(text, []byte("\nnumber_of_files:"))
}

const hdf5Signature = "\x89HDF\r\n\x1a\n"

func headOf(file format.File) ([]byte, error) {
	if inMemory, ok := file.(Bytes); ok {
		return inMemory, nil
	}
	head := make([]byte, min(file.Size(), headSize))
	n, err := file.ReadAt(head, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], err
}

func readHDF5(root *format.Root, file *hdf5.File) (info format.Info, err error) {
	if length := file.Length(); root.Size() < length {
		return info, format.Bad("it is truncated: it has %d bytes of the %d that it records", root.Size(), length)
	}
	return h5links.ReadHDF5(root, file, builtOnHDF5...)
}

var builtOnHDF5 = []h5links.Reader{conduit.ReadHDF5, silo.ReadHDF5, samrai.ReadHDF5}

func readersOf(name string, head []byte, named bool) []reader {
	text := opening(nil, head)
	// A root in conduit_bin may begin with any byte.
	var binary []reader
	if named || strings.EqualFold(path.Ext(name), ".root") {
		binary = []reader{conduit.ReadBinary}
	}
	switch {
	case bytes.HasPrefix(head, []byte(pdbMagic)):
		return []reader{silo.Read}
	case strings.EqualFold(path.Ext(name), ".visit"):
		return []reader{visit.Read}
	case name == "Header":
		return []reader{amrex.Read}
	case bytes.HasPrefix(text, []byte("<")):
		return append([]reader{vtk.Read, xdmf.Read}, binary...)
	case bytes.HasPrefix(text, []byte("{")):
		return append([]reader{conduit.Read, mfem.Read, vtk.Read}, binary...)
	}
	return append([]reader{conduit.Read}, binary...)
}
