package sets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/dustin/go-humanize/english"

	"haul/fileset"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

const (
	// maxNamed is how many faults of one set are reported singly. maxNotices and maxMarks keep a job's first message small.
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
	quiet    *Quiet

	dirs, roots, members pathList
	// refused has what cannot be sent, with its kind and cause.
	refused pathList

	mu sync.Mutex
	// included maps a path to two numbers. The first is its base's index times two, plus one for a root.
	// The second is the version of a root, or the size of a member, when the set was checked.
	included spill.Table
	// unread has the members that the job takes and that were left on tape.
	unread spill.Table
	// unreadNotified says that the user has had the notice about such members.
	unreadNotified bool
}

// The kinds of refusal. A note in refused begins with one, which its cause follows.
const refusedRoot, refusedMember, waitingRoot = "r", "m", "w"

// OpenSource reads and checks all the spec's sets, twice if Quiet has it wait. The caller must close it.
func OpenSource(ctx context.Context, export storage.Backend, spec *job.Spec) (*Source, error) {
	backend, err := storage.TreesOf(export)
	if err != nil {
		return nil, err
	}
	quiet := NewQuiet(ctx, backend, spec)
	defer quiet.Close() // Once the sets are checked, only its settledBy is used.
	for {
		s, err := checkSets(ctx, backend, spec, quiet)
		if err != nil {
			return nil, err
		}
		lookAgain, err := quiet.Await(ctx)
		if !lookAgain {
			return s, nil
		}
		s.Close()
		if err != nil {
			return nil, err
		}
	}
}

// OpenSourceAtOnce is OpenSource for a caller that only asks where the sets lie. It does not wait to see which have settled.
func OpenSourceAtOnce(ctx context.Context, export storage.Backend, spec *job.Spec) (*Source, error) {
	backend, err := storage.TreesOf(export)
	if err != nil {
		return nil, err
	}
	quiet := NewQuiet(ctx, backend, spec)
	defer quiet.Close()
	return checkSets(ctx, backend, spec, quiet)
}

func checkSets(ctx context.Context, backend storage.Trees, spec *job.Spec, quiet *Quiet) (_ *Source, err error) {
	s := &Source{spec: spec, origin: job.Origin{Dir: true}, quiet: quiet}
	s.trees = backend.OpenTree(ctx, storage.TreeOptions{Follow: spec.Follow})
	s.searcher = backend.NewSearcher(spec, s.eachFile)
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.rules, err = filter.Compile(spec.Rules)
	if err != nil {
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
		one.copying, one.skipOffline = spec.Mode == job.Copy, s.leavesOffline
		if _, known := baseAt[one.Tree.Top()]; !known {
			baseAt[one.Tree.Top()], s.bases = len(s.bases), append(s.bases, one.Tree)
			s.markDir(one.Tree, ".")
		}
		if err := s.add(ctx, &setPlan{Set: one, base: baseAt[one.Tree.Top()]}); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Close releases the source. Its readers must be closed first.
func (s *Source) Close() {
	s.trees.Close()
	for _, list := range []*pathList{&s.dirs, &s.roots, &s.members, &s.refused} {
		list.close()
	}
	s.included.Close()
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

// setPlan is what a job would copy of one set.
type setPlan struct {
	Set
	base int
	// files are noted with their value in Source.included, and faults with their cause. chosen counts the
	// members that the job takes, faulty those of them with a fault, and leftOut the members that it does not take.
	files, faults           pathList
	faulty, chosen, leftOut int
	// faultCount counts the faults. One fault may stand for many members.
	faultCount int
	// unsupported counts those of the faulty that no writer will mend.
	unsupported     int
	absolute        absoluteNames
	changedRecently bool
}

// incompleteCause says why a set is not complete.
func (c *setPlan) incompleteCause(consequence string) string {
	if c.faulty == c.unsupported {
		return fmt.Sprintf("the set may be incomplete, %s: %s not supported", consequence, c.someMembersAre(c.unsupported))
	}
	return fmt.Sprintf("the set is incomplete, %s: %s at fault", consequence, c.someMembersAre(c.faulty))
}

// someMembersAre begins a sentence about n of the chosen members.
func (c *setPlan) someMembersAre(n int) string {
	if c.chosen == 1 {
		return "its one member is"
	}
	return fmt.Sprintf("%d of its %d members %s", n, c.chosen, english.PluralWord(n, "is", "are"))
}

func (c *setPlan) remedy() string {
	if c.faulty == c.unsupported {
		return wholeDirectory + c.orFlag("give --allow-incomplete")
	}
	return "wait for its writer to finish" + c.orFlag("give --allow-incomplete")
}

func (s *Source) add(ctx context.Context, c *setPlan) error {
	defer c.files.close()
	defer c.faults.close()
	root, err := c.Walk(ctx, func(m fileset.Member) error { return s.planMember(c, m) })
	s.noteRecentChange(c, c.Root)
	// A root that is not supported has still told the members that it could.
	var unsupported *job.Error
	if errors.Is(err, fileset.ErrUnsupported) {
		unsupported, err = job.AsError(err), nil
	}
	switch {
	case (s.spec.AwaitsSets() || c.changedRecently) && errors.Is(err, job.ErrDiffers):
		return s.postpone(c, job.AsError(err).Cause)
	case errors.Is(err, job.ErrDiffers):
		return s.refused.add(c.Root, refusedRoot+job.AsError(err).Detail())
	case err != nil:
		return err
	case c.chosen == 0 && c.leftOut > 0 && len(s.spec.Sets.Pieces) > 0:
		return &job.Error{Code: job.ErrUsage, Path: c.String(), Cause: "--members takes none of its members", Remedy: "`haul set ls -l` shows their numbers"}
	case c.changedRecently, s.spec.AwaitsSets() && c.faulty > c.unsupported && !s.spec.Sets.AllowIncomplete:
		return s.postpone(c, c.someMembersAre(c.faulty)+" at fault")
	case unsupported != nil && s.spec.RemovesSources: // Members that haul cannot find would lose their root.
		return s.refused.add(c.Root, refusedRoot+unsupported.Detail())
	case unsupported != nil && !s.spec.Sets.AllowIncomplete:
		return s.refused.add(c.Root, refusedRoot+unsupported.Detail()+c.orFlag("give --allow-incomplete"))
	case unsupported != nil:
		s.notice(c.Root, "the set may be incomplete, and is taken as it is: "+unsupported.Cause)
		s.origin.Partial = true
	case c.faulty > 0 && !s.spec.Sets.AllowIncomplete:
		err := c.faults.each(func(path, cause string) error { return s.refused.add(path, refusedMember+cause) })
		return cmp.Or(err, s.refused.add(c.Root, refusedRoot+c.incompleteCause("so none of it is taken")+"; "+c.remedy()))
	}
	s.warn(c, root)
	if err := s.planFile(c, root, true); err != nil {
		return err
	}
	err = c.faults.each(func(path, cause string) error {
		s.notice(path, cause)
		return nil
	})
	if err != nil {
		return err
	}
	return c.files.each(func(path, note string) error {
		var value spill.Value
		if _, err := fmt.Sscan(note, &value[0], &value[1]); err != nil {
			return err
		}
		return s.include(path, value)
	})
}

func (s *Source) warn(c *setPlan, root fileset.Member) {
	if root.Format == fileset.Ordinary {
		s.notice(c.Root, "it is from CERN's ROOT, and is taken as an ordinary file")
	}
	c.absolute.add(root)
	if c.absolute.count > 0 {
		s.notice(c.Root, c.absolute.warning(c.Set))
	}
	if c.faulty > 0 {
		s.notice(c.Root, c.incompleteCause("and is taken as it is"))
	}
	if c.leftOut > 0 {
		s.notice(c.Root, fmt.Sprintf("the copy is partial: it has %d of the set's %d members", c.chosen, c.chosen+c.leftOut))
	}
	s.origin.Partial = s.origin.Partial || c.faulty+c.leftOut > 0
}

func (s *Source) planMember(c *setPlan, m fileset.Member) error {
	if m.State == fileset.Absent {
		return nil
	}
	wanted := s.wanted(m)
	if err := s.noteUnread(m, wanted > 0); err != nil {
		return err
	}
	if !m.Again {
		c.chosen, c.leftOut = c.chosen+wanted, c.leftOut+1+m.More-wanted
	}
	if wanted == 0 {
		return nil
	}
	if m.Detour {
		return c.refuseDetour(m.Path)
	}
	c.absolute.add(m)
	s.noteRecentChange(c, m.Path)
	path := m.Path
	if m.State == fileset.Outside {
		refusal := c.refuseOutside(m.Path)
		if !s.spec.Sets.AllowIncomplete {
			return refusal
		}
		path, m.Err = c.Root, errors.New(refusal.Cause)
	}
	// A member that cannot be opened fails when it is read, and holds its root back then.
	if m.State.Fault() && m.State != fileset.Unreadable {
		c.faulty, c.faultCount = c.faulty+wanted, c.faultCount+1
		if m.State == fileset.Unsupported {
			c.unsupported++
		}
		if c.faultCount <= maxNamed {
			if err := c.faults.add(path, "a member of "+job.Printable(c.Root)+", and "+FaultCause(m)); err != nil {
				return err
			}
		}
	}
	// A member that comes again is planned again only if it has now proved to be a root.
	if m.Again && m.Height == 0 || !m.State.Exists() && m.State != fileset.Unreadable {
		return nil
	}
	return s.planFile(c, m, m.Height > 0)
}

// wanted counts the members that the job takes. One fileset.Member may stand for a run of missing members.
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

func (s *Source) planFile(c *setPlan, m fileset.Member, isRoot bool) error {
	value := spill.Value{uint64(c.base) << 1, uint64(m.Size)}
	if isRoot {
		value = spill.Value{value[0] | 1, m.Version}
	}
	return c.files.add(m.Path, fmt.Sprint(value[0], value[1]))
}

// include lists a file once, after its directories.
func (s *Source) include(path string, value spill.Value) error {
	tree := s.bases[value[0]>>1]
	earlier, known, err := s.included.Add(path, value)
	switch {
	case err != nil:
		return err
	case known:
		return checkSame(s.bases[earlier[0]>>1], tree, path)
	}
	dir, _ := job.Split(path)
	if err := s.includeDir(dir, value[0]&^1); err != nil {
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

func (s *Source) includeDir(dir string, base uint64) error {
	if dir == "." {
		return nil
	}
	if _, known, err := s.included.Add(dir+"/", spill.Value{base}); known || err != nil {
		return err
	}
	parent, _ := job.Split(dir)
	s.markDir(s.bases[base>>1], dir)
	return cmp.Or(s.includeDir(parent, base), s.dirs.add(dir, ""))
}
