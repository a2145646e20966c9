// Package settle deals with a source that another program is still writing.
//
//   - NewSource offers only the files and sets that have stopped changing (--settle).
//   - Under --watch it also offers the live logs, which never stop (follow.go, logs.go).
//   - Poll waits until such a source has something new (--watch).
//   - WithVersions and RemoveSources remove what has been copied (--remove-source-files).
package settle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/sets"
	"haul/internal/spill"
	"haul/internal/storage"
)

// settledSource is the result of NewSource.
type settledSource struct {
	storage.Source
	backend storage.Trees
	spec    *job.Spec
	quiet   *sets.Quiet
	logs    *follower
	// incomplete has a notice for each root whose writer seems to have left it unfinished.
	incomplete map[string]string
	// allowMovedMembers leaves it to the destination whether a set that only lacks members is complete.
	allowMovedMembers bool

	mu sync.Mutex
	// files maps a file's identity to its marks, and to the version that markFiles has seen.
	files spill.Table
}

// The marks of a file.
const (
	seen uint64 = 1 << iota
	settled
	unreadyRoot
	inUnreadySet
	inReadySet
	lacksSome
	lacksAll
	mayBeRoot
)

// maxNotices bounds the notices about incomplete sets.
const maxNotices = 200

// NewSource takes over a source that is not one of sets. In the result, all that is not ready is
// Waiting: a file that has changed within spec.Settle, and a set that has such a file or lacks one.
func NewSource(ctx context.Context, backend storage.Trees, spec *job.Spec, source storage.Source) storage.Source {
	return &settledSource{
		Source: source, backend: backend, spec: spec,
		quiet:             sets.NewQuiet(ctx, backend, spec),
		logs:              newFollower(spec, source),
		incomplete:        make(map[string]string),
		allowMovedMembers: spec.AllowMovedMembers && slices.ContainsFunc(source.Origins(), func(o job.Origin) bool { return o.Dir }),
	}
}

// Scan scans twice. The first scan reads all roots, to find out which sets are ready.
func (s *settledSource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	if err := s.markFiles(ctx); err != nil {
		return err
	}
	lookAgain, err := s.quiet.Await(ctx)
	if lookAgain && err == nil {
		err = cmp.Or(s.forgetMarks(), s.markFiles(ctx))
	}
	if err != nil {
		return err
	}
	return s.Source.Scan(ctx, func(item *storage.Info) error { return emit(s.toList(ctx, item)) })
}

// toList is withStatus, except that it gives a state of a live log that is in no set.
func (s *settledSource) toList(ctx context.Context, item *storage.Info) *storage.Info {
	listed, marks := s.withStatus(item)
	if !listed.Waiting {
		s.logs.noteSettled(item)
		return listed
	}
	isAlone := marks&(seen|mayBeRoot|inUnreadySet|inReadySet) == seen
	if !isAlone {
		return listed
	}
	return cmp.Or(s.logs.stateOf(ctx, item), listed)
}

func (s *settledSource) forgetMarks() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.incomplete)
	err := s.files.Close()
	s.files = spill.Table{}
	return err
}

func (s *settledSource) Close() {
	s.quiet.Close()
	s.Source.Close()
	s.files.Close()
}

// Stat describes a file as Waiting if it has changed or gone since the scan.
func (s *settledSource) Stat(ctx context.Context, path string) *storage.Info {
	item := s.Source.Stat(ctx, path)
	if item.Missing {
		return sets.Waiting(path, "")
	}
	listed, _ := s.withStatus(item)
	if listed.Waiting {
		s.logs.noteChanged(item)
	}
	return listed
}

// mustSettle is false for directories, and for the special files that the job skips.
func (s *settledSource) mustSettle(item *storage.Info) bool {
	return item.Kind == job.File || item.Kind == job.Symlink || item.Kind == job.Special && s.spec.Takes(&item.Entry)
}

// withStatus returns a Waiting entry in place of a file that is not ready, and the file's marks.
func (s *settledSource) withStatus(item *storage.Info) (_ *storage.Info, marks uint64) {
	if !s.mustSettle(item) {
		return item, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _, err := s.files.Get(item.Identity())
	marks = value[0]
	switch {
	case err != nil:
		return storage.Unreadable(item.Path, err), 0
	case marks&settled == 0, value[1] != item.Version(),
		marks&unreadyRoot != 0, marks&(inUnreadySet|inReadySet) == inUnreadySet:
		return sets.Waiting(item.Path, s.incomplete[item.Path]), marks
	case marks&lacksAll != 0:
		item.MissingMembers, item.Linked = job.AllMembers, false
	case marks&lacksSome != 0:
		item.MissingMembers, item.Linked = job.SomeMembers, false
	}
	return item, marks
}

func (s *settledSource) mark(identity string, marks, version uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _, err := s.files.Get(identity)
	if err != nil {
		return err
	}
	if marks&^value[0]&seen != 0 {
		value[1] = version
	}
	return s.files.Put(identity, spill.Value{value[0] | marks, value[1]})
}

func (s *settledSource) markFiles(ctx context.Context) error {
	// Roots on tape are not read. The receiver holds such a root back until its members have come.
	trees := s.backend.OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{}})
	defer trees.Close()
	l, err := newLayout(trees, s.spec, s.Source)
	if err != nil {
		return err
	}
	return l.scanFiles(ctx, s.Source, func(item *storage.Info, maybeRoot bool) error {
		marks := seen
		if s.quiet.Settled(item) {
			marks |= settled
		}
		if maybeRoot {
			marks |= mayBeRoot
		}
		if err := s.mark(item.Identity(), marks, item.Version()); err != nil || !maybeRoot {
			return err
		}
		return s.markSet(ctx, sets.Set{Tree: l.tree, Root: l.inTree(item.Path)}, item)
	})
}

// markSet marks the files of a set. A member is ready if any one of the sets that name it is.
func (s *settledSource) markSet(ctx context.Context, one sets.Set, root *storage.Info) error {
	var members spill.Log
	defer members.Close()
	var fault string
	var logErr error
	var lacks uint64
	quiet := s.quiet.Settled(root)
	_, err := one.WalkIfRoot(ctx, func(m fileset.Member) error {
		if s.allowMovedMembers && m.State == fileset.Missing {
			lacks = lacksSome
		} else if fault == "" && unfinished(m) {
			fault = fmt.Sprintf("of its member %s, %s", job.Printable(m.Path), sets.FaultCause(m))
		}
		for _, item := range sets.StatChain(one.Tree, m.Path) {
			quiet = quiet && s.quiet.Settled(item)
			_, logErr = members.Append([]byte(item.Identity()))
			if logErr != nil {
				break
			}
		}
		return logErr
	})
	// The copy meets any other failure too, and reports it.
	if errors.Is(err, job.ErrDiffers) && !errors.Is(err, fileset.ErrUnsupported) {
		fault = job.AsError(err).Cause
	} else if logErr != nil || ctx.Err() != nil {
		return errors.Join(logErr, context.Cause(ctx))
	}
	if s.spec.AllowIncomplete {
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
	if fault != "" && quiet && len(s.incomplete) < maxNotices {
		s.incomplete[root.Path] = sets.IncompleteCause + fault + "; a job without --settle or --watch takes it as it is"
	}
	return members.Each(ctx, func(identity []byte) error { return s.mark(string(identity), marks, 0) })
}

// unfinished reports whether a member's fault is one that its writer may yet mend.
func unfinished(m fileset.Member) bool {
	return m.State.Fault() && m.State != fileset.Outside && m.State != fileset.Unreadable && m.State != fileset.Unsupported
}
