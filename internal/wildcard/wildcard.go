// Package wildcard expands the wildcards *, ? and […] in a path as a shell does. It needs nothing of the storage but listings.
package wildcard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/storage"
)

const (
	special = "*?["
	// MaxMatches is the most paths that a pattern, or any leading part of it, may match.
	MaxMatches = job.MaxOperands
	// batchSize is how many directories are read before their matches are counted.
	batchSize = 16
)

// In reports whether a path has a character that may be a wildcard.
func In(path string) bool { return strings.ContainsAny(path, special) }

// Pattern is a path with wildcards.
type Pattern struct {
	text string
	// dir is all before the first element that is not literal. It is empty, or ends in a slash.
	dir      string
	elements []element
}

// Parse takes a path for which In is true.
func Parse(path string) *Pattern {
	p := &Pattern{text: path}
	for text := range strings.SplitSeq(path, "/") {
		if e := parseElement(text); len(p.elements) == 0 && e.isLiteral() {
			p.dir += text + "/"
		} else {
			p.elements = append(p.elements, e)
		}
	}
	return p
}

// Below returns the pattern as it is from the top, if it is relative to a clean path. That path has no wildcards, whatever it holds.
func (p *Pattern) Below(dir string) *Pattern {
	if dir == "." {
		return p
	}
	return &Pattern{text: dir + "/" + p.text, dir: dir + "/" + p.dir, elements: p.elements}
}

// Dir returns the directory that all matches begin with. It is empty, or ends in a slash.
func (p *Pattern) Dir() string { return p.dir }

// Matches reports whether Expand could return a path.
func (p *Pattern) Matches(path string) bool {
	rest, ok := strings.CutPrefix(path, p.dir)
	return ok && !strings.Contains(path, "\x00") && slices.EqualFunc(p.elements, strings.Split(rest, "/"), element.matches)
}

// TooMany is the refusal of a pattern that has more than MaxMatches.
func (p *Pattern) TooMany() error {
	return &job.Error{
		Code: job.ErrUsage, Path: p.text, Cause: fmt.Sprintf("the wildcards match more than %d names", MaxMatches),
		Remedy: "narrow the pattern, or name the directory and choose its files with --include and --exclude",
	}
}

// NoMatch is the failure of a path that does not exist, and whose wildcards match nothing.
func NoMatch(path string) *job.Error {
	return &job.Error{
		Code: job.ErrNoSource, Path: path, Cause: "the source does not exist, and no name matches its wildcards",
		Remedy: "check the pattern; only a dot matches the dot at the start of a name",
	}
}

// Expander expands patterns in one place.
type Expander struct {
	// Scan lists one directory and not those in it.
	Scan storage.PathScanner
	// Workers is how many calls of Scan may overlap.
	Workers int
	// Skipped is told of each directory that a wildcard has led to, and that cannot be read. A shell passes over those too.
	Skipped func(dir string, why *job.Error) error
}

// Expand returns the paths that a pattern matches, in the order of their bytes. If the pattern's very text
// exists it is the only match, and so is the very text of an element in a directory that has such a name.
func (x *Expander) Expand(ctx context.Context, p *Pattern) ([]string, error) {
	if _, err := x.kindOf(ctx, p.text); err == nil {
		return []string{p.text}, nil
	} else if endsExpansion(ctx, err) {
		return nil, err
	}
	// Each path ends in a slash until the last element has been added.
	paths := []string{p.dir}
	for i, e := range p.elements {
		var err error
		paths, err = x.extend(ctx, p, paths, e, i)
		if err != nil {
			return nil, err
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), nil
}

// extend appends to each of some directories the names that match the pattern's element with this index.
func (x *Expander) extend(ctx context.Context, p *Pattern, dirs []string, e element, index int) (paths []string, _ error) {
	isLast, suffix := index == len(p.elements)-1, "/"
	if isLast {
		suffix = ""
	}
	for batch := range slices.Chunk(dirs, batchSize) {
		names, errs := make([][]string, len(batch)), make([]error, len(batch))
		async.Each(len(batch), x.Workers, func(i int) { names[i], errs[i] = x.namesIn(ctx, batch[i], e, isLast) })
		for i, dir := range batch {
			switch err := errs[i]; {
			case err == nil, errors.Is(err, job.ErrNoSource):
			case index == 0, endsExpansion(ctx, err):
				return nil, err
			default:
				if err := x.Skipped(dir, job.AsError(err)); err != nil {
					return nil, err
				}
			}
			for _, name := range names[i] {
				paths = append(paths, dir+name+suffix)
			}
			if len(paths) > MaxMatches {
				return nil, p.TooMany()
			}
		}
	}
	return paths, nil
}

func endsExpansion(ctx context.Context, err error) bool {
	return ctx.Err() != nil || storage.IsFatal(err) || errors.Is(err, job.ErrConnection)
}

// namesIn returns the names in a directory that match an element. If more elements follow, they may be names that do not exist.
func (x *Expander) namesIn(ctx context.Context, dir string, e element, isLast bool) ([]string, error) {
	switch {
	case !e.isLiteral():
		return x.search(ctx, dir, e, isLast)
	case !isLast:
		return []string{e.text}, nil
	}
	kind, err := x.kindOf(ctx, dir+e.text)
	namesDir := e.text == "" || e.text == "."
	switch {
	case errors.Is(err, job.ErrRefused) && namesDir: // It is a match all the same, and the job says that it cannot be read.
	case errors.Is(err, job.ErrRefused):
		return x.search(ctx, dir, e, isLast)
	case err != nil || namesDir && kind != job.Dir:
		return nil, err
	}
	return []string{e.text}, nil
}

// errEnough ends a scan that has shown what was wanted.
var errEnough = errors.New("the rest of the listing is not needed")

// kindOf returns the kind of what a path leads to.
func (x *Expander) kindOf(ctx context.Context, path string) (kind job.Kind, err error) {
	err = x.Scan(ctx, path, func(info *storage.Info) error {
		kind = info.Kind
		return errEnough
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return kind, err
}

// search reads a directory. It keeps no more names than it takes to exceed MaxMatches.
func (x *Expander) search(ctx context.Context, dir string, e element, isLast bool) (names []string, err error) {
	err = x.Scan(ctx, dir, func(info *storage.Info) error {
		name := info.Path
		mayBeDir := info.Kind != job.File && info.Kind != job.Special
		switch {
		case name == "." && info.Kind == job.Unreadable:
			failure := job.ParseDetail(info.Cause)
			failure.Path = cmp.Or(dir, ".")
			return failure
		case name == "." || strings.Contains(name, "/") || !isLast && !mayBeDir:
		case name == e.text:
			names = []string{name}
			return errEnough
		case e.matches(name) && len(names) <= MaxMatches:
			names = append(names, name)
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	return names, nil
}
