package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

const (
	// maxNamed is how many faults of one set are named. maxNotices and maxMarks keep a job's first message small.
	maxNamed, maxNotices, maxMarks = 10_000, 200, 1000
	// statBatch is how many members are described side by side.
	statBatch = 256
)

// Source is the files of some sets, under their paths relative to their base.
type Source struct {
	spec     *job.Spec
	rules    *filter.Filter
	trees    storage.SetTree
	bases    []storage.SetTree
	origin   job.Origin
	searcher storage.Searcher
	// since is the last moment at which a set that is to settle may have changed.
	since time.Time

	dirs, roots, members paths
	// refused has what cannot be sent, with its kind and cause.
	refused paths

	mu sync.Mutex
	// taken maps a path to its base's index and whether it is a root, and to the
	// version of a root or the size of a member when it was checked.
	taken spill.Table
	// unread has the members that the job takes and that were left on tape.
	unread spill.Table
	// toldOfUnread says that the user has had the notice about such members.
	toldOfUnread bool
}

// The kinds of refusal, which lead a note.
const refusedRoot, refusedMember, waitingRoot = "r", "m", "w"

// OpenSource reads and checks all the spec's sets. The caller must close it.
func OpenSource(ctx context.Context, export storage.Backend, spec *job.Spec) (_ *Source, err error) {
	access, err := storage.TreesOf(export)
	if err != nil {
		return nil, err
	}
	s := &Source{spec: spec, origin: job.Origin{Dir: true}, since: settledBy(ctx, access, spec)}
	s.trees = access.OpenTree(ctx, storage.TreeOptions{Follow: spec.Follow})
	s.searcher = access.NewSearcher(spec, s.EachFile)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if s.rules, err = filter.Compile(spec.Rules); err != nil {
		return nil, err
	}
	if len(spec.Sets.Roots) == 0 {
		return nil, job.Violation("its request names no sets")
	}
	baseAt := make(map[string]int)
	for _, operand := range spec.Sets.Roots {
		one, err := locate(s.trees, spec.Sets.Base, operand)
		if err != nil {
			return nil, err
		}
		one = one.withDirectory()
		one.copying, one.spare = spec.Mode == job.Copy, s.spares
		if _, known := baseAt[one.tree.Top()]; !known {
			baseAt[one.tree.Top()], s.bases = len(s.bases), append(s.bases, one.tree)
			s.markDir(one.tree, ".")
		}
		if err := s.add(ctx, &choice{set: one, base: baseAt[one.tree.Top()]}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close releases the source. Its readers must be closed first.
func (s *Source) Close() {
	s.trees.Close()
	for _, list := range []*paths{&s.dirs, &s.roots, &s.members, &s.refused} {
		list.close()
	}
	s.taken.Close()
	s.unread.Close()
}

func (s *Source) notice(path, text string) {
	if len(s.origin.Notices) == maxNotices {
		path, text = "", "there are more such notices; `haul set check` gives them all"
	}
	if len(s.origin.Notices) <= maxNotices {
		s.origin.Notices = append(s.origin.Notices, job.Event{Path: path, Detail: text})
	}
}

// markDir keeps a job on this host from writing into the set itself.
func (s *Source) markDir(tree storage.SetTree, dir string) {
	if len(s.origin.Self) < maxMarks {
		if item, err := tree.Stat(dir, job.Preserve{}); err == nil {
			s.origin.Self = append(s.origin.Self, tree.OriginMark(s.spec.ID, item))
		}
	}
}

// choice is what one set would bring.
type choice struct {
	set
	base int
	// files are noted with their value in taken, and faults with their cause.
	files, faults          paths
	faulty, chosen, passed int
	// named counts the faults, of which one may stand for many members.
	named int
	// unsupported counts those of the faulty that no writer will mend.
	unsupported int
	absolute    absolutes
	restless    bool
}

// shortfall says why a set is not complete.
func (c *choice) shortfall(consequence string) string {
	if c.faulty == c.unsupported {
		return fmt.Sprintf("the set may be incomplete, %s: %d of its %d members are not supported", consequence, c.unsupported, c.chosen)
	}
	return fmt.Sprintf("the set is incomplete, %s: %d of its %d members are at fault", consequence, c.faulty, c.chosen)
}

func (c *choice) remedy() string {
	if c.faulty == c.unsupported {
		return wholeDirectory + c.orFlag("give --allow-incomplete")
	}
	return "wait for its writer to finish" + c.orFlag("give --allow-incomplete")
}

func (s *Source) add(ctx context.Context, c *choice) error {
	defer c.files.close()
	defer c.faults.close()
	root, err := c.walk(ctx, func(m fileset.Member) error { return s.consider(c, m) })
	s.noteRestless(c, c.root)
	// A root that is not supported has still told the members that it could.
	var unsupported *job.Error
	if errors.Is(err, fileset.ErrUnsupported) {
		unsupported, err = job.AsError(err), nil
	}
	switch {
	case (s.spec.AwaitsSets() || c.restless) && errors.Is(err, job.ErrDiffers):
		return s.postpone(c, job.AsError(err).Cause)
	case errors.Is(err, job.ErrDiffers):
		return s.refused.add(c.root, refusedRoot+job.AsError(err).Detail())
	case err != nil:
		return err
	case c.chosen == 0 && c.passed > 0 && len(s.spec.Sets.Pieces) > 0:
		return &job.Error{Code: job.ErrUsage, Path: c.String(), Cause: "--members takes none of its members", Remedy: "`haul set ls -l` shows their numbers"}
	case c.restless, s.spec.AwaitsSets() && c.faulty > c.unsupported && !s.spec.Sets.AllowIncomplete:
		return s.postpone(c, fmt.Sprintf("%d of its %d members are at fault", c.faulty, c.chosen))
	case unsupported != nil && s.spec.RemovesSources: // the files that cannot be told would lose their root
		return s.refused.add(c.root, refusedRoot+unsupported.Detail())
	case unsupported != nil && !s.spec.Sets.AllowIncomplete:
		return s.refused.add(c.root, refusedRoot+unsupported.Detail()+c.orFlag("give --allow-incomplete"))
	case unsupported != nil:
		s.notice(c.root, "the set may be incomplete, and is taken as it is: "+unsupported.Cause)
		s.origin.Partial = true
	case c.faulty > 0 && !s.spec.Sets.AllowIncomplete:
		err := c.faults.each(func(path, cause string) error { return s.refused.add(path, refusedMember+cause) })
		return cmp.Or(err, s.refused.add(c.root, refusedRoot+c.shortfall("so none of it is taken")+"; "+c.remedy()))
	}
	s.warn(c, root)
	if err := cmp.Or(s.note(c, root, true), c.faults.each(func(path, cause string) error { s.notice(path, cause); return nil })); err != nil {
		return err
	}
	return c.files.each(func(path, note string) error {
		var value spill.Value
		if _, err := fmt.Sscan(note, &value[0], &value[1]); err != nil {
			return err
		}
		return s.take(path, value)
	})
}

func (s *Source) warn(c *choice, root fileset.Member) {
	if root.Format == fileset.Ordinary {
		s.notice(c.root, "it is from CERN's ROOT, and is taken as an ordinary file")
	}
	if c.absolute.add(root); c.absolute.count > 0 {
		s.notice(c.root, c.absolute.warning(c.set))
	}
	if c.faulty > 0 {
		s.notice(c.root, c.shortfall("and is taken as it is"))
	}
	if c.passed > 0 {
		s.notice(c.root, fmt.Sprintf("the copy is partial: it has %d of the set's %d members", c.chosen, c.chosen+c.passed))
	}
	s.origin.Partial = s.origin.Partial || c.faulty+c.passed > 0
}

func (s *Source) consider(c *choice, m fileset.Member) error {
	if m.State == fileset.Absent {
		return nil
	}
	wanted := s.wanted(m)
	if err := s.noteUnread(m, wanted > 0); err != nil {
		return err
	}
	if !m.Again {
		c.chosen, c.passed = c.chosen+wanted, c.passed+1+m.More-wanted
	}
	if wanted == 0 {
		return nil
	}
	if m.Detour {
		return c.refuseDetour(m.Path)
	}
	c.absolute.add(m)
	s.noteRestless(c, m.Path)
	path := m.Path
	if m.State == fileset.Outside {
		refusal := c.refuseOutside(m.Path)
		if !s.spec.Sets.AllowIncomplete {
			return refusal
		}
		path, m.Err = c.root, errors.New(refusal.Cause)
	}
	// One that cannot be opened fails when it is read, and holds its root back then.
	if m.State.Fault() && m.State != fileset.Unreadable {
		c.faulty, c.named = c.faulty+wanted, c.named+1
		if m.State == fileset.Unsupported {
			c.unsupported++
		}
		if c.named <= maxNamed {
			if err := c.faults.add(path, "a member of "+job.Printable(c.root)+", and "+causeOf(m)); err != nil {
				return err
			}
		}
	}
	// What proves to be a root only now may have been passed over.
	if m.Again && m.Height == 0 || !m.State.Exists() && m.State != fileset.Unreadable {
		return nil
	}
	return s.note(c, m, m.Height > 0)
}

// wanted counts the members that the job takes, of those for which m stands.
func (s *Source) wanted(m fileset.Member) int {
	if job.ValidPath(m.Path) && s.rules.ExcludesMember(m.Path) {
		return 0
	}
	last := m.Piece
	if m.More > 0 && m.Piece != fileset.Always {
		last = m.LastPiece
	}
	// Each number may have several files, as a rank has one for each field.
	numbers := last - m.Piece + 1
	return (s.spec.Sets.Taken(m.Piece, last)*(1+m.More) + numbers - 1) / numbers
}

func (s *Source) note(c *choice, m fileset.Member, isRoot bool) error {
	value := spill.Value{uint64(c.base) << 1, uint64(m.Size)}
	if isRoot {
		value = spill.Value{value[0] | 1, m.Version}
	}
	return c.files.add(m.Path, fmt.Sprint(value[0], value[1]))
}

// take lists a file, once, behind its directories.
func (s *Source) take(path string, value spill.Value) error {
	tree := s.bases[value[0]>>1]
	earlier, known, err := s.taken.Add(path, value)
	switch {
	case err != nil:
		return err
	case known:
		return checkSame(s.bases[earlier[0]>>1], tree, path)
	}
	dir, _ := job.Split(path)
	if err := s.takeDir(dir, value[0]&^1); err != nil {
		return err
	}
	if value[0]&1 != 0 {
		return s.roots.add(path, "")
	}
	return s.members.add(path, "")
}

func checkSame(first, second storage.SetTree, path string) error {
	if first == second {
		return nil
	}
	a, errA := first.Stat(path, job.Preserve{})
	b, errB := second.Stat(path, job.Preserve{})
	if errA == nil && errB == nil && a.Identity() == b.Identity() {
		return nil
	}
	return &job.Error{
		Code: job.ErrUsage, Path: path,
		Cause:  fmt.Sprintf("two sources map to this name, %s and %s", job.Printable(first.Operand(path)), job.Printable(second.Operand(path))),
		Remedy: "give --base a directory above both, or copy them to different directories",
	}
}

func (s *Source) takeDir(dir string, base uint64) error {
	if dir == "." {
		return nil
	}
	if _, known, err := s.taken.Add(dir+"/", spill.Value{base}); known || err != nil {
		return err
	}
	parent, _ := job.Split(dir)
	s.markDir(s.bases[base>>1], dir)
	return cmp.Or(s.takeDir(parent, base), s.dirs.add(dir, ""))
}
