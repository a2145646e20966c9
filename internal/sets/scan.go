package sets

import (
	"cmp"
	"context"
	"strings"

	"haul/fileset"
	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// Origins has the one origin of the directory that all sets make up.
func (s *Source) Origins() []job.Origin { return []job.Origin{s.origin} }

// Scan lists every root before any other file, so that the receiver knows in
// time which roots to read at the destination.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	if err := emit(s.statDir(".")); err != nil {
		return err
	}
	err := s.refused.each(func(path, note string) error {
		if cause, waits := strings.CutPrefix(note, waitingRoot); waits {
			return emit(Waiting(path, cause))
		}
		item := unreadable(path, note[1:])
		item.Root, item.Incomplete = strings.HasPrefix(note, refusedRoot), true
		return emit(item)
	})
	stat := func(path string) *storage.Info { return s.Stat(ctx, path) }
	if err == nil {
		err = s.emitAll(&s.dirs, s.statDir, emit)
	}
	if err == nil {
		err = s.emitAll(&s.roots, stat, emit)
	}
	if err == nil {
		err = s.emitAll(&s.members, stat, emit)
	}
	return err
}

func (s *Source) emitAll(list *pathList, stat func(path string) *storage.Info, emit func(*storage.Info) error) error {
	var batch []string
	workers := s.Caps().IO
	emitBatch := func() error {
		items := make([]*storage.Info, len(batch))
		async.Each(len(batch), workers, func(i int) { items[i] = stat(batch[i]) })
		batch = batch[:0]
		for _, item := range items {
			if err := emit(item); err != nil {
				return err
			}
		}
		return nil
	}
	err := list.each(func(path, _ string) error {
		batch = append(batch, path)
		if len(batch) < statBatch {
			return nil
		}
		return emitBatch()
	})
	if err != nil {
		return err
	}
	return emitBatch()
}

func unreadable(path, cause string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: path, Kind: job.Unreadable, Cause: cause}}
}

func (s *Source) lookUp(key string) (tree storage.SetTree, value spill.Value, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, _, err = s.included.Get(key)
	return s.bases[value[0]>>1], value, err
}

// statDir makes up a directory that is gone, so that each file in it fails by its own name.
func (s *Source) statDir(path string) *storage.Info {
	tree, _, lookErr := s.lookUp(path + "/")
	item, err := tree.Stat(path, s.spec.Preserve)
	if cmp.Or(lookErr, err) != nil || item.Kind != job.Dir {
		item = &storage.Info{Entry: job.Entry{Path: path, Kind: job.Dir, Mode: 0o755}}
	}
	item.Partial = true
	return item
}

// Stat describes a file as it is now, as Unreadable if what was checked no longer holds.
func (s *Source) Stat(ctx context.Context, path string) *storage.Info {
	tree, value, err := s.lookUp(path)
	var item *storage.Info
	if err == nil {
		item, err = tree.Stat(path, s.spec.Preserve)
	}
	isRoot := value[0]&1 != 0
	switch {
	case err != nil:
		item = unreadable(path, tree.Explain(path, "read", err).Detail())
	case item.Kind != job.File:
		item = unreadable(path, fileset.ErrNotFile.Error()+"; restore it")
	case s.spec.Settle > 0 && !item.QuietSince(s.quiet.settledBy):
		item = Waiting(path, "")
	case isRoot && item.Version() != value[1], !isRoot && uint64(item.Size) < value[1]:
		item = unreadable(path, "it has changed since its set was checked; run the same command again")
	}
	item.Root = isRoot
	return item
}

// Open opens the version of a file that Stat found.
func (s *Source) Open(ctx context.Context, item *storage.Info) (storage.Reader, error) {
	tree, _, err := s.lookUp(item.Path)
	if err == nil {
		err = s.checkUnread(tree, item.Path)
	}
	if err != nil {
		return nil, err
	}
	return tree.Read(item)
}

// HasHiddenWriter implements storage.WriterDetector.
func (s *Source) HasHiddenWriter(item *storage.Info) bool {
	tree, _, err := s.lookUp(item.Path)
	return err == nil && tree.HasHiddenWriter(item)
}

// Caps follows the storage of the first set.
func (s *Source) Caps() storage.Caps {
	caps := s.bases[0].Caps()
	caps.Metadata = 1
	return caps
}

// Optional implements storage.Source.
func (s *Source) Optional() storage.SourceOptional {
	return storage.SourceOptional{Searcher: s.searcher, Writers: s}
}
