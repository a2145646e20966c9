package fileset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"haul/fileset/internal/format"
	"haul/fileset/internal/unread"
	"haul/internal/async"
	"haul/internal/spill"
)

const (
	// maxNesting is how deep roots may lie in roots.
	maxNesting = 32
	// These bound the work for roots that share their members, and for long names.
	maxReferences = 4 * MaxMembers
	maxNameBytes  = 1 << 30
	// batchSize is how many members are probed in one parallel batch.
	batchSize = 256
)

// Walker finds the members of sets. Only Tree must be set.
type Walker struct {
	Tree Tree
	// Parallelism is how many members are opened at once. Zero is one.
	Parallelism int
	// StatOutside, unless nil, is called for a path for which the Tree has returned ErrOutside. It returns nil if the
	// path exists outside the Tree, and fs.ErrNotExist if not. It must be safe for concurrent use.
	StatOutside func(path string) error
	// SkipOffline, unless nil, decides whether a member that is on tape is left unread. A member is on tape if its
	// File has a method Offline() bool that says so. A likely root is always read. SkipOffline must be safe for
	// concurrent use.
	SkipOffline func(Member) bool
}

// Walk calls visit once for each member of a set, for an inner root after its
// own members, and returns the root. A member's fault is its State. Only a root
// that cannot be read, a limit, the context or visit make Walk fail. If the root is
// ErrUnsupported, the members that could be told have been visited.
func (w Walker) Walk(ctx context.Context, root string, visit func(Member) error) (Member, error) {
	s := &walkState{Walker: w, visit: visit}
	defer s.seen.Close()
	defer s.refs.close()
	top := Member{Path: path.Clean(root), Piece: Always}
	if err := s.seen.Put(top.Path, spill.Value{onStack | examined}); err != nil {
		return top, err
	}
	list, readErr := s.readRoot(ctx, &top, asRoot)
	if readErr != nil && !errors.Is(readErr, ErrUnsupported) {
		return top, readErr
	}
	if err := s.follow(ctx, &top, list); err != nil {
		return top, err
	}
	return top, cmp.Or(s.checkPieces(top.Path), readErr)
}

// walkState is one walk.
type walkState struct {
	Walker
	visit func(Member) error
	refs  refStore
	// seen maps a path to its flags and its height.
	seen                spill.Table
	members, references int
	// stack holds the roots that are being followed, the outermost first.
	stack []*Member
	// pieces has the first member of each of the groups.
	pieces []firstPiece
	groups map[pieceGroup]bool
}

// The flags of a path in seen. The first marks a root that is on the stack. A later reference to the path may add any
// of the others.
const (
	onStack uint64 = 1 << iota
	faulty
	examined
	absolute
	detour
	named
)

func (s *probedMember) flags() (flags uint64) {
	set := func(flag uint64, holds bool) {
		if holds {
			flags |= flag
		}
	}
	set(faulty, s.State.Fault())
	set(examined, !s.opaque)
	set(absolute, s.Absolute && s.State != Absent)
	set(detour, s.Detour)
	set(named, !s.Incidental)
	return flags
}

// readRoot fills in a root's details, and stores what it names.
func (s *walkState) readRoot(ctx context.Context, m *Member, how readMode) (refList, error) {
	list := s.refs.begin()
	file, err := s.Tree.Open(m.Path)
	if err != nil {
		return list, err
	}
	defer file.Close()
	dir := rootDir{ctx: ctx, Walker: s.Walker, dir: path.Dir(m.Path)}
	collector := newRefCollector(dir, &s.refs, &list, file.Size())
	root := &format.Root{File: file, Name: path.Base(m.Path), Dir: dir, Sparse: collector.series}
	root.Emit = func(ref format.Ref) error {
		if ref.Name == "" || len(ref.Name) > format.MaxName || strings.IndexByte(ref.Name, 0) >= 0 {
			return format.Bad("it holds a name that is empty, has a NUL or is over %d bytes long", format.MaxName)
		}
		if err := collector.add(ref); err != nil {
			return err
		} else if s.refs.names.End() > maxNameBytes {
			return format.Unsupported("its names take over %d bytes in all", maxNameBytes)
		}
		return errors.Join(context.Cause(ctx), format.CheckCount(int64(list.count), "files"))
	}
	m.Version = versionOf(file)
	m.Size = file.Size()
	if m.Size == 0 && !unread.MayBeEmpty(root.Name) {
		return list, format.Bad("it is empty")
	}
	found, err := read(root, how)
	m.Format, m.NameMatters = found.Format, found.NameMatters
	if found.length > 0 {
		m.State = Whole
	}
	s.notePiece(*m, found.kind)
	err = cmp.Or(collector.flush(), err)
	return list, err
}

// follow probes and visits the members that a root names.
func (s *walkState) follow(ctx context.Context, root *Member, list refList) error {
	s.references += list.count
	if s.references > maxReferences {
		return format.Unsupported("its roots hold over %d names in all", maxReferences)
	}
	s.stack = append(s.stack, root)
	defer func() { s.stack = s.stack[:len(s.stack)-1] }()
	dir := rootDir{ctx: ctx, Walker: s.Walker, dir: path.Dir(root.Path)}
	dir.onlyHDF5 = strings.HasPrefix(root.Format, "hdf5") || root.Format == "samrai"
	dir.listsDataSets = strings.HasPrefix(root.Format, "visit")
	if root.Format == "xdmf" {
		dir.targetDir = dir.targetDirOf(root.Path)
	}
	for list.count > 0 {
		refs, err := s.refs.next(&list, batchSize)
		if err != nil {
			return err
		}
		found, batch := make([]probedMember, len(refs)), &examiner{seen: &s.seen, begun: map[string]func() (fileInfo, error){}}
		async.Each(len(refs), max(s.Parallelism, 1), func(i int) { found[i] = dir.probe(refs[i], batch) })
		if err := context.Cause(ctx); err != nil { // A probe opens nothing once the context has ended.
			return err
		}
		for i := range found {
			height, err := s.visitMember(ctx, &found[i])
			if err != nil {
				return err
			}
			root.Height = max(root.Height, height+1)
			// The fallbacks of a relative name are derived from the root's own name.
			root.NameMatters = root.NameMatters || found[i].atFallback && !found[i].Absolute
		}
	}
	return nil
}

// visitMember visits a member, unless it has been visited and this reference adds nothing. It returns the member's
// height, or -1 if the member is a root on the stack.
func (s *walkState) visitMember(ctx context.Context, found *probedMember) (height int, err error) {
	m := &found.Member
	before, known, err := s.seen.Add(m.Path, spill.Value{onStack | examined})
	switch {
	case err != nil:
		return 0, err
	case !known && s.members == MaxMembers:
		return 0, format.Unsupported("it has over %d members", MaxMembers)
	case !known:
		before = spill.Value{}
		s.members++
	case before[0]&onStack != 0:
		return -1, s.checkCycle(m)
	case before[0]&faulty != 0 || found.flags()&^before[0] == 0:
		return int(before[1]), nil
	}
	m.Again, m.Height = known, int(before[1])
	if found.isRoot && before[0]&examined == 0 {
		if err := cmp.Or(s.seen.Put(m.Path, spill.Value{onStack | examined}), s.descend(ctx, m)); err != nil {
			return 0, err
		}
	}
	if m.Height > 0 || found.mayBeLostRoot() {
		m.Piece = Always
	}
	s.notePiece(*m, found.kind)
	if err := s.seen.Put(m.Path, spill.Value{before[0] | found.flags(), uint64(m.Height)}); err != nil {
		return 0, err
	}
	return m.Height, s.visit(*m)
}

func (s *walkState) descend(ctx context.Context, inner *Member) error {
	if len(s.stack) == maxNesting {
		return format.Unsupported("its roots are nested over %d deep", maxNesting)
	}
	list, err := s.readRoot(ctx, inner, asMember)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, ErrNotRoot): // it only looked like one
		return nil
	case err != nil:
		inner.State, inner.Err = stateOf(err), err
		if inner.State != Unsupported || list.count == 0 {
			return nil
		}
	}
	inner.Piece = Always
	return s.follow(ctx, inner, list)
}

// checkCycle handles a reference to a root that is on the stack. It refuses a cycle of VTK or VisIt lists, since no
// reader would get to its end. Files of other formats may link to objects in each other.
func (s *walkState) checkCycle(m *Member) error {
	target, lists := m.Path, true
	for i := len(s.stack) - 1; ; i-- {
		root := s.stack[i]
		lists = lists && (strings.HasPrefix(root.Format, "vtk") || strings.HasPrefix(root.Format, "visit"))
		if root.Path != target {
			continue
		}
		root.NameMatters, root.Absolute = true, root.Absolute || m.Absolute
		if lists {
			return format.Bad("its roots form a cycle: %q names %q, which leads to it", s.stack[len(s.stack)-1].Path, target)
		}
		return nil
	}
}

func stateOf(err error) State {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Missing
	case errors.Is(err, ErrOutside):
		return Outside
	case errors.Is(err, ErrUnsupported):
		return Unsupported
	case errors.Is(err, ErrBadRoot):
		return Damaged
	}
	return Unreadable
}

var errEmpty = errors.New("it is empty")

func truncated(size, length int64) error {
	return fmt.Errorf("it is truncated: it has %d bytes of the %d that are recorded for it", size, length)
}
