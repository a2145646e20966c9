package fileset

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"
	"sync"

	"haul/fileset/internal/format"
	"haul/fileset/internal/unread"
	"haul/internal/spill"
)

// rootDir is the directory of a root. It resolves and opens the names that the root holds.
type rootDir struct {
	ctx context.Context
	Walker
	dir string
	// targetDir is set if the root is a symlink, and its own readers resolve names beside its target.
	targetDir string
	// onlyHDF5 says that the root's members are opened by the HDF5 library, but for those that are raw data.
	onlyHDF5 bool
	// listsDataSets says that each of the root's members may be a whole data set, with a root of its own.
	listsDataSets bool
}

// targetDirOf returns the directory of a symlink's target, or "" if that is the link's own or cannot be told.
func (d rootDir) targetDirOf(root string) string {
	dir, err := d.Tree.Locate(root + "/..")
	if err != nil || dir == d.dir {
		return ""
	}
	return dir
}

// checkShadowed fails if the root is a symlink, and a different file of the member's name lies beside the symlink's
// target. The format's own readers would open that file instead of the member.
func (d rootDir) checkShadowed(name string, member File) error {
	if d.targetDir == "" {
		return nil
	}
	d.dir = d.targetDir
	at, other, err := d.open(name)
	if err != nil {
		return nil
	}
	defer other.Close()
	if versionOf(other) == versionOf(member) {
		return nil
	}
	return format.Unsupported("its root is a symlink, whose readers take %q instead; name the root by its real path", at)
}

// versionOf returns a file's version, or 0 if it has no Version method.
func versionOf(file File) uint64 {
	if versioned, ok := file.(interface{ Version() uint64 }); ok {
		return versioned.Version()
	}
	return 0
}

// locate returns the path in the Tree for a name that the root holds. The Tree resolves absolute names and "..". If it
// fails, the name is returned uncleaned, with the error.
func (d rootDir) locate(name string) (string, error) {
	if !path.IsAbs(name) && d.dir != "." {
		name = d.dir + "/" + name
	}
	if err := context.Cause(d.ctx); err != nil || !path.IsAbs(name) && !hasDotDot(name) {
		return path.Clean(name), err
	}
	inside, err := d.Tree.Locate(name)
	if err != nil {
		return name, err
	}
	return inside, nil
}

func hasDotDot(name string) bool {
	return strings.Contains(name, "..") && strings.Contains("/"+name+"/", "/../")
}

func (d rootDir) open(name string) (string, File, error) {
	full, err := d.locate(name)
	if err != nil {
		return full, nil, err
	}
	file, err := d.Tree.Open(full)
	return full, file, err
}

func (d rootDir) Open(name string) (format.OpenFile, error) {
	_, file, err := d.open(name)
	return file, err
}

func (d rootDir) List(name string, each func(name string, isDir bool) error) error {
	full, err := d.locate(name)
	if err != nil {
		return err
	}
	return d.Tree.List(full, each)
}

// probedMember is what probe found out about a member, by way of one reference to it.
type probedMember struct {
	Member
	// isRoot says that the member names further files.
	isRoot bool
	// opaque says that the member must not be read as a root.
	opaque bool
	// atFallback says that the member was found under a fallback name, not the one that the root stores.
	atFallback bool
	// kind is set if the file is one piece of a data set that has no root.
	kind unread.Kind
}

// mayBeLostRoot reports whether a faulty member may be a root, and so hide any number of further members. A file with
// a name such as *.h5 does not count: it is far more often a leaf, which a subset must be able to leave out.
func (s *probedMember) mayBeLostRoot() bool {
	if s.State == Unsupported {
		return false
	}
	return s.State == Damaged || s.State.Fault() && !s.opaque && (s.isRoot || namedLikeText(path.Base(s.Path)))
}

// probe opens the member that a reference names, and determines its state.
func (d rootDir) probe(ref format.Ref, batch *examiner) (s probedMember) {
	s.Piece, s.Absolute, s.Incidental = ref.Piece, path.IsAbs(ref.Name), ref.Incidental
	name, at, file, err := d.find(ref)
	s.Path = at
	s.opaque, s.atFallback = ref.Opaque, name != ref.Name
	s.More, s.LastPiece = ref.More, ref.LastPiece
	detour := hasDotDot(name) && !path.IsAbs(name) && s.Path != path.Join(d.dir, name)
	switch {
	case err == nil && ref.More > 0: // it has appeared since the listing, but it stands for the others too
		file.Close()
		err = fs.ErrNotExist
	case errors.Is(err, ErrNotFile) && !ref.Opaque && !d.onlyHDF5:
		s.Path, file, err = openRootIn(d.Tree, s.Path)
	}
	if err != nil {
		// An optional member counts as absent even if it lies outside the tree.
		s.State, s.Err = stateOf(err), err
		if ref.Need == format.Optional && s.State != Unreadable || ref.Incidental && d.isDangling(s.Path, err) {
			s.State, s.Err = Absent, nil
		}
		return s
	}
	defer file.Close()
	s.Detour, s.Size = detour, file.Size()
	var found fileInfo
	isBlank := s.Size == 0 && !unread.MayBeEmpty(path.Base(s.Path))
	switch {
	case isBlank || ref.Opaque:
	case d.skipsOffline(s.Member, file):
		err = ErrOffline
	default:
		found, err = batch.examine(s.Path, file)
	}
	if errors.Is(err, ErrOffline) {
		s.Offline, err = true, nil
	}
	if d.onlyHDF5 && found.otherThanHDF5 && err == nil {
		err = format.Bad("it has no HDF5 signature, and may be cut within its user block")
	}
	if err == nil {
		err = d.checkShadowed(name, file)
	}
	s.isRoot, s.kind = found.isRoot, found.kind
	switch length := max(ref.Length, found.length); {
	case isBlank && (ref.Need == format.NonEmpty || length > 0):
		s.State, s.Err = Empty, errEmpty
	case s.Size < length:
		s.State, s.Err = Truncated, truncated(s.Size, length)
	case err != nil:
		s.State, s.Err = stateOf(err), err
	case length > 0:
		s.State = Whole
	}
	return s
}

// find opens the first of a reference's candidate names that exists. It returns that name and its path in the Tree. If
// none exists, it returns those of the stored name.
func (d rootDir) find(ref format.Ref) (found, at string, file File, err error) {
	found = ref.Name
	at, file, err = d.open(ref.Name)
	for _, name := range ref.Fallbacks {
		if !d.isMissing(at, err) {
			break
		}
		if other, otherFile, otherErr := d.open(name); !d.isMissing(other, otherErr) {
			found, at, file, err = name, other, otherFile, otherErr
		}
	}
	return found, at, file, err
}

// isMissing reports whether the error from opening a path shows that no usable file is there. A file that is known to
// exist outside the Tree is not missing.
func (d rootDir) isMissing(at string, err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrOutside) && (d.StatOutside == nil || d.StatOutside(at) != nil)
}

// isDangling reports whether the error from opening a path shows that nothing at all is there, as for a dangling
// symlink.
func (d rootDir) isDangling(at string, err error) bool {
	if errors.Is(err, ErrOutside) && d.StatOutside != nil {
		err = d.StatOutside(at)
	}
	return errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrNotFile)
}

// examiner serves one batch, and reads a file once however many names lead to it.
type examiner struct {
	mu    sync.Mutex
	seen  *spill.Table
	begun map[string]func() (fileInfo, error)
}

// examine reads a file once for the whole batch. It returns a zero result for a file that an earlier batch has read.
func (e *examiner) examine(at string, file File) (fileInfo, error) {
	e.mu.Lock()
	before, _, err := e.seen.Get(at)
	if e.begun[at] == nil {
		e.begun[at] = sync.OnceValues(func() (fileInfo, error) { return examine(path.Base(at), file, asMember) })
	}
	once := e.begun[at]
	e.mu.Unlock()
	if err != nil || before[0]&examined != 0 {
		return fileInfo{}, err
	}
	return once()
}
