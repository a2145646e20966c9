package wildcard

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/storage/storagetest"
)

func expanderOf(backend storage.Backend) *Expander {
	return &Expander{Scan: storage.ScannerOf(backend, false), Workers: 4, Skipped: func(string, *job.Error) error { return nil }}
}

func TestRandomPatternsExpandAsInBash(t *testing.T) {
	lab.NeedProgram(t, "bash")
	top := t.TempDir()
	for _, name := range []string{"a/a", "a/b1", "a/.b", "a/ab/é", "ab/a/1", "ab/-", ".a/b", "b1", "é/a-b", "1/B", "B"} {
		check.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(top, name)), 0o755))
		check.Must(t, os.WriteFile(filepath.Join(top, name), nil, 0o644))
	}
	for name, target := range map[string]string{"b": "a", "a/1": "nowhere", "ab/b": "../b1"} {
		check.Must(t, os.Symlink(target, filepath.Join(top, name)))
	}
	terms := []string{"*", "*", "*", "?", "?", "a", "b", ".", "1", "é", "[ab]", "[!a]", "[^b]", "[a-b]", "[]a]", "[a-]", "[[:digit:]]", "[[:upper:]]", `\a`, "/", "/", "/*", "/."}
	random := rand.New(rand.NewPCG(1, 2))
	var patterns []string
	script := "shopt -s nullglob globasciiranges; GLOBIGNORE=\n"
	for len(patterns) < 1500 {
		var pattern string
		for range 1 + random.IntN(5) {
			pattern += terms[random.IntN(len(terms))]
		}
		// Versions of bash differ in what they make of a doubled slash, and in whether a wildcard matches "." and "..".
		if In(pattern) && pattern[0] != '/' && !strings.Contains(pattern, "//") && !strings.Contains(pattern, "..") && !Parse(pattern).mayMatchDots() {
			patterns = append(patterns, pattern)
			script += "echo " + pattern + "\n"
		}
	}
	bash := exec.CommandContext(t.Context(), "bash")
	bash.Dir, bash.Env, bash.Stdin = top, []string{"LC_ALL=C.UTF-8"}, strings.NewReader(script)
	output, err := bash.Output()
	check.Must(t, err)
	export, err := posix.OpenExport(top)
	check.Must(t, err)
	defer export.Close()
	matched := 0
	for i, line := range strings.Split(strings.TrimSuffix(string(output), "\n"), "\n") {
		pattern := Parse(patterns[i])
		got, err := expanderOf(export).Expand(t.Context(), pattern)
		if want := slices.Sorted(strings.FieldsSeq(line)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gives %q, and in bash %q: %v", patterns[i], got, want, err)
		}
		if slices.ContainsFunc(got, func(path string) bool { return !pattern.Matches(path) }) {
			t.Errorf("%s does not accept all of %q", patterns[i], got)
		}
		matched += min(len(got), 1)
	}
	if matched < 200 {
		t.Errorf("only %d patterns matched anything", matched)
	}
}

func (p *Pattern) mayMatchDots() bool {
	return slices.ContainsFunc(p.elements, func(e element) bool {
		afterDot, hasDot := strings.CutPrefix(e.text, ".")
		return hasDot && !e.isLiteral() && (strings.Trim(afterDot, "*") == "" || parseElement("x"+afterDot).matches("x."))
	})
}

func TestANameThatExistsIsTakenAsItIs(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{"run[1]/a": "", "run1/b": "", "x*": "", "xy": "", "n\xff": "", "n\xfe": "", "q[": ""})
	for pattern, want := range map[string]string{"run[1]/*": "run[1]/a", "x*": "x*", `x\*`: "x*", "x?": "x* xy", "n[\xff]": "n\xff", "?[": "q["} {
		got, err := expanderOf(disk).Expand(t.Context(), Parse(pattern))
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %q: %v", pattern, got, want, err)
		}
	}
}

func TestAPatternAcceptsNoOtherPath(t *testing.T) {
	for _, path := range []string{"run/../x", "run/./x", "run//x", "run/.a/x", "run/a/b/x", "run/a/y", "other/a/x", "/run/a/x", "run/a", "run/\x00/x"} {
		if Parse("run/*/x").Matches(path) {
			t.Errorf("%q is accepted", path)
		}
	}
	if Parse(".*").Matches("..") {
		t.Error(".* leads upwards")
	}
}

func TestTooManyMatchesAreRefused(t *testing.T) {
	expander := &Expander{Workers: 1, Scan: func(_ context.Context, operand string, emit func(*storage.Info) error) error {
		if operand != "" {
			return job.ErrNoSource
		}
		for i := range MaxMatches + 1 {
			if err := emit(&storage.Info{Entry: job.Entry{Path: fmt.Sprint(i)}}); err != nil {
				return err
			}
		}
		return nil
	}}
	if _, err := expander.Expand(t.Context(), Parse("*")); !errors.Is(err, job.ErrUsage) {
		t.Errorf("got %v", err)
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("a*[!b-d][[:alpha:]]\\", "axeé\\")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		if parseElement(pattern).matches(name) && name != pattern && !parseElement(pattern+"*").matches(name) && !strings.HasSuffix(pattern, `\`) {
			t.Errorf("%q matches %q, and with a further star it does not", pattern, name)
		}
	})
}
