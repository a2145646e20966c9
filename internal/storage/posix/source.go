package posix

import (
	"context"
	"errors"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Source is the storage.Source of a job that is not of sets.
type Source struct {
	export *Export
	spec   *job.Spec
	walk   *storage.Walk

	// refusals has the operands that have nothing which can be copied, and the reason for each.
	refusals map[*storage.Operand]*job.Error
	origins  []job.Origin
	class    storageClass
	caps     storage.Caps
	dirs     dirCache
	accounts accounts
	readers  sourceReaders
	writers  hostWriters
	search   *markerSearch
	// followedLinks holds the paths of the symlinks that a path of the --files-from list leads through. These are followed.
	followedLinks sync.Map
}

// outside begins the cache key of a directory that is named as an operand, and not by an entry's path.
// No entry's path can begin so.
const outside = "\x00"

// OpenSource implements storage.Backend.
func (e *Export) OpenSource(_ context.Context, spec *job.Spec, selection *filter.Selection) (storage.Source, error) {
	s, err := e.newSource(spec, selection)
	if err != nil {
		return nil, err
	}
	if spec.MustSeeWriters {
		if err := s.checkWritersSeen(); err != nil {
			s.Close()
			return nil, err
		}
	}
	return s, nil
}

func (e *Export) newSource(spec *job.Spec, selection *filter.Selection) (*Source, error) {
	walk, err := storage.NewWalk(spec, selection)
	if err != nil {
		return nil, err
	}
	s := &Source{
		export: e, spec: spec, walk: walk, caps: sharedStorage.caps(0),
		refusals: make(map[*storage.Operand]*job.Error),
		origins:  make([]job.Origin, len(spec.Operands)),
	}
	s.dirs.export, s.dirs.open = e, s.openDir
	s.accounts.listing = spec.Mode == job.List
	for i := 0; i < len(spec.Operands) && err == nil; i++ {
		err = s.addOperand(orDot(spec.Operands[i].Path), &s.origins[i])
	}
	if err == nil {
		_, err = walk.Filter.CheckOperands(spec, s.origins)
	}
	if err != nil {
		s.dirs.close()
		return nil, err
	}
	s.search = &markerSearch{export: e, spec: s.spec, source: s}
	return s, nil
}

func (s *Source) addOperand(path string, origin *job.Origin) error {
	if err := s.export.checkOperand(path); err != nil {
		return err
	}
	op := &storage.Operand{Path: path}
	if cause := s.inspect(op, origin); cause != nil {
		var err error
		*origin, err = s.walk.AddFailed(path, operandError(path, cause))
		return err
	}
	if err := s.walk.AddOperand(op); err != nil {
		return err
	}
	if s.refusals[op] != nil && len(s.spec.Operands) == 1 {
		refusal := *s.refusals[op]
		refusal.Path = path
		return &refusal
	}
	return nil
}

// operandError explains why an operand could not be looked up.
func operandError(path string, err error) error {
	if isErrno(err, unix.ENOENT, unix.ENOTDIR) {
		return &job.Error{Code: job.ErrNoSource, Path: path, Cause: "the source does not exist: " + err.Error(), Remedy: "check the path"}
	}
	return sourceError(path, "read", err)
}

// inspect finds out what an operand is. If it is the only one it must be readable too, so that the job fails
// at once. One of several operands fails by itself later, and the others are copied.
func (s *Source) inspect(op *storage.Operand, origin *job.Origin) error {
	var target *storage.Info
	var err error
	if !s.spec.KeepsLink(len(s.walk.Operands)) || !s.isSymlink(op.Path) {
		target, err = s.export.stat(s.export.fd, op.Path)
	}
	if s.spec.Algorithm != "" && s.walk.Selection == nil && (target == nil || target.Kind != job.Dir) {
		// A symlink has no checksum, so one that is named stands for its file, as with sha256sum.
		following := *s.spec
		following.Follow = true
		s.spec = &following
	}
	if errors.Is(err, errEscapes) || (err != nil && (s.spec.Follow || strings.HasSuffix(op.Path, "/"))) {
		return err
	}
	alone := len(s.spec.Operands) == 1
	parent, name := splitOperand(op.Path)
	ownErr := s.dirs.with(outside+parent, func(dir *directory) error {
		info, err := lookAtUnstaged(dir, name)
		if err != nil {
			return err
		}
		op.ID = info.ID
		origin.Special = info.Kind == job.Special && s.spec.Takes(&info.Entry)
		s.class, s.caps = capsOf(dir.fd)
		origin.Self = []uint64{placeHash(s.spec.ID, dir.id, name)}
		if info.Kind == job.Symlink && target != nil {
			origin.Self = append(origin.Self, placeHash(s.spec.ID, target.ID, ""))
		}
		if target == nil || target.Kind != job.Dir {
			s.refusals[op] = s.checkReadable(dir, info, target)
		}
		if alone && info.Kind == job.File && s.spec.Mode != job.List && !info.Offline {
			return mayRead(dir.fd, name)
		}
		return nil
	})
	if target == nil || target.Kind != job.Dir {
		return ownErr
	}
	op.IsDir, op.ID, origin.Dir = true, target.ID, true
	return s.dirs.with(outside+op.Path, func(dir *directory) error {
		s.class, s.caps = capsOf(dir.fd)
		origin.Lineage = lineage(s.spec.ID, dir.fd)
		if alone && s.walk.Selection == nil && s.spec.Dirs != job.SkipDirs {
			return mayRead(dir.fd, ".")
		}
		return nil
	})
}

func (s *Source) isSymlink(operand string) (is bool) {
	parent, name := splitOperand(operand)
	_ = s.dirs.with(outside+parent, func(dir *directory) error { // inspect meets a failure too, and reports it.
		info, err := lookAtUnstaged(dir, name)
		is = err == nil && info.Kind == job.Symlink
		return nil
	})
	return is
}

func mayRead(dir int, name string) error {
	fd, err := openAt(dir, name, forReading|unix.O_NOFOLLOW, 0)
	if err == nil {
		closeQuietly(fd)
	}
	return err
}

// Close releases the source. Its readers must be closed first.
func (s *Source) Close() {
	s.search.removeReplies()
	s.dirs.close()
}

// Origins implements storage.Source.
func (s *Source) Origins() []job.Origin { return s.origins }

// Caps follows the kind of file system that the operands lie on.
func (s *Source) Caps() storage.Caps { return s.caps }

// Optional implements storage.Source.
func (s *Source) Optional() storage.SourceOptional {
	return storage.SourceOptional{Searcher: s.search, Writers: s, Growing: s}
}

// openDir opens the directory with a key in the source's cache.
func (s *Source) openDir(path string) (fd int, err error) {
	if operandPath, ok := strings.CutPrefix(path, outside); ok {
		return s.export.open(s.export.fd, operandPath, searchOnly)
	}
	if op := s.walk.Named(path); op != nil {
		return s.export.open(s.export.fd, op.Path, searchOnly)
	}
	parent, name := job.Split(path)
	if _, followed := s.followedLinks.Load(path); !followed && !s.spec.Follow {
		return s.dirs.openChild(parent, name)
	}
	err = s.dirs.withAncestor(parent, func(dir *directory) (err error) {
		fd, err = s.export.open(dir.fd, name, searchOnly)
		return err
	})
	return fd, err
}

// at calls use with an entry's name and the directory that holds it.
func (s *Source) at(path string, use func(dir *directory, name string) error) error {
	parent, name := job.Split(path)
	if op := s.walk.Named(path); op != nil && op.IsDir {
		parent, name = path, "."
	} else if op != nil {
		parent, name = splitOperand(op.Path)
		parent = outside + parent
	}
	return s.dirs.with(parent, func(dir *directory) error { return use(dir, name) })
}

func (s *Source) openFile(dir *directory, name string) (int, error) {
	if s.spec.Follow {
		return s.export.open(dir.fd, name, forReading)
	}
	return openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
}

// Open implements storage.Opener.
func (s *Source) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	fd, err := s.openListed(file)
	if err != nil {
		return nil, err
	}
	return s.readers.open(ctx, fd, file, "source"), nil
}

// openListed opens the regular file that has an entry's name now. It fails with ErrChanged if there is none.
func (s *Source) openListed(file *storage.Info) (fd int, err error) {
	err = s.at(file.Path, func(dir *directory, name string) (err error) {
		if err := checkStillRegular(dir.fd, name, s.spec.Follow); err != nil {
			return err
		}
		fd, err = s.openFile(dir, name)
		return err
	})
	if errors.Is(err, storage.ErrChanged) || isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.ESTALE) {
		return -1, storage.ErrChanged
	}
	if err != nil {
		return -1, sourceError(file.Path, "read", err)
	}
	return fd, nil
}

// Stat implements storage.Source.
func (s *Source) Stat(ctx context.Context, path string) *storage.Info {
	var info *storage.Info
	err := s.at(path, func(dir *directory, name string) (err error) {
		info, err = s.look(dir, name)
		if err == nil && info.Kind != job.Dir {
			err = s.accounts.addMetadata(info, s.spec.Preserve, func() (int, error) { return s.openFile(dir, name) })
		}
		return err
	})
	missing := isErrno(err, unix.ENOENT)
	if s.walk.Selection != nil && missing {
		err = s.walk.MissingFromList(path)
	}
	if err != nil {
		info = unreadable(path, "read", err)
		info.Missing = missing
	}
	info.Path = path
	return info
}

var errDangling = &job.Error{Code: job.ErrFailed, Cause: "the symlink at the source leads nowhere", Remedy: "repair it, or copy it as a link by leaving out -L"}

// lookAtUnstaged describes a name, but fails with ENOENT for a staged file or a secret.
func lookAtUnstaged(dir *directory, name string) (*storage.Info, error) {
	if staging.IsName(dir.id, name) {
		return nil, unix.ENOENT
	}
	return dir.look(name)
}

// look describes a name, or what it leads to if the job follows symlinks.
func (s *Source) look(dir *directory, name string) (*storage.Info, error) {
	info, err := lookAtUnstaged(dir, name)
	if err != nil {
		return nil, err
	}
	if info.Kind != job.Symlink || !s.spec.Follow {
		info.Linked = info.Kind == job.File && info.Links > 1
		return info, nil
	}
	info, err = s.export.stat(dir.fd, name)
	if isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP) {
		return nil, errDangling
	}
	return info, err
}

// unreadable returns the entry for a path at which a system call has failed.
func unreadable(path, doing string, err error) *storage.Info {
	return storage.Unreadable(path, sourceError(path, doing, err))
}
