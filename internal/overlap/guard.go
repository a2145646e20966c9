// Package overlap finds out, by markers, whether a job's destination and its source share files.
package overlap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
)

// Guard keeps a job from replacing or removing what belongs to its own source.
//
// Inode numbers do not show every overlap: the two ends may reach one directory through
// a bind mount, a FUSE view or two hosts. So the guard makes markers at the destination,
// and asks the sender where it sees them. It asks when the job first writes, and the
// answer is on its way while the data is.
type Guard struct {
	spec    *job.Spec
	session *session.Session
	// found hands the sender's answers from the control goroutine to the one that asked.
	found chan *job.Found

	// ctx ends with the job, after which no answer comes. nearby says that a round trip costs next to nothing.
	ctx    context.Context
	nearby bool

	// Begin sets these. marker stays nil if one of the ends cannot take part.
	marker  storage.Marker
	backups storage.Backups
	// tops are the operands' names, and whether each is a directory.
	tops map[string]bool

	// first runs the search that Start has begun. Close waits for it.
	first errgroup.Group
	once  sync.Once
	// marked is closed when the first search has made its markers, and the job may go on.
	marked chan struct{}

	// mu guards the rest, and is held for the whole of a search.
	mu sync.Mutex
	// walked and walkedLinks say which searches of the whole source have been answered.
	walked, walkedLinks bool
	// samples has a few names from each of some directories of the source.
	samples [][]string
	// checked has the directories that were searched for, or that resemble no sample.
	checked spill.Table
	// shared has the paths of the destination that the source reads. linked has those that the source's copied symlinks lead to.
	shared, linked spill.Table
	anyShared      bool
	// blind says that markers show nothing: the sender cannot search, or the destination takes none.
	blind bool
	// failure is why a search has failed. Nothing may be replaced after that.
	failure error
}

// NewGuard returns the guard of a job that lasts as long as ctx.
func NewGuard(ctx context.Context, spec *job.Spec, s *session.Session, nearby bool) *Guard {
	return &Guard{ctx: ctx, spec: spec, session: s, nearby: nearby, found: make(chan *job.Found, 1), marked: make(chan struct{})}
}

// Begin is called once the destination is open, before any file is compared.
func (g *Guard) Begin(dest storage.Optional, sender wire.Features, tops map[string]bool) {
	if sender.Has(wire.FeatureSearch) && (g.spec.Writes() || g.spec.Confirm) {
		g.marker = dest.Marker
	}
	g.blind = !sender.Has(wire.FeatureSearch)
	g.backups, g.tops = dest.Backups, tops
}

// Receive passes on a part of the sender's answer. It waits only while the previous part is being noted.
func (g *Guard) Receive(found *job.Found) {
	select {
	case g.found <- found:
	case <-g.ctx.Done():
	}
}

// Close is called after the job's context has ended.
func (g *Guard) Close() {
	_ = g.first.Wait()
	g.checked.Close()
	g.shared.Close()
	g.linked.Close()
}

// Start begins the first search in the background, unless that has been done. An
// overlap that concerns the whole job ends the session.
func (g *Guard) Start() error {
	if g.marker == nil {
		return nil
	}
	g.once.Do(func() {
		answered := make(chan struct{})
		g.first.Go(func() error {
			defer close(answered)
			return g.Prepare(nil, false)
		})
		select {
		case <-g.marked:
		case <-answered:
		}
		// Where waiting costs next to nothing, the job waits, so that it does not even add new files to its own source.
		if g.nearby {
			select {
			case <-answered:
			case <-time.After(nearbySearch):
			}
		}
	})
	return g.ctx.Err()
}

// nearbySearch is how long a nearby job waits for the first search before it makes new files.
const nearbySearch = time.Second

// Wait returns the outcome of the search that Start has begun, if any.
func (g *Guard) Wait() error { return g.first.Wait() }

// Prepare finds out all that Refusal needs to know about some paths. With links,
// that includes where the source's symlinks lead. An error has ended the session.
func (g *Guard) Prepare(paths []string, links bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure == nil && g.marker != nil {
		g.failure = g.searchFor(paths, links)
	}
	if g.failure == nil && g.blind && g.spec.NeedsSearch && len(paths) > 0 {
		g.failure = errUnchecked
	}
	if g.failure != nil {
		g.session.End(g.failure)
	}
	return g.failure
}

// Check is Prepare and Refusal for one path. An error of Prepare is fatal, so that it is not reported as that path's.
func (g *Guard) Check(path string, links bool) error {
	err := g.Prepare([]string{path}, links)
	switch {
	case err == nil:
		return g.Refusal(path, links)
	case errors.Is(err, context.Canceled):
		return err
	}
	return storage.Fatal(job.AsError(err))
}

func (g *Guard) searchFor(paths []string, links bool) error {
	if !g.walked || links && !g.walkedLinks {
		if err := g.search(g.topDirs(), job.Search{Walk: true, Links: links}); err != nil {
			return err
		}
		g.walked, g.walkedLinks = true, links
	}
	lookalikes, err := g.lookalikesAbove(paths)
	if err != nil {
		return err
	}
	for dirs := range slices.Chunk(lookalikes, job.MaxMarkers) {
		if err := g.search(dirs, job.Search{}); err != nil {
			return err
		}
	}
	return nil
}

// topDirs returns the destination's top, and the first few directories that operands go to.
func (g *Guard) topDirs() []string {
	const most = 8
	dirs := []string{"."}
	for name, isDir := range g.tops {
		if isDir && name != "." && len(dirs) < most {
			dirs = append(dirs, name)
		}
	}
	return dirs
}

// lookalikesAbove returns the directories above some paths that resemble a directory of the
// source, and have not been searched for. Through a mount, one of them may be that very directory.
func (g *Guard) lookalikesAbove(paths []string) (lookalikes []string, err error) {
	for _, dir := range paths {
		for dir != "." {
			dir, _ = job.Split(dir)
			_, known, err := g.checked.Add(dir, spill.Value{})
			if err != nil {
				return nil, err
			}
			if known {
				break
			}
			if slices.ContainsFunc(g.samples, func(names []string) bool { return g.marker.HasNames(g.ctx, dir, names) }) {
				lookalikes = append(lookalikes, dir)
			}
		}
	}
	return lookalikes, nil
}

// search marks directories, and notes what the sender says of them. A directory that takes no marker is skipped.
func (g *Guard) search(dirs []string, search job.Search) error {
	if err := g.ctx.Err(); err != nil {
		return err
	}
	var marked markers
	var dropBox bool
	for _, dir := range dirs {
		marker, err := g.marker.Mark(g.ctx, dir)
		if err != nil {
			dropBox = dropBox || errors.Is(err, storage.ErrDropBox)
			continue
		}
		defer g.marker.Unmark(g.ctx, dir, marker.Name)
		if g.tops[dir] {
			marker.Mirror = dir
		}
		marked.dirs = append(marked.dirs, dir)
		search.Markers = append(search.Markers, marker)
		if err := g.checked.Put(dir, spill.Value{}); err != nil {
			return err
		}
	}
	if !g.walked {
		g.blind = len(marked.dirs) == 0
		// A job could not find its staged files again in a drop box, so it stops before it makes any.
		if g.blind && dropBox && g.spec.NeedsSearch {
			return errUnchecked
		}
		close(g.marked)
	}
	if g.backups != nil && !g.walked {
		marked.backups = g.backups.MarkBackups(g.ctx)
	}
	if marked.backups != nil {
		defer marked.backups.Remove()
		search.Markers = append(search.Markers, job.Marker{Name: marked.backups.Name})
	}
	if err := g.session.Send(&wire.Message{Search: &search}); err != nil {
		return err
	}
	for {
		select {
		case <-g.ctx.Done():
			return context.Canceled
		case found := <-g.found:
			if err := g.note(found, marked); err != nil || found.Final {
				return err
			}
		}
	}
}

var (
	errUnchecked = &job.Error{
		Code:   job.ErrUnchecked,
		Cause:  "no marker can show whether the source and the destination overlap",
		Remedy: "upgrade haul at the source, and allow directories to be made at the destination",
	}
	errOwnSource = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it is left as it is at the destination, because the job's own source lies there or leads there",
		Remedy: "choose a destination apart from the source, or exclude this name",
	}
	errLinkTarget = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "it is left as it is at the destination, because a symlink in the source leads to it",
		Remedy: "exclude this name, or remove it there yourself",
	}
)

// Refusal returns why a path, for which Prepare has been called, must stay as it is, or nil.
// With links, what the source's symlinks lead to must stay too.
func (g *Guard) Refusal(path string, links bool) error {
	if g.marker == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	path = g.marker.LocalName(path)
	if links {
		if _, found, err := g.linked.Get(path); found || err != nil {
			return cmp.Or(err, error(errLinkTarget))
		}
	}
	if !g.anyShared {
		return nil
	}
	_, found, err := g.shared.Get(path)
	if err == nil {
		err = g.shared.Above(path, func(string, spill.Value) { found = true })
	}
	if found || err != nil {
		return cmp.Or(err, error(errOwnSource))
	}
	return nil
}
