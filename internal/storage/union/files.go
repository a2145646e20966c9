package union

import (
	"context"
	"io/fs"

	"haul/internal/storage"
)

// This file passes on the calls that concern single files.

// Stat describes a path in the operand that supplies it. A path that several could have is Missing until a scan has found it.
func (s *Source) Stat(ctx context.Context, path string) *storage.Info {
	inner, ok := s.innerPath(path)
	if !ok {
		info := storage.Unreadable(path, fs.ErrNotExist)
		info.Missing = true
		return info
	}
	info := s.Source.Stat(ctx, inner)
	info.Path = path
	return info
}

// Open implements storage.Opener.
func (s *Source) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	inner := s.innerInfo(file)
	if inner == nil {
		return nil, storage.ErrChanged
	}
	return s.Source.Open(ctx, inner)
}

// twin is the back end's Info for a file. All readers of the file must be given the same one, as the back end attaches its evidence to it.
type twin struct{ info *storage.Info }

func (twin) AttachesToInfo() {}

// innerInfo returns nil for a file that is not of this job.
func (s *Source) innerInfo(file *storage.Info) *storage.Info {
	path, ok := s.innerPath(file.Path)
	if !ok {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	known, isTwin := file.Attachment.(twin)
	if isTwin && known.info.Path == path && known.info.SameVersion(file) {
		return known.info
	}
	inner := *file
	inner.Path = path
	switch {
	case isTwin && file.Growing && known.info.SameVersion(file): // A further name of the file shares the proof of its contents.
		inner.Attachment = known.info.Attachment
	case isTwin:
		inner.Attachment = nil
	}
	file.Attachment = twin{&inner}
	return &inner
}

// Optional has the back end's abilities. A Searcher speaks only of the destination's paths, and so needs no translation.
func (s *Source) Optional() storage.SourceOptional {
	optional := s.Source.Optional()
	optional.Merger = s
	if optional.Writers != nil {
		optional.Writers = writerDetector{s, optional.Writers}
	}
	if optional.BatchStater != nil {
		optional.BatchStater = batchStater{s, optional.BatchStater}
	}
	if optional.Growing != nil {
		optional.Growing = growingFiles{s, optional.Growing}
	}
	return optional
}

type writerDetector struct {
	source *Source
	inner  storage.WriterDetector
}

func (d writerDetector) HasHiddenWriter(file *storage.Info) bool {
	inner := d.source.innerInfo(file)
	return inner != nil && d.inner.HasHiddenWriter(inner)
}

type batchStater struct {
	source *Source
	inner  storage.BatchStater
}

func (b batchStater) StatAll(ctx context.Context, paths []string) []*storage.Info {
	infos := make([]*storage.Info, len(paths))
	var known []string
	var places []int
	for i, path := range paths {
		if inner, ok := b.source.innerPath(path); ok {
			known, places = append(known, inner), append(places, i)
		}
	}
	for i, info := range b.inner.StatAll(ctx, known) {
		if info != nil {
			info.Path = paths[places[i]]
			infos[places[i]] = info
		}
	}
	return infos
}

type growingFiles struct {
	source *Source
	inner  storage.GrowingFiles
}

func (g growingFiles) Prefix(ctx context.Context, file, earlier *storage.Info) (*storage.Info, error) {
	inner := g.source.innerInfo(file)
	if inner == nil {
		return nil, storage.ErrChanged
	}
	if earlier != nil {
		earlier = g.source.innerInfo(earlier)
	}
	prefix, err := g.inner.Prefix(ctx, inner, earlier)
	if err != nil {
		return nil, err
	}
	outer := *prefix
	outer.Path, outer.Attachment = file.Path, twin{prefix}
	return &outer, nil
}

func (g growingFiles) Head(file *storage.Info, length int) ([]byte, error) {
	inner := g.source.innerInfo(file)
	if inner == nil {
		return nil, storage.ErrChanged
	}
	return g.inner.Head(inner, length)
}

func (g growingFiles) HasAppender(file *storage.Info) bool {
	inner := g.source.innerInfo(file)
	return inner != nil && g.inner.HasAppender(inner)
}
