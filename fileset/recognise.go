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

// MayBeRoot is a cheap test by a file's name and first bytes. If it is false, so is IsRoot.
func MayBeRoot(name string, head []byte) bool {
	return hdf5.HasSignature(head) || bytes.HasPrefix(head, []byte(pdbMagic)) || namedLikeText(name) || hasRootKey(head)
}

// textStart decodes the first bytes of a text, and drops its leading white space. It uses buf if the result fits.
func textStart(buf, head []byte) []byte {
	return bytes.TrimLeft(text.Append(buf[:0], head[:min(len(head), headSize)]), " \t\r\n")
}

// headBuffers saves MayBeRoot an allocation for each file of a job.
var headBuffers = sync.Pool{New: func() any { return new([headSize]byte) }}

func hasRootKey(head []byte) bool {
	buf := headBuffers.Get().(*[headSize]byte)
	defer headBuffers.Put(buf)
	text := textStart(buf[:], head)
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

// IsRoot reports whether a file names any other file, or needs another file to be read. A file that only looks like a
// root is none.
func IsRoot(name string, contents Contents) bool {
	found, _ := examine(name, contents, asAnyFile)
	return found.isRoot
}

// Inspect is IsRoot, and fails with ErrBadRoot for a file that is too damaged to tell.
func Inspect(name string, contents Contents) (isRoot bool, err error) {
	if contents.Size() == 0 && NamedLikeRoot(name) {
		return false, format.Bad("it is empty")
	}
	found, err := examine(name, contents, asAnyFile)
	return found.isRoot, err
}

// fileInfo is what reading a file has shown.
type fileInfo struct {
	format.Info
	isRoot bool
	// length, unless 0, is the size that it records for itself.
	length int64
	// otherThanHDF5 says that it was read, and has no HDF5 signature.
	otherThanHDF5 bool
	// kind is set if the file is one piece of a data set that has no root.
	kind unread.Kind
}

// readMode is the reason for which a file is read. It decides how many formats are tried.
type readMode uint8

const (
	// asAnyFile is the cheapest mode. It is for the files of a plain job, which are many and are copied in any case.
	asAnyFile readMode = iota
	// asMember also recognises the formats that have no reader.
	asMember
	// asRoot also tries the formats that cannot be told from their first bytes.
	asRoot
)

var errNamesFile = errors.New("the file names another")

// abortingDir is a format.Dir that stops a reader as soon as it asks for another file.
type abortingDir struct{}

func (abortingDir) Open(string) (format.OpenFile, error)        { return nil, errNamesFile }
func (abortingDir) List(string, func(string, bool) error) error { return errNamesFile }

// examine reads a file only until the file turns out to refer to another.
func examine(name string, contents Contents, how readMode) (fileInfo, error) {
	root := &format.Root{File: contents, Name: name, Dir: abortingDir{}, Emit: func(ref format.Ref) error {
		if ref.Name == name {
			return nil
		}
		return errNamesFile
	}}
	found, err := read(root, how)
	found.isRoot = errors.Is(err, errNamesFile)
	if found.isRoot || errors.Is(err, ErrNotRoot) {
		err = nil
	}
	return found, err
}

type reader func(*format.Root) (format.Info, error)

// read gives a file to the reader of its format.
func read(root *format.Root, how readMode) (found fileInfo, err error) {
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
	case isTruncatedSignature(root.Name, head):
		found.length = int64(len(hdf5.Signature))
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
		return found, unsupportedKind(kind)
	case err != nil && how == asMember:
		return found, unrecognisedError(root.Name)
	}
	return found, err
}

// isTruncatedSignature reports whether a whole file is only the beginning of HDF5's signature. Any small file may hold
// the first few of those bytes by chance, so they count only if the file is named like a root.
func isTruncatedSignature(name string, contents []byte) bool {
	const distinctive = len("\x89HDF")
	isPrefix := len(contents) > 0 && strings.HasPrefix(hdf5.Signature, string(contents))
	return isPrefix && (len(contents) >= distinctive || NamedLikeRoot(name))
}

// openHDF5 is hdf5.Open, but refuses a tar archive, whose header would pass for the user block of an HDF5 file in it.
func openHDF5(root *format.Root, head []byte) (*hdf5.File, error) {
	const tarMagicAt = 257
	if bytes.HasPrefix(head[min(len(head), tarMagicAt):], []byte("ustar")) && !bytes.HasPrefix(head, []byte(hdf5.Signature)) {
		return nil, ErrNotRoot
	}
	return hdf5.Open(root.File)
}

// readOther reads a file that is not in HDF5.
func readOther(root *format.Root, head []byte, how readMode) (info format.Info, err error) {
	if bytes.HasPrefix(head, []byte(cernMagic)) {
		return format.Info{Format: Ordinary}, nil
	}
	named := how == asRoot
	err = ErrNotRoot
	if named || MayBeRoot(root.Name, head) || how == asMember && mayBeginLate(head) {
		for _, try := range readersOf(root.Name, head, named) {
			info, err = try(root)
			if !errors.Is(err, ErrNotRoot) {
				return info, err
			}
		}
	}
	if (named || NamedLikeRoot(root.Name)) && root.Size() <= headSize && isTruncatedRoot(head) {
		err = format.Bad("it is truncated before its format can be told")
	}
	return format.Info{}, err
}

// mayBeginLate reports whether a text may be a root whose first key or element follows comments or declarations.
func mayBeginLate(head []byte) bool {
	text := textStart(nil, head)
	return bytes.HasPrefix(text, []byte("<")) || bytes.Contains(text, []byte("\nblueprint_index:")) || bytes.Contains(text, []byte("\nnumber_of_files:"))
}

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
	text := textStart(nil, head)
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
