package ftp

import (
	"context"
	"errors"
	"path"
	"path/filepath"
	"strings"
	"time"

	"haul/internal/async"
	"haul/internal/filter"
	"haul/internal/ftp/ftpwire"
	"haul/internal/job"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// Source is the tree that a job's operands make up on a server. It is an storage.Source.
type Source struct {
	*Client
	spec      *job.Spec
	filter    *filter.Filter
	selection *filter.Selection

	operands []operand
	byName   map[string]*operand
	origins  []job.Origin
	trail    trail
	opened   time.Time
}

// operand is followed if it is a symlink, as "latest" so often is.
type operand struct {
	file, name string
	node       *node
}

// OpenSource checks a job's operands. A selection, which may be nil, stays the caller's to close, as does the source.
func (c *Client) OpenSource(spec *job.Spec, selection *filter.Selection) (*Source, error) {
	rules, err := filter.Compile(spec.Rules)
	if err != nil {
		return nil, err
	}
	s := &Source{Client: c, spec: spec, filter: rules, selection: selection, opened: time.Now(),
		operands: make([]operand, len(spec.Operands)), byName: make(map[string]*operand)}
	errs := make([]error, len(s.operands))
	async.Each(len(errs), c.Sessions, func(i int) { errs[i] = s.inspect(i) })
	for i, err := range errs {
		if err != nil {
			return nil, err
		}
		op := &s.operands[i]
		if s.origins = append(s.origins, job.Origin{Dir: op.node.Kind == job.Dir}); s.byName[op.name] == nil {
			s.byName[op.name] = op
		}
	}
	return s, nil
}

// Close releases the source, after its job has ended.
func (s *Source) Close() { s.trail.close() }

func (s *Source) inspect(i int) (err error) {
	op := &s.operands[i]
	op.file = s.absolute(s.spec.Operands[i].Path)
	if op.node, err = s.lookUp(op.file, true); absent(err) {
		remedy := "check the path, which begins at the server's top, or with ~/ in the login's directory"
		if strings.ContainsAny(op.file, "%*?") {
			remedy = "the path is taken literally, so write a space for %20, and choose files with --include and --exclude instead of * and ?"
		}
		return &job.Error{Code: job.ErrNoSource, Path: s.URL + op.file, Cause: "the source does not exist, or the login may not see it: " + err.Error(), Remedy: remedy}
	} else if err != nil {
		return s.explain(op.file, "look it up", err)
	}
	if err := s.checkOperand(path.Dir(op.file)); err != nil {
		return s.explain(op.file, "look it up", err)
	}
	isDir := op.node.Kind == job.Dir
	op.name = s.spec.TopName(i, isDir)
	return posix.CheckKind(s.spec, s.URL+op.file, isDir, s.selection != nil)
}

func (s *Source) lookUp(file string, follow bool) (*node, error) {
	n, err := s.look(file)
	if err == nil {
		err = s.checkNamed(file, file)
	}
	if err == nil && n.Kind == job.Symlink && follow {
		return s.follow(file, n)
	}
	return n, err
}

// Origins says what each operand is.
func (s *Source) Origins() []job.Origin { return s.origins }

// operandOf returns the operand that a job's path lies in, and the path below that.
func (s *Source) operandOf(at string) (*operand, string) {
	if op := s.byName["."]; op != nil {
		return op, at
	}
	name, below, _ := strings.Cut(at, "/")
	return s.byName[name], below
}

func (s *Source) locate(at string) string {
	op, below := s.operandOf(at)
	return path.Join(op.file, below)
}

// Open reads a file in pieces, a transfer for each. The carrier is what moves whole ones.
func (s *Source) Open(ctx context.Context, item *storage.Info) (storage.Reader, error) {
	return &remoteFile{client: s.Client, file: s.locate(item.Path), size: item.Size}, nil
}

// Stat describes the entry at a path as it is now, as Unreadable if need be.
func (s *Source) Stat(ctx context.Context, at string) *storage.Info {
	item, _ := s.stat(at)
	return item
}

func (s *Source) stat(at string) (*storage.Info, *node) {
	file := s.locate(at)
	n, err := s.lookUp(file, s.spec.Follow || s.byName[at] != nil)
	if absent(err) && s.selection != nil {
		err = &job.Error{Cause: "--files-from lists it, but the source has no such file or directory", Remedy: "check the list, whose paths are relative to SRC"}
	}
	if err != nil {
		return unreadable(at, s.explain(file, "look it up", err)), nil
	}
	return s.describe(at, n), n
}

func unreadable(at string, err error) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: at, Kind: job.Unreadable, Cause: job.AsError(err).Detail()}}
}

var (
	errNoSize   = errors.New("the server does not tell its size; check what the login may do there")
	errNoTarget = errors.New("it is a symlink whose text the server does not tell; -L copies what it points to")
)

// roughSpan is how long after its rough time a file could change and keep that time. It allows for the server's time zone.
const roughSpan = 24 * time.Hour

// describe is Unreadable for what could not be fetched, though a listing shows that as it is.
func (s *Source) describe(at string, n *node) *storage.Info {
	item, file, listing := n.item(at), s.locate(at), s.spec.Mode == job.List
	if n.Kind == job.File && n.Rough && !listing && s.opened.Sub(n.Time.Std()) < roughSpan {
		item.ModTime = timeOf(s.opened) // No later job takes this copy for up to date.
	}
	switch err := s.checkName(file); {
	case err != nil && !listing:
		return unreadable(at, err)
	case n.Shadowed && !listing:
		return unreadable(at, errShadowed)
	case n.Size == ftpwire.Unknown:
		return unreadable(at, errNoSize)
	case n.Kind != job.Symlink:
		item.Target = ""
	case !listing && (item.Target == "" || strings.Contains(item.Target, "\x00")):
		return unreadable(at, errNoTarget)
	case n.Resolved:
		op, _ := s.operandOf(at)
		item.Target = relativeWithin(op.file, file, item.Target)
	}
	return item
}

// relativeWithin makes a link that leads into a tree lead into its copy, where the server has resolved its text.
func relativeWithin(top, link, target string) string {
	if target == top || strings.HasPrefix(target, strings.TrimSuffix(top, "/")+"/") {
		if relative, err := filepath.Rel(path.Dir(link), target); err == nil {
			return relative
		}
	}
	return target
}

// Caps has one reader, which the carrier leaves idle.
func (s *Source) Caps() storage.Caps {
	return storage.Caps{IO: 1, Metadata: s.Sessions, SlowOpen: true}
}

// Optional has what a server can do without haul.
func (s *Source) Optional() storage.SourceOptional {
	return storage.SourceOptional{Searcher: s, BatchStater: s}
}
