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

// neighbours is a root's directory, in which its names resolve.
type neighbours struct {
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
func (n neighbours) targetDirOf(root string) string {
	dir, err := n.Tree.Locate(root + "/..")
	if err != nil || dir == n.dir {
		return ""
	}
	return dir
}

// checkNamesake fails for a member beside a symlinked root if the root's readers would take another file of that name.
func (n neighbours) checkNamesake(name string, member File) error {
	if n.targetDir == "" {
		return nil
	}
	n.dir = n.targetDir
	at, other, err := n.open(name)
	if err != nil {
		return nil
	}
	defer other.Close()
	if versionOf(other) == versionOf(member) {
		return nil
	}
	return format.Unsupported("its root is a symlink, whose readers take %q instead; name the root by its real path", at)
}

// versionOf is 0 for a File that does not tell.
func versionOf(file File) uint64 {
	if versioned, ok := file.(interface{ Version() uint64 }); ok {
		return versioned.Version()
	}
	return 0
}

// locate leaves it to the tree where ".." leads. A name that leads to no place in it is returned as it is spelled.
func (n neighbours) locate(name string) (string, error) {
	if !path.IsAbs(name) && n.dir != "." {
		name = n.dir + "/" + name
	}
	if err := context.Cause(n.ctx); err != nil || !path.IsAbs(name) && !climbs(name) {
		return path.Clean(name), err
	}
	inside, err := n.Tree.Locate(name)
	if err != nil {
		return name, err
	}
	return inside, nil
}

func climbs(name string) bool {
	return strings.Contains(name, "..") && strings.Contains("/"+name+"/", "/../")
}

func (n neighbours) open(name string) (string, File, error) {
	full, err := n.locate(name)
	if err != nil {
		return full, nil, err
	}
	file, err := n.Tree.Open(full)
	return full, file, err
}

func (n neighbours) Open(name string) (format.OpenFile, error) {
	_, file, err := n.open(name)
	return file, err
}

func (n neighbours) List(name string, each func(name string, isDir bool) error) error {
	full, err := n.locate(name)
	if err != nil {
		return err
	}
	return n.Tree.List(full, each)
}

// sighting is a member as one root names it.
type sighting struct {
	Member
	// refers says that it is a root itself.
	refers bool
	// opaque says that it is not to be read.
	opaque bool
	// guessed says that it is not at its stored name.
	guessed bool
	// kind is set if it is one piece of a data set that has no root.
	kind unread.Kind
}

// mayBeLostRoot reports whether a fault may hide members of any number. One of a
// name such as *.h5 is far more often a leaf, which a subset must be able to do without.
func (s *sighting) mayBeLostRoot() bool {
	if s.State == Unsupported {
		return false
	}
	return s.State == Damaged || s.State.Fault() && !s.opaque && (s.refers || namedLikeText(path.Base(s.Path)))
}

func (n neighbours) look(ref format.Ref, batch *examiner) (s sighting) {
	s.Piece, s.Absolute, s.Incidental = ref.Piece, path.IsAbs(ref.Name), ref.Incidental
	name, file, err := n.find(ref, &s.Path)
	s.opaque, s.guessed = ref.Opaque, name != ref.Name
	s.More, s.LastPiece = ref.More, ref.LastPiece
	detour := climbs(name) && !path.IsAbs(name) && s.Path != path.Join(n.dir, name)
	switch {
	case err == nil && ref.More > 0: // it has appeared since the listing, but it stands for the others too
		file.Close()
		err = fs.ErrNotExist
	case errors.Is(err, ErrNotFile) && !ref.Opaque && !n.onlyHDF5:
		s.Path, file, err = openRootIn(n.Tree, s.Path)
	}
	if err != nil {
		// What is not needed is not looked for beyond the tree either.
		s.State, s.Err = stateOf(err), err
		if ref.Need == format.Nothing && s.State != Unreadable || ref.Incidental && n.dangles(s.Path, err) {
			s.State, s.Err = Absent, nil
		}
		return s
	}
	defer file.Close()
	s.Detour, s.Size = detour, file.Size()
	var found finding
	isBlank := s.Size == 0 && !unread.MayBeEmpty(path.Base(s.Path))
	switch {
	case isBlank || ref.Opaque:
	case n.spares(s.Member, file):
		err = ErrOffline
	default:
		found, err = batch.examine(s.Path, file)
	}
	if errors.Is(err, ErrOffline) {
		s.Offline, err = true, nil
	}
	if n.onlyHDF5 && found.otherThanHDF5 && err == nil {
		err = format.Bad("it has no HDF5 signature, and may be cut within its user block")
	}
	if err == nil {
		err = n.checkNamesake(name, file)
	}
	s.refers, s.kind = found.refers, found.kind
	switch length := max(ref.Length, found.length); {
	case isBlank && (ref.Need == format.Data || length > 0):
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

// find opens the first of a reference's places that has a file, and sets at to
// its path. If none has, that is the stored name's.
func (n neighbours) find(ref format.Ref, at *string) (found string, file File, err error) {
	found = ref.Name
	*at, file, err = n.open(ref.Name)
	for _, name := range ref.Elsewhere {
		if !n.lacks(*at, err) {
			break
		}
		if other, otherFile, otherErr := n.open(name); !n.lacks(other, otherErr) {
			found, *at, file, err = name, other, otherFile, otherErr
		}
	}
	return found, file, err
}

// lacks reports whether no file is known to lie at a path, given the error of opening it.
func (n neighbours) lacks(at string, err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrOutside) && (n.Reach == nil || n.Reach(at) != nil)
}

// dangles reports whether a name is known to lead to nothing at all.
func (n neighbours) dangles(at string, err error) bool {
	if errors.Is(err, ErrOutside) && n.Reach != nil {
		err = n.Reach(at)
	}
	return errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ErrNotFile)
}

// examiner serves one batch, and reads a file once however many names lead to it.
type examiner struct {
	mu    sync.Mutex
	seen  *spill.Table
	begun map[string]func() (finding, error)
}

// examine finds nothing in a file that an earlier batch has dealt with.
func (e *examiner) examine(at string, file File) (finding, error) {
	e.mu.Lock()
	before, _, err := e.seen.Get(at)
	if e.begun[at] == nil {
		e.begun[at] = sync.OnceValues(func() (finding, error) { return examine(path.Base(at), file, asMember) })
	}
	once := e.begun[at]
	e.mu.Unlock()
	if err != nil || before[0]&examined != 0 {
		return finding{}, err
	}
	return once()
}
