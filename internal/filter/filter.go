// Package filter decides which paths a job covers: --include and --exclude
// rules, with rsync's meaning, and the list that --files-from gives.
package filter

import (
	"errors"
	"fmt"
	"strings"

	"haul/internal/job"
)

// A server compiles its clients' patterns, so these limits bound the memory
// that a filter takes and the work that it does for each byte of a path.
const (
	maxRules      = 4096
	maxPattern    = 4096
	maxTotalBytes = 128 << 10
)

// Filter is a compiled list of rules. It is safe for concurrent use.
type Filter struct {
	// rules are those that Excludes applies. destRules are those that may apply at the destination.
	rules, destRules []rule
}

// Compile checks rules and prepares them for matching. Like rsync it ignores an
// empty pattern. It refuses a malformed one, which rsync would never match.
func Compile(rules []job.Rule) (*Filter, error) {
	total := 0
	for _, r := range rules {
		if len(r.Pattern) > maxPattern {
			return nil, badPattern(r.Pattern[:40]+"...", fmt.Sprintf("is longer than %d bytes", maxPattern), "shorten it")
		}
		total += len(r.Pattern)
	}
	if len(rules) > maxRules || total > maxTotalBytes {
		return nil, &job.Error{
			Code: job.ErrUsage,
			Cause: fmt.Sprintf("%d patterns of %d bytes in all are over the limit of %d patterns and %d bytes",
				len(rules), total, maxRules, maxTotalBytes),
			Remedy: "use wildcards, or list the files with --files-from",
		}
	}
	f := &Filter{}
	for _, r := range rules {
		if r.Pattern == "" {
			continue
		}
		compiled, err := compileRule(r)
		if err != nil {
			remedy := `put a backslash before a "[" or a backslash that stands for itself`
			if errors.Is(err, errClassName) {
				remedy = "use a name such as [:alpha:], [:digit:] or [:space:]"
			}
			return nil, badPattern(r.Pattern, err.Error(), remedy)
		}
		if r.Side != job.DestSide {
			f.rules = append(f.rules, compiled)
		}
		if r.Side != job.SourceSide {
			f.destRules = append(f.destRules, compiled)
		}
	}
	return f, nil
}

// Protection returns the filter that excludes what a job must not delete. It is nil if there is no such thing.
func (f *Filter) Protection(deleteExcluded bool) *Filter {
	var rules []rule
	for _, r := range f.destRules {
		if !deleteExcluded || r.side == job.DestSide {
			rules = append(rules, r)
		}
	}
	if len(rules) == 0 {
		return nil
	}
	return &Filter{rules: rules}
}

// AtSource returns the rules that decide what is copied, in a form that any haul understands.
func AtSource(rules []job.Rule) (plain []job.Rule) {
	for _, r := range rules {
		if r.Side != job.DestSide {
			plain = append(plain, job.Rule{Include: r.Include, Pattern: r.Pattern})
		}
	}
	return plain
}

func badPattern(pattern, fault, remedy string) error {
	return &job.Error{Code: job.ErrUsage, Path: pattern, Cause: "the pattern " + fault, Remedy: remedy}
}

// Excludes reports whether the first rule that matches path excludes it. It does
// not judge the path's parents: the caller prunes excluded directories. The top
// of the tree is never excluded, and a nil Filter excludes nothing.
func (f *Filter) Excludes(path string, isDir bool) bool {
	if f == nil || path == "." {
		return false
	}
	for i := range f.rules {
		if r := &f.rules[i]; r.matches(path, isDir) {
			return !r.include
		}
	}
	return false
}

// ExcludesBelow reports whether a scan of the directory top would not come to a path below it,
// because that path is excluded, or a directory on the way is.
func (f *Filter) ExcludesBelow(top, below string, isDir bool) bool {
	for ; below != "."; below, _ = job.Split(below) {
		if f.Excludes(job.Join(top, below), isDir) {
			return true
		}
		isDir = true
	}
	return false
}

// ExcludesMember is Excludes for a file that is not reached by a scan. The first rule that matches the file decides.
// If none does, the file is excluded if any directory above it is.
func (f *Filter) ExcludesMember(path string) bool {
	for isDir := false; path != "."; isDir = true {
		for i := range f.rules {
			if r := &f.rules[i]; r.matches(path, isDir) {
				if !r.include || !isDir {
					return !r.include
				}
				break
			}
		}
		path, _ = job.Split(path)
	}
	return false
}

type rule struct {
	include bool
	side    job.Side
	dirOnly bool
	// elements is how many of a path's last elements the pattern is matched against. Zero means the whole path.
	elements int
	// slashBefore lets "**/x" match an x at the top, and slashAfter lets
	// "x/***" match the directory x, by adding a slash to the path.
	slashBefore, slashAfter bool
	// suffix is plain text that every match ends with. It is the whole pattern
	// if glob is nil.
	suffix string
	glob   *glob
}

func compileRule(source job.Rule) (rule, error) {
	r := rule{include: source.Include, side: source.Side}
	pattern := source.Pattern
	if pattern != "/" {
		pattern, r.dirOnly = strings.CutSuffix(pattern, "/")
	}
	r.slashBefore = strings.HasPrefix(pattern, "**")
	r.slashAfter = strings.HasSuffix(pattern, "***")
	pattern, anchored := strings.CutPrefix(pattern, "/")
	anyDepth := strings.Contains(pattern, "**")
	if !anchored && !anyDepth {
		r.elements = strings.Count(pattern, "/") + 1
	}
	// Without a wildcard, a backslash is an ordinary byte.
	if !strings.ContainsAny(pattern, "*?[") {
		r.suffix = pattern
		return r, nil
	}
	// The suffix holds no slash, since a slash in the pattern may match one that slashBefore or slashAfter adds.
	r.suffix = pattern[strings.LastIndexAny(pattern, `*?]\/`)+1:]
	var err error
	r.glob, err = compileGlob(pattern, anyDepth && !anchored)
	return r, err
}

func (r *rule) matches(path string, isDir bool) bool {
	if r.dirOnly && !isDir {
		return false
	}
	if !strings.HasSuffix(path, r.suffix) {
		return false
	}
	if r.elements > 0 {
		var ok bool
		path, ok = lastElements(path, r.elements)
		if !ok {
			return false
		}
	}
	if r.glob == nil {
		return path == r.suffix
	}
	return r.glob.matches(slashIf(r.slashBefore), path, slashIf(r.slashAfter && isDir))
}

// lastElements returns the last n elements of path, if it has that many.
func lastElements(path string, n int) (string, bool) {
	cut := len(path)
	for range n {
		if cut < 0 {
			return "", false
		}
		cut = strings.LastIndexByte(path[:cut], '/')
	}
	return path[cut+1:], true
}

func slashIf(wanted bool) string {
	if wanted {
		return "/"
	}
	return ""
}
