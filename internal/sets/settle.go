package sets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Settled is a plain source in which what is not ready is Waiting: a file that has
// changed within the spec's Settle, and a set that has such a file or lacks one.
type Settled struct {
	storage.Source
	scan func(emit func(*storage.Info) error) error
	// since is the last moment at which what is quiet may have changed.
	since time.Time
	// stuck has the causes of roots whose writer seems to have left them unfinished.
	stuck map[string]string
	// draining leaves it to the destination whether a set that only lacks members is complete.
	draining bool
	// asItIs lets a quiet set go whether it is complete or not.
	asItIs bool

	mu sync.Mutex
	// files maps an identity to its marks, and the version that the survey found.
	files spill.Table
}

// The marks of a file.
const (
	surveyed uint64 = 1 << iota
	unreadyRoot
	inUnreadySet
	inReadySet
	lacksSome
	lacksAll
)

// Settle takes over a source. Its scan first reads all the roots.
func Settle(ctx context.Context, access storage.Trees, spec *job.Spec, source storage.Source) *Settled {
	s := &Settled{Source: source, since: settledBy(ctx, access, spec), stuck: make(map[string]string), asItIs: spec.AllowIncomplete}
	s.draining = spec.AllowMovedMembers && slices.ContainsFunc(source.Origins(), func(o job.Origin) bool { return o.Dir })
	s.scan = func(emit func(*storage.Info) error) error {
		if err := s.survey(ctx, access, spec); err != nil {
			return err
		}
		return source.Scan(ctx, func(item *storage.Info) error { return emit(s.judge(item)) })
	}
	return s
}

// settledBy is the latest change time that a file may have to count as settled now.
func settledBy(ctx context.Context, access storage.Trees, spec *job.Spec) time.Time {
	now := time.Now()
	return now.Add(-spec.Settle - access.ClockLag(ctx, spec))
}

// Close releases the source.
func (s *Settled) Close() {
	s.Source.Close()
	s.files.Close()
}

// Scan is that of the source.
func (s *Settled) Scan(_ context.Context, emit func(*storage.Info) error) error { return s.scan(emit) }

// Stat has a file wait that has changed since the scan.
func (s *Settled) Stat(ctx context.Context, path string) *storage.Info {
	item := s.Source.Stat(ctx, path)
	if item.Missing {
		return waiting(path, "")
	}
	return s.judge(item)
}

func waiting(path, cause string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: path, Kind: job.Unreadable, Waiting: true, Cause: cause}}
}

func (s *Settled) judge(item *storage.Info) *storage.Info {
	if item.Kind != job.File && item.Kind != job.Symlink {
		return item
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _, err := s.files.Get(item.Identity())
	switch marks := value[0]; {
	case err != nil:
		return unreadable(item.Path, job.AsError(err).Detail())
	case marks&surveyed == 0, value[1] != item.Version(), !item.QuietSince(s.since),
		marks&unreadyRoot != 0, marks&(inUnreadySet|inReadySet) == inUnreadySet:
		return waiting(item.Path, s.stuck[item.Path])
	case marks&lacksAll != 0:
		item.MissingMembers, item.Linked = job.AllMembers, false
	case marks&lacksSome != 0:
		item.MissingMembers, item.Linked = job.SomeMembers, false
	}
	return item
}

func (s *Settled) mark(identity string, marks, version uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _, err := s.files.Get(identity)
	if err != nil {
		return err
	}
	if marks&^value[0]&surveyed != 0 {
		value[1] = version
	}
	return s.files.Put(identity, spill.Value{value[0] | marks, value[1]})
}

func (s *Settled) survey(ctx context.Context, access storage.Trees, spec *job.Spec) error {
	trees := access.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{}}) // the receiver holds such a root back until its members have come
	defer trees.Close()
	l, err := newLayout(trees, spec, s.Origins())
	if err != nil {
		return err
	}
	return l.census(ctx, s.Source, func(item *storage.Info, suspect bool) error {
		if err := s.mark(item.Identity(), surveyed, item.Version()); err != nil || !suspect {
			return err
		}
		return s.weigh(ctx, set{tree: l.tree, root: l.inTree(item.Path)}, item)
	})
}

// weigh marks the files of a set. A member that a ready set shares with another goes.
func (s *Settled) weigh(ctx context.Context, one set, root *storage.Info) error {
	var members spill.Log
	defer members.Close()
	var fault string
	var logErr error
	var lacks uint64
	quiet := root.QuietSince(s.since)
	_, err := one.walkIfRoot(ctx, func(m fileset.Member) error {
		if s.draining && m.State == fileset.Missing {
			lacks = lacksSome
		} else if fault == "" && unfinished(m) {
			fault = fmt.Sprintf("of its member %s, %s", job.Printable(m.Path), causeOf(m))
		}
		for _, item := range namesOf(one.tree, m.Path) {
			quiet = quiet && item.QuietSince(s.since)
			if _, logErr = members.Append([]byte(item.Identity())); logErr != nil {
				break
			}
		}
		return logErr
	})
	// Any other failure is the copy's to meet and report.
	if errors.Is(err, job.ErrDiffers) && !errors.Is(err, fileset.ErrUnsupported) {
		fault = job.AsError(err).Cause
	} else if logErr != nil || ctx.Err() != nil {
		return errors.Join(logErr, context.Cause(ctx))
	}
	if s.asItIs {
		fault = ""
	}
	own, marks := lacks, inReadySet
	if fault != "" || !quiet {
		own, marks = unreadyRoot, inUnreadySet
	} else if lacks != 0 && members.End() == 0 {
		own = lacksAll
	}
	if err := s.mark(root.Identity(), own, 0); err != nil {
		return err
	}
	if fault != "" && quiet && len(s.stuck) < maxNotices {
		s.stuck[root.Path] = stuck + fault + "; a job without --settle or --watch takes it as it is"
	}
	return eachRecord(&members, func(identity []byte) error { return s.mark(string(identity), marks, 0) })
}

const stuck = "it waits, as it is quiet but not complete: "

// unfinished reports whether a member's fault is one that its writer may yet mend.
func unfinished(m fileset.Member) bool {
	return m.State.Fault() && m.State != fileset.Outside && m.State != fileset.Unreadable && m.State != fileset.Unsupported
}

// namesOf describes a member, and what it leads to if it is a symlink.
func namesOf(tree storage.SetTree, member string) (items []*storage.Info) {
	item, err := tree.Lstat(member)
	if err == nil && item.Kind == job.Symlink {
		items = append(items, item)
		item, err = tree.Stat(member, job.Preserve{})
	}
	if err == nil {
		items = append(items, item)
	}
	return items
}

func (s *Source) noteRestless(c *choice, name string) {
	if s.spec.Settle > 0 && !c.restless {
		c.restless = slices.ContainsFunc(namesOf(c.tree, name), func(item *storage.Info) bool { return !item.QuietSince(s.since) })
	}
}

// postpone leaves a set that was named for a later job.
func (s *Source) postpone(c *choice, fault string) error {
	if c.restless {
		return s.refused.add(c.root, waitingRoot)
	}
	return s.refused.add(c.root, waitingRoot+stuck+fault)
}
