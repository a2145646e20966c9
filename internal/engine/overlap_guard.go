package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/internal/job"
	"haul/internal/session"
	"haul/internal/spill"
	"haul/internal/wire"
)

// MarkedStorage is a destination in which markers can be made, for a Searcher to look for.
type MarkedStorage interface {
	// Mark makes a marker in a directory, and returns its name and a sample of the other names there.
	Mark(dir string) (job.Marker, error)
	// Unmark removes a marker, or leaves that to a later job.
	Unmark(dir, name string)
	// Holds reports whether a directory has all of these names.
	Holds(dir string, names []string) bool
	// LocalName is the name that an entry at the top takes at the destination.
	LocalName(name string) string
}

// overlapGuard keeps a job from replacing or removing what belongs to its own source.
//
// Inode numbers do not show every overlap: the two ends may reach one directory through
// a bind mount, a FUSE view or two hosts. So the guard makes markers at the destination,
// and asks the sender where it sees them. It asks when the job first writes, and the
// answer is on its way while the data is.
type overlapGuard struct {
	spec    *job.Spec
	session *session.Session
	// found hands the sender's answers from the control goroutine to the one that asked.
	found chan *job.Found

	// begin sets these. Storage stays nil if one of the ends cannot take part.
	storage MarkedStorage
	// tops are the operands' names, and whether each is a directory.
	tops map[string]bool
	// done is closed when the job ends, after which no answer comes.
	done <-chan struct{}

	// first runs the search that start has begun.
	first errgroup.Group
	once  sync.Once

	// mu guards the rest, and is held for the whole of a search.
	mu sync.Mutex
	// walked and walkedLinks say which searches of the whole source have been answered.
	walked, walkedLinks bool
	samples             [][]string
	// cleared has the directories that were searched for, or that resemble no sample.
	cleared spill.Table
	// shared and linked have the paths that the source reads, and that its copied symlinks lead to.
	shared, linked spill.Table
	anyShared      bool
	// failure is why a search has failed. Nothing may be replaced after that.
	failure error
}

func newOverlapGuard(j Job) *overlapGuard {
	return &overlapGuard{spec: j.Spec, session: j.Session, found: make(chan *job.Found, 1)}
}

// begin is called once the destination is open, before any file is compared.
func (g *overlapGuard) begin(ctx context.Context, dest Destination, sender wire.Features, tops map[string]bool) {
	if sender.Has(wire.FeatureSearch) && (g.spec.Writes() || g.spec.Confirm) {
		g.storage, _ = dest.(MarkedStorage)
	}
	g.tops, g.done = tops, ctx.Done()
}

// close is called after the job's context has ended.
func (g *overlapGuard) close() {
	_ = g.first.Wait()
	g.cleared.Close()
	g.shared.Close()
	g.linked.Close()
}

// hear passes on a part of an answer. It waits only while the previous part is being noted.
func (g *overlapGuard) hear(found *job.Found, done <-chan struct{}) {
	select {
	case g.found <- found:
	case <-done:
	}
}

// start begins the first search in the background, unless that has been done. An
// overlap that concerns the whole job ends the session.
func (g *overlapGuard) start() error {
	if g.storage == nil {
		return nil
	}
	g.once.Do(func() {
		answered := make(chan struct{})
		g.first.Go(func() error {
			defer close(answered)
			err := g.prepare(nil, false)
			if err != nil {
				g.session.End(err)
			}
			return err
		})
		// Where waiting costs next to nothing, a job that overlaps does not even add to its source.
		if g.session.RTT() < nearby {
			select {
			case <-answered:
			case <-time.After(nearbySearch):
			}
		}
	})
	return g.ended()
}

// ended returns an error once the job has ended.
func (g *overlapGuard) ended() error {
	select {
	case <-g.done:
		return context.Canceled
	default:
		return nil
	}
}

// nearbySearch is how long a nearby job waits for the first search before it makes new files.
const nearbySearch = time.Second

// wait returns the outcome of the search that start has begun, if any.
func (g *overlapGuard) wait() error { return g.first.Wait() }

// prepare finds out all that refusal needs to know about some paths. With links,
// that includes where the source's symlinks lead. An error ends the job.
func (g *overlapGuard) prepare(paths []string, links bool) error {
	if g.storage == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.failure == nil {
		g.failure = g.searchFor(paths, links)
	}
	return g.failure
}

func (g *overlapGuard) searchFor(paths []string, links bool) error {
	if !g.walked || links && !g.walkedLinks {
		if err := g.search(g.places(), job.Search{Walk: true, Links: links}); err != nil {
			return err
		}
		g.walked, g.walkedLinks = true, links
	}
	suspects, err := g.suspectsAbove(paths)
	if err != nil {
		return err
	}
	for dirs := range slices.Chunk(suspects, job.MaxMarkers) {
		if err := g.search(dirs, job.Search{}); err != nil {
			return err
		}
	}
	return nil
}

// places are the destination's top, and the first few directories that operands go to.
func (g *overlapGuard) places() []string {
	const most = 8
	dirs := []string{"."}
	for name, isDir := range g.tops {
		if isDir && name != "." && len(dirs) < most {
			dirs = append(dirs, name)
		}
	}
	return dirs
}

// suspectsAbove returns the directories above some paths that resemble a directory of the
// source, and have not been searched for. A mount may make the source show one of them.
func (g *overlapGuard) suspectsAbove(paths []string) (suspects []string, err error) {
	for _, dir := range paths {
		for dir != "." {
			dir, _ = job.Split(dir)
			_, known, err := g.cleared.Add(dir, spill.Value{})
			if err != nil {
				return nil, err
			}
			if known {
				break
			}
			if slices.ContainsFunc(g.samples, func(names []string) bool { return g.storage.Holds(dir, names) }) {
				suspects = append(suspects, dir)
			}
		}
	}
	return suspects, nil
}

// search marks directories, and notes what the sender says of them. A directory that takes
// no marker is passed over: it is missing, or the job can replace nothing in it either.
func (g *overlapGuard) search(dirs []string, search job.Search) error {
	if err := g.ended(); err != nil {
		return err
	}
	var marked markers
	for _, dir := range dirs {
		marker, err := g.storage.Mark(dir)
		if err != nil {
			continue
		}
		defer g.storage.Unmark(dir, marker.Name)
		if g.tops[dir] {
			marker.Mirror = dir
		}
		marked.dirs = append(marked.dirs, dir)
		search.Markers = append(search.Markers, marker)
		if err := g.cleared.Put(dir, spill.Value{}); err != nil {
			return err
		}
	}
	if storage, able := g.storage.(backupStorage); able && !g.walked {
		marked.backups = storage.MarkBackups()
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
		case <-g.done:
			return context.Canceled
		case found := <-g.found:
			if err := g.note(found, marked); err != nil || found.Final {
				return err
			}
		}
	}
}

var (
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

// refusal returns why a path, for which prepare has been called, must stay as it is, or nil.
// With links, what the source's symlinks lead to must stay too.
func (g *overlapGuard) refusal(path string, links bool) error {
	if g.storage == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	path = g.storage.LocalName(path)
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
