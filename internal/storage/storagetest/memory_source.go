package storagetest

import (
	"context"
	"io/fs"
	"path"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
)

// memorySource is the tree of a job's operands, and the storage.Lister of its Walk. It ignores job.Spec.Follow.
type memorySource struct {
	m       *Memory
	walk    *storage.Walk
	origins []job.Origin
}

// OpenSource implements storage.Backend.
func (m *Memory) OpenSource(_ context.Context, spec *job.Spec, selection *filter.Selection) (storage.Source, error) {
	walk, err := storage.NewWalk(spec, selection)
	if err != nil {
		return nil, err
	}
	s := &memorySource{m: m, walk: walk}
	for _, operand := range spec.Operands {
		info := m.Describe(path.Clean(operand.Path))
		if info == nil {
			origin, err := walk.AddFailed(operand.Path, &job.Error{Code: job.ErrNoSource, Path: operand.Path, Cause: "the source does not exist", Remedy: "check the path"})
			if err != nil {
				return nil, err
			}
			s.origins = append(s.origins, origin)
			continue
		}
		if err := walk.AddOperand(&storage.Operand{Path: info.Path, IsDir: info.Kind == job.Dir, ID: info.ID}); err != nil {
			return nil, err
		}
		s.origins = append(s.origins, job.Origin{Dir: info.Kind == job.Dir})
	}
	return s, nil
}

func (s *memorySource) Caps() storage.Caps               { return memoryCaps }
func (s *memorySource) Optional() storage.SourceOptional { return storage.SourceOptional{} }
func (s *memorySource) Origins() []job.Origin            { return s.origins }
func (s *memorySource) Close()                           {}

func (s *memorySource) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return s.walk.Run(ctx, s, emit)
}

// locate returns the path in the Memory of an entry. That of a path outside the operands is empty, and leads nowhere.
func (s *memorySource) locate(entry string) string {
	operand, below := s.walk.OperandOf(entry)
	if operand == nil {
		return ""
	}
	return path.Join(operand.Path, below)
}

func (s *memorySource) Stat(_ context.Context, path string) (info *storage.Info) {
	err := s.m.do("Stat", path, func() error {
		info = s.m.find(s.locate(path)).describe(path)
		return nil
	})
	switch {
	case err != nil:
		info = storage.Unreadable(path, err)
	case info == nil:
		info = storage.Unreadable(path, fs.ErrNotExist)
		info.Missing = true
	default:
		info.Linked = info.Kind == job.File && info.Links > 1
	}
	return info
}

func (s *memorySource) Open(_ context.Context, file *storage.Info) (storage.Reader, error) {
	return s.m.open(file, s.locate(file.Path))
}

func (s *memorySource) StatNamed(ctx context.Context, path string) storage.Node {
	return storage.Node{Info: s.Stat(ctx, path)}
}

func (s *memorySource) Enter(ctx context.Context, path string, _ bool) *storage.Info {
	if info := s.Stat(ctx, path); info.Kind == job.Dir {
		return info
	}
	return nil
}

func (s *memorySource) OpenDir(ctx context.Context, dir string, _ []byte) storage.DirReader {
	names, err := s.m.list(dir, s.locate(dir))
	if err != nil {
		return memoryListing{storage.Unreadable(dir, err)}
	}
	listing := memoryListing{s.Stat(ctx, dir)}
	for _, name := range names {
		if info := s.Stat(ctx, job.Join(dir, name)); !info.Missing && !s.walk.Excludes(info.Path, info.Kind) {
			listing = append(listing, info)
		}
	}
	return listing
}

// memoryListing is a directory, followed by what it holds.
type memoryListing []*storage.Info

func (l memoryListing) Read(visit func(storage.Node) error) error {
	for _, info := range l {
		if err := visit(storage.Node{Info: info}); err != nil {
			return err
		}
	}
	return nil
}

func (memoryListing) Close() {}
