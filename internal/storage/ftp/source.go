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
)

// Source is a storage.Source: the tree that a job's operands make up on a server.
type Source struct {
	client *Client
	spec   *job.Spec
	walk   *storage.Walk

	// operandNodes describe the operands. One that is a symlink has been followed, as "latest" so often is.
	operandNodes map[*storage.Operand]*node
	origins      []job.Origin
	scanned      scanRecord
	opened       time.Time
}

// OpenSource implements storage.Backend.
func (c *Client) OpenSource(ctx context.Context, spec *job.Spec, selection *filter.Selection) (storage.Source, error) {
	walk, err := storage.NewWalk(spec, selection)
	if err != nil {
		return nil, err
	}
	walk.URL, walk.Parallelism = c.URL, c.Sessions
	s := &Source{client: c, spec: spec, walk: walk, opened: time.Now(), operandNodes: make(map[*storage.Operand]*node)}
	nodes, errs := make([]*node, len(spec.Operands)), make([]error, len(spec.Operands))
	async.Each(len(nodes), c.Sessions, func(i int) {
		nodes[i], errs[i] = s.lookUpOperand(ctx, c.absolute(spec.Operands[i].Path), !spec.KeepsLink(i))
	})
	for i, n := range nodes {
		if errs[i] != nil {
			origin, err := walk.AddFailed(c.absolute(spec.Operands[i].Path), errs[i])
			if err != nil {
				return nil, err
			}
			s.origins = append(s.origins, origin)
			continue
		}
		op := &storage.Operand{Path: c.absolute(spec.Operands[i].Path), IsDir: n.Kind == job.Dir}
		if err := walk.AddOperand(op); err != nil {
			return nil, err
		}
		s.operandNodes[op] = n
		s.origins = append(s.origins, job.Origin{Dir: op.IsDir})
	}
	return s, nil
}

func (s *Source) lookUpOperand(ctx context.Context, file string, follow bool) (*node, error) {
	n, err := s.lookUp(ctx, file, follow)
	if isNotExist(err) {
		remedy := "check the path, which begins at the server's top, or with ~/ in the login's directory"
		if strings.Contains(file, "%") {
			remedy = "the path is taken literally, so write a space for %20"
		}
		return nil, &job.Error{Code: job.ErrNoSource, Path: s.client.URL + file, Cause: "the source does not exist, or the login may not see it: " + err.Error(), Remedy: remedy}
	}
	if err == nil {
		err = s.client.confusions.checkOperand(ctx, path.Dir(file))
	}
	return n, s.client.userError(file, "look it up", err)
}

// Close releases the source, after its job has ended.
func (s *Source) Close() { s.scanned.close() }

func (s *Source) lookUp(ctx context.Context, file string, follow bool) (*node, error) {
	n, err := s.client.lstat(ctx, file)
	if err == nil {
		err = s.client.confusions.checkNamed(ctx, file, file)
	}
	if err == nil && n.Kind == job.Symlink && follow {
		return s.client.follow(ctx, file, n)
	}
	return n, err
}

// Origins says what each operand is.
func (s *Source) Origins() []job.Origin { return s.origins }

func (s *Source) locate(at string) string {
	op, below := s.walk.OperandOf(at)
	return path.Join(op.Path, below)
}

// Open sends no command.
func (s *Source) Open(ctx context.Context, item *storage.Info) (storage.Reader, error) {
	return s.client.newReader(ctx, s.locate(item.Path), item)
}

// Stat describes the entry at a path as it is now, as Unreadable if need be.
func (s *Source) Stat(ctx context.Context, at string) *storage.Info {
	n, failure := s.lookUpEntry(ctx, at)
	if failure != nil {
		return failure
	}
	return s.describe(at, n)
}

// lookUpEntry returns either the node at a job's path, or an Unreadable entry.
func (s *Source) lookUpEntry(ctx context.Context, at string) (_ *node, failure *storage.Info) {
	file := s.locate(at)
	n, err := s.lookUp(ctx, file, s.follows(at))
	if err == nil {
		return n, nil
	}
	missing := isNotExist(err)
	if missing && s.walk.Selection != nil {
		err = s.walk.MissingFromList(at)
	}
	failure = storage.Unreadable(at, s.client.userError(file, "look it up", err))
	failure.Missing = missing
	return nil, failure
}

// follows reports whether a symlink at a job's path stands for what it leads to.
func (s *Source) follows(at string) bool {
	op := s.walk.Named(at)
	return s.spec.Follow || op != nil && !op.KeepsLink
}

var (
	errNoSize   = errors.New("the server does not tell its size; check what the login may do there")
	errNoTarget = errors.New("it is a symlink whose text the server does not tell; -L copies what it points to")
)

// roughSpan is how long after an inexact time a file could change and keep that time. It allows for the server's time zone.
const roughSpan = 24 * time.Hour

// describe returns the entry for a node. One that cannot be downloaded is Unreadable, unless the job only lists.
func (s *Source) describe(at string, n *node) *storage.Info {
	item, file, listing := n.info(at), s.locate(at), s.spec.Mode == job.List
	if n.Kind == job.File && n.InexactTime && !listing && s.opened.Sub(n.Time.Std()) < roughSpan {
		item.ModTime = timeOf(s.opened) // No later job takes this copy for up to date.
	}
	switch err := s.client.checkName(file); {
	case err != nil && !listing:
		return storage.Unreadable(at, err)
	case n.Shadowed && !listing:
		return storage.Unreadable(at, errShadowed)
	case n.Size == ftpwire.Unknown:
		return storage.Unreadable(at, errNoSize)
	case n.Kind != job.Symlink:
		item.Target = ""
	case !listing && (item.Target == "" || strings.Contains(item.Target, "\x00")):
		return storage.Unreadable(at, errNoTarget)
	case n.Resolved:
		op, _ := s.walk.OperandOf(at)
		item.Target = relativeWithin(op.Path, file, item.Target)
	}
	return item
}

// relativeWithin takes a symlink's target that the server has made absolute. If that lies in the tree at top,
// it returns a relative target, so that the link's copy leads into the tree's copy.
func relativeWithin(top, link, target string) string {
	if target == top || strings.HasPrefix(target, strings.TrimSuffix(top, "/")+"/") {
		if relative, err := filepath.Rel(path.Dir(link), target); err == nil {
			return relative
		}
	}
	return target
}

// Caps says that the source streams.
func (s *Source) Caps() storage.Caps { return s.client.caps(s.spec) }

// Optional has what a server can do without haul.
func (s *Source) Optional() storage.SourceOptional {
	return storage.SourceOptional{Searcher: s, BatchStater: s}
}

// StatAll returns each file's size and time, or nil where the server does not tell. Unlike Stat it takes no round trip for each.
func (s *Source) StatAll(ctx context.Context, paths []string) []*storage.Info {
	files := make([]string, len(paths))
	for i, at := range paths {
		files[i] = s.locate(at)
	}
	replies, _ := s.client.askAbout(s.client.cleanupCtx, files, versionCommands) // The caller turns to Stat, which reports the failure.
	items := make([]*storage.Info, len(paths))
	for i, at := range paths {
		if replies[files[i]] == nil {
			continue
		}
		if n := nodeOfVersion("", replies[files[i]]); n.Size != ftpwire.Unknown && !n.InexactTime {
			items[i] = n.info(at)
		}
	}
	return items
}
