package filter

import (
	"path"
	"slices"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func excluding(patterns ...string) (rules []job.Rule) {
	for _, pattern := range patterns {
		rules = append(rules, job.Rule{Pattern: pattern})
	}
	return rules
}

// examples give paths that a pattern matches and misses. A final slash marks a
// directory.
var examples = []struct {
	pattern      string
	hits, misses []string
}{
	{"a", []string{"a", "a/", "b/a"}, []string{"ba", "a/b"}},
	{"/a", []string{"a"}, []string{"b/a"}},
	{"a/", []string{"a/", "b/a/"}, []string{"a"}},
	{"a/b", []string{"a/b", "c/a/b"}, []string{"b", "ca/b", "a/b/c"}},
	{"*", []string{"a", ".a", "a/b"}, []string{"./"}},
	{"*.o", []string{".o", "a/b.o"}, []string{"a.o/b"}},
	{"a/*/b", []string{"a/c/b", "d/a/c/b"}, []string{"a/b", "a/c/d/b"}},
	{"/a/**/b", []string{"a/c/b", "a/c/d/b"}, []string{"a/b", "d/a/c/b"}},
	{"**/b", []string{"b", "a/c/b"}, []string{"ab"}},
	{"a**b", []string{"ab", "c/a/c/b"}, []string{"ca/b"}},
	{"a/**", []string{"a/b", "c/a/b/c"}, []string{"a/"}},
	{"a/***", []string{"a/", "a/b", "c/a/b/c"}, []string{"a", "ab/"}},
	{"/a?b", []string{"a\xffb", "a\nb"}, []string{"a/b", "aéb"}},
	{"[a-c][!a-c][^x]", []string{"bdy"}, []string{"bby", "bdx"}},
	{"[]-]", []string{"]", "-"}, []string{"a"}},
	{"[[:digit:][:upper:]]", []string{"7", "Q"}, []string{"q", ":"}},
	{"[[:a]", []string{"[", ":", "a"}, []string{"b"}},
	{"[c-a]", []string{"c"}, []string{"a", "b"}},
	{`a\b`, []string{`a\b`}, []string{"ab"}},
	{`a\b*`, []string{"ab"}, []string{`a\b`}},
	{`\*`, []string{"*"}, []string{"a"}},
	{"{a,b}*", []string{"{a,b}"}, []string{"a"}},
	{"/", nil, []string{"a", "a/"}},
	{"", nil, []string{"a"}},
	{strings.Repeat("?", 64) + "*" + strings.Repeat("?", 64),
		[]string{strings.Repeat("a", 128), strings.Repeat("a", 200)}, []string{strings.Repeat("a", 127)}},
}

func TestPatterns(t *testing.T) {
	for _, example := range examples {
		f, err := Compile(excluding(example.pattern))
		check.Must(t, err)
		for i, name := range slices.Concat(example.hits, example.misses) {
			if got := f.Excludes(strings.CutSuffix(name, "/")); got != (i < len(example.hits)) {
				t.Errorf("%q excludes %q: %t", example.pattern, name, got)
			}
		}
	}
}

func TestFirstMatchWins(t *testing.T) {
	f, err := Compile([]job.Rule{{Pattern: "old.c"}, {Include: true, Pattern: "*.c"}, {Pattern: "*"}})
	check.Must(t, err)
	for name, want := range map[string]bool{"old.c": true, "new.c": false, "new.o": true} {
		if got := f.Excludes(name, false); got != want {
			t.Errorf("%s is excluded: %t", name, got)
		}
	}
	if n := testing.AllocsPerRun(10, func() { f.Excludes("a/new.c", false) }); n > 0 {
		t.Errorf("%v allocations for a match", n)
	}
}

func TestNoRulesExcludeNothing(t *testing.T) {
	for _, f := range []*Filter{nil, {}} {
		if f.Excludes("a", false) {
			t.Errorf("%v excludes a file", f)
		}
	}
}

func TestBadRules(t *testing.T) {
	for _, pattern := range []string{"a[b", "[]", "[!", "[[:alpha:]", "[[:colour:]]", `*\`, `[a-\`} {
		_, err := Compile(excluding("fine", pattern))
		check.Error(t, err, job.ErrUsage, pattern)
	}
	longest := strings.Repeat("?", maxPattern)
	_, err := Compile(excluding(longest + "?"))
	check.Error(t, err, job.ErrUsage, "???", "4096")
	_, err = Compile(slices.Repeat(excluding("a"), maxRules+1))
	check.Error(t, err, job.ErrUsage, "limit")
	_, err = Compile(slices.Repeat(excluding(longest), maxTotalBytes/maxPattern+1))
	check.Error(t, err, job.ErrUsage, "limit")
}

// A matcher that backtracks would never finish this.
func TestLargestPatternsOnTheLongestPath(t *testing.T) {
	name := strings.Repeat("a", job.MaxPath)
	f, err := Compile(excluding(strings.Repeat("*a", 2000)+"[b]", strings.Repeat("**a", 1300)+"[b]", strings.Repeat("?", maxPattern)))
	check.Must(t, err)
	if f.Excludes(name, false) || !f.Excludes(name[1:]+"b", false) || !f.Excludes(name[:maxPattern], false) {
		t.Error("wrong match")
	}
}

func FuzzPattern(f *testing.F) {
	for _, example := range examples {
		f.Add(example.pattern, example.misses[0])
	}
	f.Fuzz(func(t *testing.T, pattern, name string) {
		filter, err := Compile(excluding(pattern))
		if err != nil {
			check.Error(t, err, job.ErrUsage)
			return
		}
		if !job.ValidPath(name) || name == "." {
			return
		}
		got := filter.Excludes(name, false)
		if got && !filter.Excludes(name, true) {
			t.Error("matches the file but not the directory")
		}
		// The standard library has the same rules for simple patterns.
		exotic := func(r rune) bool { return r > 127 || r == '[' || r == '\\' }
		if strings.ContainsFunc(pattern+name, exotic) || strings.Contains(pattern, "/") || strings.Contains(pattern, "**") {
			return
		}
		if want, _ := path.Match(pattern, path.Base(name)); got != want {
			t.Errorf("got %t, but path.Match gives %t", got, want)
		}
	})
}
