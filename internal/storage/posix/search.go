package posix

import (
	"context"
	"io/fs"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// markerSearch is the storage.Searcher of a source. It looks for the markers that the job's destination has made.
type markerSearch struct {
	export *Export
	spec   *job.Spec
	// A plain job has source. A job of sets has eachFile, which names each of its files as an operand.
	source   *Source
	eachFile func(visit func(operand string) error) error

	// mu guards the rest during a walk.
	mu sync.Mutex
	// entryDirs are the first few directories at which the source enters a file system: operands and mounts.
	entryDirs []string
	// replies are the markers that have been made in the source.
	replies []storage.Staged
}

// NewSearcher implements storage.Trees.
func (e *Export) NewSearcher(spec *job.Spec, eachFile func(visit func(operand string) error) error) storage.Searcher {
	return &markerSearch{export: e, spec: spec, eachFile: eachFile}
}

func (m *markerSearch) removeReplies() {
	for _, reply := range m.replies {
		_ = m.source.dirs.with(reply.Path, func(dir *directory) error { return removeHidden(dir.fd, reply.Name) }) // `haul clean` removes what stays.
	}
}

func (m *markerSearch) Search(ctx context.Context, search *job.Search, emit func(*job.Found) error) error {
	if slices.ContainsFunc(search.Markers, func(marker job.Marker) bool { return !staging.IsMarker(marker.Name) }) {
		return job.Violation("it asked for a name that is no marker's")
	}
	r := &searchRun{markerSearch: m, Search: search, locator: newLocator(m.export, search.Markers), emit: emit}
	var err error
	switch {
	case len(search.Markers) == 0:
	case m.source == nil:
		err = r.searchFiles(ctx)
	default:
		err = r.searchSource(ctx)
	}
	if err != nil {
		return err
	}
	return emit(&r.found)
}

// searchRun is one search. The markerSearch's mu guards found.
type searchRun struct {
	*markerSearch
	*job.Search
	locator *locator
	emit    func(*job.Found) error
	found   job.Found
	// foundSize is about the bytes that found takes in a message.
	foundSize int
}

// add notes names of the destination that belong to the source.
func (r *searchRun) add(shared ...job.Shared) error {
	const partSize = 256 << 10
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, one := range shared {
		r.found.Shared = append(r.found.Shared, one)
		r.foundSize += len(one.Path) + 16
	}
	if r.foundSize < partSize {
		return nil
	}
	part := &job.Found{Shared: r.found.Shared}
	r.found.Shared, r.foundSize = nil, 0
	return r.emit(part)
}

func (r *searchRun) searchFiles(ctx context.Context) error {
	return r.eachFile(func(operand string) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return r.add(r.locator.locate(operand, job.ViaRead, true)...)
	})
}

func (r *searchRun) searchSource(ctx context.Context) error {
	s := r.source
	for _, op := range s.walk.Operands {
		if op.Failure != "" {
			continue
		}
		follow := op.IsRead() || op.Taken && !op.IsDir && s.spec.Follow
		if err := r.add(r.locator.locate(op.Path, op.Via(), follow)...); err != nil {
			return err
		}
		if err := r.searchLink(op.Path, !op.IsDir); err != nil {
			return err
		}
	}
	if !r.Walk {
		return r.searchEntryDirs()
	}
	if s.walk.Selection != nil {
		if err := s.walk.Selection.Each(r.searchSelected); err != nil {
			return err
		}
	}
	r.entryDirs = nil
	walk := &dirWalk{source: s, visit: r.searchDir}
	return walk.run(ctx)
}

// operandOf is the path under which the export knows an entry.
func (s *Source) operandOf(path string) string {
	op, below := s.walk.OperandOf(path)
	if below == "" {
		return op.Path
	}
	return op.Path + "/" + below
}

func (r *searchRun) searchSelected(path string) error {
	operand := r.source.operandOf(path)
	if err := r.add(r.locator.locate(operand, job.ViaRead, r.spec.Follow)...); err != nil {
		return err
	}
	return r.searchLink(operand, true)
}

// searchLink looks where an operand leads, if it is a symlink that is copied as one.
func (r *searchRun) searchLink(operand string, mayBeCopied bool) error {
	if !r.Links || !mayBeCopied || r.spec.Follow {
		return nil
	}
	return r.add(r.locator.locateTargets(operand, job.ViaCopiedLink)...)
}

// searchEntryDirs looks only where an earlier walk has found the source to enter a file system.
func (r *searchRun) searchEntryDirs() error {
	for _, path := range r.entryDirs {
		dir, err := r.source.dirs.get(path)
		if err != nil {
			continue
		}
		err = r.lookUpMarkers(dir)
		if matcher := r.newSampleMatcher(dir); err == nil && matcher != nil {
			for entry := range entriesIn(dir.fd) {
				matcher.add(entry.Name())
			}
		}
		r.source.dirs.put(dir)
		if err != nil {
			return err
		}
	}
	return nil
}

// lookUpMarkers looks for each marker by its name, because a network file system may answer a listing from its cache.
func (r *searchRun) lookUpMarkers(dir *directory) error {
	for i, marker := range r.Markers {
		if _, err := lookAt(dir.fd, marker.Name); err == nil {
			return r.add(job.Shared{Marker: i, Path: "."})
		}
	}
	return nil
}

// searchDir is the visit function of a dirWalk.
func (r *searchRun) searchDir(dir *directory) (func(fs.DirEntry) error, error) {
	if r.source.walk.Named(dir.path) != nil || r.isMount(dir) {
		r.addEntryDir(dir)
	}
	matcher := r.newSampleMatcher(dir)
	return func(entry fs.DirEntry) error {
		if matcher != nil {
			matcher.add(entry.Name())
		}
		if entry.Type() != fs.ModeSymlink {
			return nil
		}
		return r.searchListedLink(job.Join(dir.path, entry.Name()))
	}, r.lookUpMarkers(dir)
}

// searchListedLink follows a symlink that the job merely copies only if the search asks for that, since it may lead to a mount that hangs.
func (r *searchRun) searchListedLink(path string) error {
	if !r.spec.Follow && !r.Links {
		return nil
	}
	kind := job.Symlink
	if r.spec.Follow && len(r.spec.Rules) > 0 { // The rules judge it by what it leads to.
		kind = r.source.kindAt(path)
	}
	if r.source.walk.Excludes(path, kind) {
		return nil
	}
	via := job.ViaCopiedLink
	if r.spec.Follow {
		via = job.ViaRead
	}
	return r.add(r.locator.locateTargets(r.source.operandOf(path), via)...)
}

// kindAt is Unreadable for an entry that cannot be described.
func (s *Source) kindAt(path string) job.Kind {
	kind := job.Unreadable
	_ = s.at(path, func(dir *directory, name string) error {
		info, err := s.look(dir, name)
		if err == nil {
			kind = info.Kind
		}
		return err
	})
	return kind
}

func (r *searchRun) isMount(dir *directory) bool {
	if isMountRoot(dir.fd) {
		return true
	}
	op, _ := r.source.walk.OperandOf(dir.path)
	if op.ID.Device == dir.id.Device {
		return false
	}
	above, err := lookAt(dir.fd, "..")
	return err == nil && above.ID.Device != dir.id.Device
}

func (r *searchRun) addEntryDir(dir *directory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.entryDirs) == job.MaxSamples {
		return
	}
	r.entryDirs = append(r.entryDirs, dir.path)
	walk := r.source.walk
	sample := sampleOf(dir, func(name string) bool {
		path := job.Join(dir.path, name)
		return !walk.Excludes(path, job.Dir) && !walk.Excludes(path, job.File)
	})
	if len(sample) > 0 {
		r.found.Samples = append(r.found.Samples, sample)
	}
}

// sampleMatcher finds out whether a directory of the source has the same names as a marked one. That matters on storage
// which answers from old listings, and so may not show a marker. The source then makes a marker of its own
// there, and the destination looks for that.
type sampleMatcher struct {
	run *searchRun
	dir *directory
	// lacking has, for each marker that is still in question, how many of its sample's names have not been seen.
	lacking map[int]int
}

// newSampleMatcher returns nil for a directory that needs none, or may have none.
func (r *searchRun) newSampleMatcher(dir *directory) *sampleMatcher {
	// A server's client may have a marker made only where it may also remove files.
	if r.export.confined && !r.spec.RemovesSources || !fileSystemOf(dir.fd).cachesListings {
		return nil
	}
	matcher := &sampleMatcher{run: r, dir: dir, lacking: make(map[int]int)}
	for i, marker := range r.Markers {
		// A directory resembles its copy. If they are one, only a removal of the source can do harm.
		if len(marker.Sample) > 0 && (marker.Mirror != r.source.walk.JobPath(dir.path) || r.spec.Confirm) {
			matcher.lacking[i] = len(marker.Sample)
		}
	}
	return matcher
}

func (l *sampleMatcher) add(name string) {
	hash := xxh3.HashStringSeed(name, l.run.spec.ID)
	for i := range l.lacking {
		if !slices.Contains(l.run.Markers[i].Sample, hash) {
			continue
		}
		l.lacking[i]--
		if l.lacking[i] == 0 {
			delete(l.lacking, i)
			l.run.reply(l.dir, i)
		}
	}
}

// reply makes a marker in the source, if that can be written.
func (r *searchRun) reply(dir *directory, marker int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	removeDeadMarkers(dir)
	if len(r.found.Replies) >= job.MaxMarkers {
		return
	}
	name := staging.NewMarker(dir.id)
	if err := makeMarker(dir.fd, name); err == nil {
		r.replies = append(r.replies, storage.Staged{Path: dir.path, Name: name})
		r.found.Replies = append(r.found.Replies, job.Reply{Marker: marker, Name: name})
	}
}
