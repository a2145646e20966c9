package ftp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/storage"
)

// maxDepth ends a loop that the server gives no way to recognise.
const maxDepth = 100

var (
	errTooDeep = fmt.Errorf("it lies more than %d directories deep, so the server's listing probably loops; exclude it", maxDepth)
	errTwice   = errors.New("the server lists this name twice, and only the first counts; have that put right")
	errNoEntry = errors.New("the login may not enter the directory; check its permissions")
)

// Scan calls emit for each entry, a directory before what it holds. Nothing that
// a listing says becomes more than one plain name below the directory listed.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	err := s.walk.Run(ctx, scanner{Source: s}, func(item *storage.Info) error {
		if err := cmp.Or(s.client.Err(), s.scanned.record(s, item)); err != nil {
			return err
		}
		defer s.scanned.resume()
		return emit(item)
	})
	s.scanned.end(err == nil)
	return err
}

// scanner is the storage.Lister of a Source.
type scanner struct {
	*Source
	// dirsOnly lets it pass over the files that listings show.
	dirsOnly bool
}

// dirState is the storage.Node.State of a directory.
type dirState struct {
	_    struct{} `cbor:",toarray"`
	Node *node
	// Real is its path on the server, with the symlinks that were followed resolved.
	Real []byte
}

func (s scanner) StatNamed(ctx context.Context, at string) storage.Node {
	n := s.operandNodes[s.walk.Named(at)]
	if n == nil {
		var failure *storage.Info
		n, failure = s.lookUpEntry(ctx, at)
		if failure != nil {
			return storage.Node{Info: failure}
		}
	}
	return s.walkNode(at, n, s.locate(at))
}

func (s scanner) Enter(ctx context.Context, at string, listed bool) *storage.Info {
	n, err := s.lookUp(ctx, s.locate(at), !listed || s.follows(at))
	if err != nil || n.Kind != job.Dir {
		return nil
	}
	return s.describe(at, n)
}

// walkNode describes a node whose path on the server, with symlinks resolved, is known.
func (s scanner) walkNode(at string, n *node, resolved string) storage.Node {
	found := storage.Node{Info: s.describe(at, n)}
	if found.Kind != job.Dir {
		return found
	}
	if strings.Count(at, "/") >= maxDepth {
		return storage.Node{Info: storage.Unreadable(at, errTooDeep)}
	}
	found.Keys = []string{resolved}
	if len(n.Unique) > 0 {
		found.Keys = append(found.Keys, string(n.Unique))
	}
	found.State, _ = cbor.Marshal(dirState{Node: n, Real: []byte(resolved)}) // It holds nothing that can fail.
	return found
}

// scannedDir is the storage.DirReader of a directory whose listing has been fetched, or has failed with err.
type scannedDir struct {
	scanner
	ctx   context.Context
	path  string
	state dirState
	// chosen is what of the listing is part of the job, with exact times.
	chosen listing
	err    error
}

func (s scanner) OpenDir(ctx context.Context, at string, state []byte) storage.DirReader {
	d := &scannedDir{scanner: s, ctx: ctx, path: at}
	d.err = cbor.Unmarshal(state, &d.state)
	if d.err == nil {
		d.err = d.fetch()
	}
	return d
}

func (d *scannedDir) Close() { d.chosen.close() }

func (d *scannedDir) fetch() error {
	dir := d.locate(d.path)
	all, err := d.client.list(d.ctx, dir, "")
	if err != nil {
		return err
	}
	defer all.close()
	d.chosen.self, d.chosen.flaw, d.chosen.dotless = all.self, all.flaw, all.dotless
	if d.state.Node.NoEntry && all.nodes.End() == 0 {
		return errNoEntry
	}
	var linkTexts map[string][]byte
	if all.bareLinks && d.client.server.has("MLST") && !d.dirsOnly {
		linkTexts = d.client.linkTexts(d.ctx, dir)
	}
	return all.batches(func(batch []*node) error {
		batch = slices.DeleteFunc(batch, d.leavesOut)
		err := cmp.Or(d.client.confusions.markShadowed(d.ctx, dir, all, batch), d.client.completeFacts(d.ctx, dir, batch))
		for i := 0; i < len(batch) && err == nil; i++ {
			if batch[i].Kind == job.Symlink && len(batch[i].Target) == 0 {
				batch[i].Target = linkTexts[batch[i].name()]
			}
			_, err = d.chosen.nodes.Append(batch[i].marshal())
		}
		return err
	})
}

func (d *scannedDir) leavesOut(n *node) bool {
	kind := n.Kind
	if kind == job.Symlink && d.spec.Follow {
		kind = job.Unreadable // It may lead to a file or to a directory.
	}
	return d.dirsOnly && kind == job.File || isStagingName(n.name()) || d.walk.Excludes(job.Join(d.path, n.name()), kind)
}

func (d *scannedDir) Read(visit func(storage.Node) error) error {
	isOnlyOperand := len(d.walk.Operands) == 1 && d.walk.Named(d.path) != nil
	if storage.IsFatal(d.err) || isOnlyOperand && errors.Is(d.err, job.ErrRefused) {
		return d.err
	}
	if d.err != nil {
		return visit(failedNode(d.path, d.err))
	}
	self := d.state.Node
	if d.chosen.self != nil && self.Mode < 0 {
		self = d.chosen.self
	}
	if err := visit(storage.Node{Info: d.describe(d.path, self)}); err != nil {
		return err
	}
	flaw := d.chosen.flawError()
	if flaw == nil && d.chosen.dotless && d.spec.Delete && !sparesDots(d.spec) {
		flaw = errDotless
	}
	if flaw != nil {
		if err := visit(failedNode(d.path, flaw)); err != nil {
			return err
		}
	}
	return d.chosen.each(func(n *node) error { return d.visitChild(n, visit) })
}

func (d *scannedDir) visitChild(n *node, visit func(storage.Node) error) (err error) {
	at := job.Join(d.path, n.name())
	file := d.locate(at)
	switch {
	case len(at) > job.MaxPath:
		return visit(failedNode(d.path, errTooDeep))
	case n.Twice:
		return visit(failedNode(at, errTwice))
	case n.Kind == job.Symlink && d.spec.Follow && !n.Shadowed && d.client.checkName(file) == nil:
		n, err = d.client.follow(d.ctx, file, n)
		if err != nil {
			return visit(failedNode(at, d.client.userError(file, "follow the symlink", err)))
		}
		if d.walk.Excludes(at, n.Kind) {
			return nil
		}
	}
	resolved := cmp.Or(string(n.Target), n.name())
	if !path.IsAbs(resolved) {
		resolved = path.Join(string(d.state.Real), resolved)
	}
	return visit(d.walkNode(at, n, path.Clean(resolved)))
}

func failedNode(at string, err error) storage.Node {
	return storage.Node{Info: storage.Unreadable(at, err)}
}

// sparesDots reports whether a job's rules keep every name that begins with a dot from being deleted.
func sparesDots(spec *job.Spec) bool {
	rules := spec.Rules
	i := slices.IndexFunc(rules, func(r job.Rule) bool {
		protects := r.Side == job.DestSide || r.Side == job.BothSides && !spec.DeleteExcluded
		return r.Include || protects && r.Pattern == ".*"
	})
	return i >= 0 && !rules[i].Include
}
