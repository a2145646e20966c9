package filter

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
)

// tree is a directory on which rsync and a Filter are compared.
type tree struct {
	dir string
	// paths has parents before their children, and a slash after a directory.
	paths []string
}

func newTree(t *testing.T) *tree {
	lab.NeedProgram(t, "rsync")
	tr := &tree{dir: t.TempDir()}
	files := []string{"c", "b.o", ".a", "*", "[a]", `a\b`, "{a,b}", "-", "]", ":", "Q 7", "é", "\xff"}
	var grow func(dir string, dirs ...string)
	grow = func(dir string, dirs ...string) {
		for _, name := range slices.Concat(files, []string{"a", "b", "ab"}) {
			if !slices.Contains(dirs, name) {
				check.Must(t, os.WriteFile(filepath.Join(tr.dir, dir, name), nil, 0o644))
				tr.paths = append(tr.paths, dir+name)
				continue
			}
			check.Must(t, os.Mkdir(filepath.Join(tr.dir, dir, name), 0o755))
			tr.paths = append(tr.paths, dir+name+"/")
			grow(dir+name+"/", dirs[:len(dirs)-1]...)
		}
	}
	grow("", "a", "b", "ab")
	return tr
}

func (tr *tree) keptByRsync(t check.T, rules []job.Rule) map[string]bool {
	args := []string{"--recursive", "--dry-run", "--8-bit-output", "--out-format=>%n"}
	for _, r := range rules {
		sign := "-"
		if r.Include {
			sign = "+"
		}
		args = append(args, "--filter="+sign+" "+r.Pattern)
	}
	cmd := exec.Command("rsync", append(args, tr.dir+"/", tr.dir+"-copy")...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("rsync %q: %v: %s", args, err, out)
	}
	kept := map[string]bool{}
	for line := range strings.SplitSeq(string(out), "\n") {
		if name, ok := strings.CutPrefix(line, ">"); ok {
			kept[name] = true
		}
	}
	return kept
}

func (tr *tree) compare(t check.T, rules []job.Rule) {
	f, err := Compile(rules)
	check.Must(t, err)
	kept := tr.keptByRsync(t, rules)
	for _, entry := range tr.paths {
		name, isDir := strings.CutSuffix(entry, "/")
		if parent, _ := job.Split(name); parent != "." && !kept[parent+"/"] {
			continue
		}
		if got := f.Excludes(name, isDir); got == kept[entry] {
			t.Fatalf("rules %+v exclude %q: %t, unlike in rsync", rules, entry, got)
		}
	}
}

// pattern blurs a part of a real path, so that most patterns nearly match.
func (tr *tree) pattern(t *rapid.T) string {
	wild := rapid.SampledFrom([]string{
		"*", "**", "?", "***", "", "/", "**/", "/**", `\`, `\*`, `\\`, "[ab]", "[!a]", "[^b-c]", "[]a]", "[a-]",
		"[a/]", "[c-a]", `[\]-b]`, "[a-b-z]", "[[:alpha:]]", "[![:punct:]]", "[[:upper:][:space:]-a]", "[[:a]", "[\x80-\xff]",
	})
	names := strings.SplitAfter(rapid.SampledFrom(tr.paths).Draw(t, "path"), "/")
	model := strings.Join(names[rapid.IntRange(0, len(names)-1).Draw(t, "skip"):], "")
	pattern := rapid.SampledFrom([]string{"", "", "/", "**/", "*", "/**"}).Draw(t, "start")
	for i := range len(model) {
		if rapid.IntRange(0, 3).Draw(t, "blur") == 3 {
			pattern += wild.Draw(t, "wildcard")
		} else {
			pattern += model[i : i+1]
		}
	}
	return pattern + rapid.SampledFrom([]string{"", "", "", "/", "*", "**", "/***", "***", "/***/"}).Draw(t, "end")
}

func TestExamplesAgreeWithRsync(t *testing.T) {
	tr := newTree(t)
	for _, example := range examples {
		if example.pattern != "" {
			tr.compare(t, excluding(example.pattern))
		}
	}
}

func TestRandomRulesAgreeWithRsync(t *testing.T) {
	tr := newTree(t)
	patterns := rapid.Custom(tr.pattern).Filter(func(pattern string) bool {
		_, err := Compile(excluding(pattern))
		return pattern != "" && err == nil
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := excluding(rapid.SliceOfN(patterns, 1, 4).Draw(t, "patterns")...)
		for i := range len(rules) - 1 {
			rules[i].Include = rapid.Bool().Draw(t, "include")
		}
		// With no directory pruned, the rules are tried on every file.
		if rapid.Bool().Draw(t, "keep directories") {
			rules = slices.Insert(rules, 0, job.Rule{Include: true, Pattern: "*/"})
		}
		tr.compare(t, rules)
	})
}
