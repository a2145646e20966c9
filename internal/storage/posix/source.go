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
)

// Source is the tree that a job's operands make up, under their names at the destination.
type Source struct {
	export    *Export
	spec      *job.Spec
	filter    *filter.Filter
	selection *filter.Selection

	operands []operand
	byName   map[string]*operand
	origins  []job.Origin
	class    storageClass
	dirs     dirCache
	accounts accounts
	maps     mapTrackings
	search   *MarkerSearch
	// passable holds the paths of symlinks that a selected path leads through.
	passable sync.Map
}

type operand struct {
	path, name string
	isDir      bool
	id         storage.FileID
	// refusal, unless nil, says why it has nothing that can be copied.
	refusal *job.Error
}

// outside starts the cache key of an operand's own directory, which no entry's path can.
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
	rules, err := filter.Compile(spec.Rules)
	if err != nil {
		return nil, err
	}
	s := &Source{
		export: e, spec: spec, filter: rules, selection: selection,
		operands: make([]operand, len(spec.Operands)),
		origins:  make([]job.Origin, len(spec.Operands)),
		byName:   make(map[string]*operand),
	}
	s.search = &MarkerSearch{export: e, source: s}
	s.dirs.export, s.dirs.open = e, s.openDir
	s.accounts.listing = spec.Mode == job.List
	for i := range spec.Operands {
		if err := s.addOperand(i); err != nil {
			s.Close()
			return nil, err
		}
	}
	if _, err := rules.CheckOperands(spec, s.origins); err != nil {
		s.Close()
		return nil, err
	}
	s.search.spec = s.spec
	return s, nil
}

func (s *Source) addOperand(i int) error {
	op := &s.operands[i]
	op.path = orDot(s.spec.Operands[i].Path)
	if err := s.export.checkOperand(op.path); err != nil {
		return err
	}
	if err := s.inspect(op, &s.origins[i]); err != nil {
		if isAny(err, unix.ENOENT, unix.ENOTDIR) {
			return &job.Error{Code: job.ErrNoSource, Path: op.path, Cause: "the source does not exist: " + err.Error(), Remedy: "check the path"}
		}
		return sourceError(op.path, "read", err)
	}
	if op.name = s.spec.TopName(i, op.isDir); s.byName[op.name] == nil {
		s.byName[op.name] = op
	}
	if err := CheckKind(s.spec, op.path, op.isDir, s.selection != nil); err != nil {
		return err
	}
	if op.refusal != nil && len(s.operands) == 1 {
		refusal := *op.refusal
		refusal.Path = op.path
		return &refusal
	}
	return nil
}

// CheckKind refuses a file where a job needs a directory, and the reverse.
func CheckKind(spec *job.Spec, operand string, isDir, selected bool) error {
	usage := &job.Error{Code: job.ErrUsage, Path: operand}
	switch {
	case !isDir && spec.Mode == job.Sync:
		usage.Cause, usage.Remedy = "the source of a sync must be a directory", "use `haul cp` for one file"
	case !isDir && selected:
		usage.Cause, usage.Remedy = "the source is not a directory", "give the directory that --files-from is relative to"
	case isDir && spec.Mode == job.Copy && !spec.Recursive && !selected:
		usage.Cause, usage.Remedy = "the source is a directory", "add -r to copy it"
	default:
		return nil
	}
	return usage
}

// inspect finds what an operand is. A lone operand must be readable too; one of
// several fails alone, later.
func (s *Source) inspect(op *operand, origin *job.Origin) error {
	target, err := s.export.stat(s.export.fd, op.path)
	if s.spec.Algorithm != "" && s.selection == nil && (target == nil || target.Kind != job.Dir) {
		// A symlink has no checksum, so one that is named stands for its file, as with sha256sum.
		following := *s.spec
		following.Follow = true
		s.spec = &following
	}
	if errors.Is(err, errEscapes) || (err != nil && (s.spec.Follow || strings.HasSuffix(op.path, "/"))) {
		return err
	}
	alone := len(s.operands) == 1
	parent, name := splitOperand(op.path)
	ownErr := s.dirs.with(outside+parent, func(dir *directory) error {
		item, err := lookAtUnstaged(dir, name)
		if err != nil {
			return err
		}
		op.id, s.class = item.ID, classify(dir.fd)
		origin.Self = []uint64{mark(s.spec.ID, dir.id, name)}
		if item.Kind == job.Symlink && target != nil {
			origin.Self = append(origin.Self, mark(s.spec.ID, target.ID, ""))
		}
		if target == nil || target.Kind != job.Dir {
			op.refusal = s.checkReadable(dir, item, target)
		}
		if alone && item.Kind == job.File && s.spec.Mode != job.List && !item.Offline {
			return mayRead(dir.fd, name)
		}
		return nil
	})
	if target == nil || target.Kind != job.Dir {
		return ownErr
	}
	op.isDir, op.id, origin.Dir = true, target.ID, true
	return s.dirs.with(outside+op.path, func(dir *directory) error {
		s.class, origin.Lineage = classify(dir.fd), lineage(s.spec.ID, dir.fd)
		if alone && s.selection == nil {
			return mayRead(dir.fd, ".")
		}
		return nil
	})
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

// Origins says what each operand is.
func (s *Source) Origins() []job.Origin { return s.origins }

// Caps follows the kind of file system that the operands lie on.
func (s *Source) Caps() storage.Caps { return s.class.caps() }

// Optional implements storage.Source.
func (s *Source) Optional() storage.SourceOptional {
	return storage.SourceOptional{Searcher: s.search, Writers: s}
}

func (s *Source) openDir(path string) (fd int, err error) {
	if operandPath, ok := strings.CutPrefix(path, outside); ok {
		return s.export.open(s.export.fd, operandPath, searchOnly)
	}
	if op := s.byName[path]; op != nil {
		return s.export.open(s.export.fd, op.path, searchOnly)
	}
	parent, name := job.Split(path)
	if _, passable := s.passable.Load(path); !passable && !s.spec.Follow {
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
	if op := s.byName[path]; op != nil && op.isDir {
		parent, name = path, "."
	} else if op != nil {
		parent, name = splitOperand(op.path)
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

// Stat describes the entry at path as it is now, as Unreadable if need be.
func (s *Source) Stat(ctx context.Context, path string) *storage.Info {
	var item *storage.Info
	err := s.at(path, func(dir *directory, name string) (err error) {
		if item, err = s.look(dir, name); err == nil && item.Kind != job.Dir {
			err = s.accounts.addExtra(item, s.spec.Preserve, func() (int, error) { return s.openFile(dir, name) })
		}
		return err
	})
	missing := isAny(err, unix.ENOENT)
	if s.selection != nil && missing {
		err = missingFromList(path, s.spec.Algorithm != "")
	}
	if err != nil {
		item = unreadable(path, "read", err)
		item.Missing = missing
	}
	item.Path = path
	return item
}

// missingFromList points out what is hard to see in a list, and may be meant.
func missingFromList(path string, ofSums bool) error {
	e := &job.Error{Cause: "--files-from lists it, but the source has no such file or directory", Remedy: "check the list, whose paths are relative to SRC"}
	if ofSums {
		e.Cause, e.Remedy = "it is missing", ""
	}
	if strings.Contains(path, "\r") {
		e.Remedy = "the name holds a carriage return, so check that the list's lines end in LF or CRLF"
	} else if strings.TrimSpace(path) != path {
		e.Remedy = "the name begins or ends with white space, which counts as part of it"
	}
	return e
}

var errDangling = &job.Error{Code: job.ErrFailed, Cause: "the symlink at the source leads nowhere", Remedy: "repair it, or copy it as a link by leaving out -L"}

// lookAtUnstaged does not find a staged file or a secret, even for one who knows its name.
func lookAtUnstaged(dir *directory, name string) (*storage.Info, error) {
	if _, staged := parseStagingName(dir.id, name); staged {
		return nil, unix.ENOENT
	}
	return dir.look(name)
}

func (s *Source) look(dir *directory, name string) (*storage.Info, error) {
	item, err := lookAtUnstaged(dir, name)
	if err != nil {
		return nil, err
	}
	if item.Kind != job.Symlink || !s.spec.Follow {
		item.Linked = item.Kind == job.File && item.Links > 1
		return item, nil
	}
	if item, err = s.export.stat(dir.fd, name); isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP) {
		return nil, errDangling
	}
	return item, err
}

func unreadable(path, doing string, err error) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: path, Kind: job.Unreadable, Cause: sourceError(path, doing, err).Detail()}}
}
