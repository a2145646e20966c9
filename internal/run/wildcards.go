package run

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/remote"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wildcard"
	"haul/internal/wire"
)

// isPattern reports whether a source may have wildcards for haul to expand. Those of a local path are the shell's business.
func isPattern(source Location) bool { return !source.IsLocal() && wildcard.In(source.Path) }

func (t task) hasWildcards() bool { return !t.literal && slices.ContainsFunc(t.Sources, isPattern) }

// expandWildcards returns the task with the matches of its sources in their place. A pattern without
// a match is an error, unless MissingFailsAlone leaves it to the job. Without wildcards it reaches no host.
func (t task) expandWildcards(ctx context.Context) (task, error) {
	if !t.hasWildcards() {
		return t, nil
	}
	if err := t.checkSettings(); err != nil {
		return t, err
	}
	t.rememberPasswords()
	matches, err := t.findMatches(ctx)
	if err != nil {
		return t, err
	}
	var sources []Location
	for _, source := range t.Sources {
		paths := matches[source.Path]
		switch {
		case len(paths) > 0:
			for _, match := range paths {
				sources = append(sources, source.At(match))
			}
		case isPattern(source) && !t.MissingFailsAlone:
			return t, wildcard.NoMatch(source.String())
		default:
			sources = append(sources, source)
		}
	}
	t.Sources, t.literal = sources, true
	return t, nil
}

// expandToOne is expandWildcards for a request that takes a single source.
func (t task) expandToOne(ctx context.Context) (task, error) {
	expanded, err := t.expandWildcards(ctx)
	if found := expanded.Sources; err == nil && len(found) > len(t.Sources) {
		return t, &job.Error{
			Code: job.ErrUsage, Path: t.Sources[0].String(),
			Cause:  fmt.Sprintf("the command takes one source, and the wildcards match %d, such as %s and %s", len(found), found[0].Path, found[1].Path),
			Remedy: "narrow the pattern, or run one command for each",
		}
	}
	return expanded, err
}

// expandForRun expands the sources of a copy, a sync or a verification.
func (t task) expandForRun(ctx context.Context) (task, error) {
	if t.Mode == job.Copy && !t.Selected {
		return t.expandWildcards(ctx)
	}
	return t.expandToOne(ctx)
}

// expandForListing makes the matches of a listing's source its selection, so that one request lists them all.
// The source becomes the directory before the first wildcard. The caller closes the selection, unless that is nil.
func (t task) expandForListing(ctx context.Context) (_ task, matches *filter.Selection, err error) {
	expanded, err := t.expandWildcards(ctx)
	if err != nil || t.Sets || slices.Equal(expanded.Sources, t.Sources) {
		return expanded, nil, err
	}
	dir := wildcard.Parse(t.Sources[0].Path).Dir()
	matches = new(filter.Selection)
	for _, match := range expanded.Sources {
		below := path.Clean(strings.TrimPrefix(match.Path, dir))
		if err := matches.Add(below); err != nil {
			matches.Close()
			return t, nil, err
		}
	}
	expanded.Sources, expanded.selection = []Location{t.Sources[0].At(dir)}, matches
	return expanded, matches, nil
}

// rememberPasswords has the user asked only once, though the task logs in to an FTP server again after the expansion.
func (t *task) rememberPasswords() {
	ask := t.AskPassword
	if ask == nil {
		return
	}
	// The ends of a task log in one after the other.
	answers := make(map[string]string)
	t.AskPassword = func(user string) (string, error) {
		if password, known := answers[user]; known {
			return password, nil
		}
		password, err := ask(user)
		if err == nil && t.Sources[0].IsForeign() {
			answers[user] = password
		}
		return password, err
	}
}

// findMatches maps each source that is a pattern to its matches. It holds a server to the patterns.
func (t task) findMatches(ctx context.Context) (map[string][]string, error) {
	// The operation has the job's own mode and destination, so that it logs in as the job will.
	o := t.newRequest(&job.Spec{Mode: t.Mode, DryRun: t.DryRun})
	if !t.Dest.IsLocal() {
		o.dest = &endpoint{Location: t.Dest, op: o}
	}
	matches, spec := make(map[string][]string), new(job.Spec)
	var patterns []*wildcard.Pattern
	for _, source := range t.Sources {
		if _, repeated := matches[source.Path]; isPattern(source) && !repeated {
			matches[source.Path] = nil
			patterns = append(patterns, wildcard.Parse(source.Path))
			spec.Operands = append(spec.Operands, job.Operand{Path: source.Path, Name: job.Unnamed})
		}
	}
	count := 0
	collect := func(e job.FileEvent) error {
		if e.Type == job.FileNotice {
			o.emit(job.Event{Type: job.Notice, Path: e.Path, Detail: e.Detail})
		}
		if e.Type != job.FileMatched {
			return nil
		}
		if e.Operand < 0 || e.Operand >= len(patterns) || !patterns[e.Operand].Matches(e.Path) {
			return job.Violation("it offered %q, which the wildcards do not match", e.Path)
		}
		count++
		if count > wildcard.MaxMatches {
			return patterns[e.Operand].TooMany()
		}
		pattern := spec.Operands[e.Operand].Path
		matches[pattern] = append(matches[pattern], e.Path)
		return nil
	}
	var tooOld bool
	err := o.askSource(ctx, o.whileBusy, func(backend storage.Backend) error {
		return remote.MatchHere(ctx, storage.ScannerOf(backend, false), remote.MatchWorkers, spec, collect)
	}, func(s *session.Session) error {
		_, err := remote.OperateOnFiles(ctx, s, job.FileRequest{Operation: job.MatchFiles}, spec, collect)
		tooOld = s.Welcomed() && !s.PeerHas(wire.FeatureFiles)
		return err
	})
	if tooOld {
		err = remote.MatchHere(ctx, o.scanServer, 1, spec, collect)
	}
	return matches, err
}

// scanServer is a storage.PathScanner that takes one request for each directory of the source's server.
func (o *operation) scanServer(ctx context.Context, operand string, emit func(*storage.Info) error) error {
	return o.askSource(ctx, o.whileBusy, nil, func(s *session.Session) error {
		return remote.List(ctx, s, storage.PathSpec(operand, false), nil, func(e *job.Entry) error { return emit(&storage.Info{Entry: *e}) })
	})
}
