package ftp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// maxDepth ends a loop that the server gives no way to recognise.
const maxDepth = 100

// scanner walks breadth first, and lists a directory in each session at once.
type scanner struct {
	*Source
	emit  func(*storage.Info) error
	queue spill.Log
	// dirsOnly lets it pass over the files that listings show.
	dirsOnly bool
}

// visit is a directory that waits to be listed.
type visit struct {
	_    struct{} `cbor:",toarray"`
	Path []byte
	Node *node
	// Real is its path with the symlinks that were followed resolved. Above has that and the unique id of it and each above.
	Real  []byte
	Above [][]byte
}

// Scan calls emit for each entry, a directory before what it holds. Nothing that
// a listing says becomes more than one plain name below the directory listed.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	scan := &scanner{Source: s, emit: func(item *storage.Info) error {
		if err := cmp.Or(s.Err(), s.trail.record(s, item)); err != nil {
			return err
		}
		defer s.trail.resume()
		return emit(item)
	}}
	err := scan.run()
	s.trail.end(err == nil)
	return err
}

func (s *scanner) run() (err error) {
	defer s.queue.Close()
	if s.selection != nil {
		err = s.selected()
	} else {
		err = s.tops()
	}
	for next := int64(0); err == nil && next < s.queue.End(); {
		next, err = s.listSome(next)
	}
	return err
}

func (s *scanner) tops() (err error) {
	for i := 0; i < len(s.operands) && err == nil; i++ {
		op := &s.operands[i]
		switch first := s.byName[op.name]; {
		case s.filter.Excludes(op.name, op.node.Kind == job.Dir):
		case first == op:
			err = s.found(op.name, op.node, nil)
		case first.file != op.file:
			err = s.emit(unreadable(op.name, fmt.Errorf("two sources map to this name, so %s was copied and %s was not; copy them to different directories", first.file, op.file)))
		}
	}
	return err
}

var (
	errLoop    = errors.New("it leads back to a directory above it; exclude it, or copy links as links by leaving out -L")
	errTooDeep = fmt.Errorf("it lies more than %d directories deep, so the server's listing probably loops; exclude it", maxDepth)
	errTwice   = errors.New("the server lists this name twice, and only the first counts; have that put right")
	errShut    = errors.New("the login may not enter the directory; check its permissions")
)

// found emits an entry, or queues a directory, which is emitted once it is known to be readable.
func (s *scanner) found(at string, n *node, parent *visit) error {
	item := s.describe(at, n)
	if item.Kind != job.Dir || !s.spec.Recursive && at != "." {
		return s.emit(item)
	}
	v := visit{Path: []byte(at), Node: n, Real: []byte(s.locate(at))}
	if parent != nil {
		v.Above = parent.Above
		if step := cmp.Or(string(n.Target), n.name()); path.IsAbs(step) {
			v.Real = []byte(path.Clean(step))
		} else {
			v.Real = []byte(path.Join(string(parent.Real), step))
		}
	}
	for _, mark := range [][]byte{v.Real, n.Unique} {
		if len(mark) > 0 && slices.ContainsFunc(v.Above, func(above []byte) bool { return bytes.Equal(above, mark) }) {
			return s.emit(unreadable(at, errLoop))
		}
	}
	if strings.Count(at, "/") >= maxDepth {
		return s.emit(unreadable(at, errTooDeep))
	}
	v.Above = append(slices.Clip(v.Above), v.Real, n.Unique)
	record, err := cbor.Marshal(v)
	if err == nil {
		_, err = s.queue.Append(record)
	}
	return err
}

// listSome takes the next few directories off the queue.
func (s *scanner) listSome(next int64) (_ int64, err error) {
	var visits []*visit
	for len(visits) < s.Sessions && next < s.queue.End() {
		var record []byte
		if record, next, err = s.queue.At(next); err != nil {
			return 0, err
		}
		visits = append(visits, new(visit))
		if err := cbor.Unmarshal(record, visits[len(visits)-1]); err != nil {
			return 0, err
		}
	}
	listings, errs := make([]*listing, len(visits)), make([]error, len(visits))
	async.Each(len(visits), len(visits), func(i int) { listings[i], errs[i] = s.children(visits[i]) })
	for i, v := range visits {
		switch {
		case err != nil:
		case errs[i] == nil:
			err = s.emitAll(v, listings[i])
		case storage.IsFatal(errs[i]) || len(s.operands) == 1 && s.byName[string(v.Path)] != nil && errors.Is(errs[i], job.ErrRefused):
			err = errs[i]
		default:
			err = s.emit(unreadable(string(v.Path), errs[i]))
		}
		listings[i].close()
	}
	return next, err
}

// children lists what of a directory is part of the job, with exact times. It always returns a listing.
func (s *scanner) children(v *visit) (*listing, error) {
	at, chosen := string(v.Path), new(listing)
	dir := s.locate(at)
	all, err := s.list(dir, "")
	if err != nil {
		return chosen, err
	}
	defer all.close()
	if chosen.self, chosen.flaw, chosen.dotless = all.self, all.flaw, all.dotless; v.Node.Shut && all.nodes.End() == 0 {
		return chosen, errShut
	}
	var linkTexts map[string][]byte
	if all.bareLinks && s.server.has("MLST") && !s.dirsOnly {
		linkTexts = s.linkTexts(dir)
	}
	return chosen, all.batches(func(batch []*node) (err error) {
		batch = slices.DeleteFunc(batch, func(n *node) bool {
			mayBeDir := n.Kind == job.Symlink && s.spec.Follow
			child := job.Join(at, n.name())
			return s.dirsOnly && n.Kind == job.File || posix.ForeignName(n.Name).Valid() || s.filter.Excludes(child, n.Kind == job.Dir) && (!mayBeDir || s.filter.Excludes(child, true))
		})
		err = cmp.Or(s.markShadowed(dir, all, batch), s.refine(dir, batch))
		for i := 0; i < len(batch) && err == nil; i++ {
			if batch[i].Kind == job.Symlink && len(batch[i].Target) == 0 {
				batch[i].Target = linkTexts[batch[i].name()]
			}
			_, err = chosen.nodes.Append(batch[i].marshal())
		}
		return err
	})
}

func (s *scanner) emitAll(v *visit, l *listing) error {
	at := string(v.Path)
	if l.self != nil && v.Node.Mode < 0 {
		v.Node = l.self
	}
	if err := s.emit(s.describe(at, v.Node)); err != nil {
		return err
	}
	flaw := l.flawError()
	if flaw == nil && l.dotless && s.spec.Delete && !sparesDots(s.spec.Rules) {
		flaw = errDotless
	}
	if flaw != nil {
		if err := s.emit(unreadable(at, flaw)); err != nil {
			return err
		}
	}
	return l.batches(func(batch []*node) (err error) {
		for i := 0; i < len(batch) && err == nil; i++ {
			err = s.child(v, batch[i])
		}
		return err
	})
}

// sparesDots reports whether rules exclude every name that begins with a dot.
func sparesDots(rules []job.Rule) bool {
	i := slices.IndexFunc(rules, func(r job.Rule) bool { return r.Include || r.Pattern == ".*" })
	return i >= 0 && !rules[i].Include
}

func (s *scanner) child(parent *visit, n *node) (err error) {
	at := job.Join(string(parent.Path), n.name())
	switch file := s.locate(at); {
	case len(at) > job.MaxPath:
		return s.emit(unreadable(string(parent.Path), errTooDeep))
	case n.Twice:
		return s.emit(unreadable(at, errTwice))
	case n.Kind == job.Symlink && s.spec.Follow && !n.Shadowed && s.checkName(file) == nil:
		if n, err = s.follow(file, n); err != nil {
			return s.emit(unreadable(at, s.explain(file, "follow the symlink", err)))
		} else if s.filter.Excludes(at, n.Kind == job.Dir) {
			return nil
		}
	}
	return s.found(at, n, parent)
}

// selected lists the paths of a --files-from list, behind the directories that lead to them.
func (s *scanner) selected() error {
	// passed has the directories that have been dealt with, and 1 for those whose chosen paths come one by one.
	var passed spill.Table
	defer passed.Close()
	var batch []string
	flush := func() (err error) {
		items := make([]*storage.Info, len(batch))
		async.Each(len(batch), s.Sessions, func(i int) { items[i] = s.Stat(context.TODO(), batch[i]) })
		for i := 0; i < len(items) && err == nil; i++ {
			if item := items[i]; item.Kind == job.Dir {
				_, err = s.pass(&passed, item.Path)
			} else if !s.filter.Excludes(item.Path, false) {
				err = s.emit(item)
			}
		}
		batch = batch[:0]
		return err
	}
	if _, err := s.pass(&passed, "."); err != nil {
		return err
	}
	err := s.selection.Each(func(at string) error {
		parent, _ := job.Split(at)
		if open, err := s.pass(&passed, parent); !open || at == "." {
			return err
		} else if batch = append(batch, at); len(batch) < flightSize {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// pass lists a directory and those above it, once. It reports whether the paths chosen in it are yet to be listed.
func (s *scanner) pass(passed *spill.Table, at string) (open bool, err error) {
	if known, ok, err := passed.Get(at); ok || err != nil {
		return known[0] == 1, err
	}
	if parent, _ := job.Split(at); at != "." {
		if open, err = s.pass(passed, parent); !open || s.filter.Excludes(at, true) {
			return false, err
		}
	}
	standing, err := s.selection.Lookup(at)
	if err != nil {
		return false, err
	}
	var state spill.Value
	file := s.locate(at)
	if n, lookErr := s.lookUp(file, true); lookErr != nil {
		err = s.emit(unreadable(at, s.explain(file, "reach the paths that --files-from lists in it", lookErr)))
	} else if n.Kind != job.Dir {
		err = s.emit(unreadable(at, errors.New("--files-from lists paths in it, but it is no directory; check the list")))
	} else if standing == filter.Listed && s.spec.Recursive {
		err = s.found(at, n, nil)
	} else {
		item := s.describe(at, n)
		item.Partial, state[0] = true, 1
		err = s.emit(item)
	}
	err = cmp.Or(err, passed.Put(at, state))
	return state[0] == 1 && err == nil, err
}
