package backends

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/lab"
	"haul/internal/lab/check"
	"haul/internal/run"
)

// plant makes a small tree whose names are likely to meet those of another. Each file holds its own path.
func plant(t *testing.T, random *rand.Rand, dir string, depth int) {
	check.Must(t, os.MkdirAll(dir, 0o755))
	for _, name := range []string{"x", "y", "\xff"} {
		path := dir + "/" + name
		switch kind := random.IntN(7); {
		case kind < 3 && depth > 0:
			plant(t, random, path, depth-1)
		case kind < 6:
			check.Must(t, os.WriteFile(path, []byte(path), 0o644))
		}
	}
}

func describeTree(t *testing.T, top string) map[string]string {
	tree := make(map[string]string)
	check.Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		contents, _ := os.ReadFile(path)
		if err == nil {
			tree[path[len(top):]] = fmt.Sprint(entry.Type(), " ", string(contents))
		}
		return err
	}))
	return tree
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// randomCopy returns a job without its destination, and rsync's arguments for the same.
func randomCopy(t *testing.T, random *rand.Rand) (j run.Job, args []string) {
	j = run.Job{Mode: job.Copy, Dirs: job.SkipDirs, MissingFailsAlone: true, FirstWins: true, KeepNamedLinks: true, Checksum: true, NoFsync: true}
	args = []string{"-lc", "--no-inc-recursive"}
	j.Relative = random.IntN(2) == 0
	if j.Relative {
		args = append(args, "-R")
	}
	switch random.IntN(6) {
	case 0:
	case 1:
		j.Dirs, args = job.ShallowDirs, append(args, "-d")
	default:
		j.Recursive, args = true, append(args, "-r")
	}
	if (j.Recursive || j.Dirs == job.ShallowDirs) && random.IntN(3) > 0 {
		deletion := pick(random, "--delete", "--delete-excluded")
		j.Delete, j.DeleteExcluded, j.MaxDelete = deletion == "--delete", deletion == "--delete-excluded", new(int64(1000))
		args = append(args, deletion)
	}
	var rules filter.Parser
	for range random.IntN(3) {
		rule := pick(random, "- ", "- ", "+ ", "P ", "H ") + pick(random, "x", "/y", "x/y", "old", "/a")
		check.Must(t, rules.AddRule(rule))
		args = append(args, "--filter", rule)
	}
	j.Rules = rules.Rules
	for range 1 + random.IntN(3) {
		source := pick(random, "a", "b", "a", "b", "link") + pick(random, "", "/.", "/x", "/x/.", "/x/y", "/./x", "/./y/x")
		if _, err := os.Stat(source); err == nil {
			j.Sources, args = append(j.Sources, run.Location{Path: source}), append(args, source)
		}
	}
	return j, args
}

func TestOperandsMeanWhatTheyDoInRsync(t *testing.T) {
	lab.NeedProgram(t, "rsync")
	runner := &run.Runner{Backends: All()}
	for seed := range uint64(30) {
		t.Chdir(t.TempDir())
		random := rand.New(rand.NewPCG(seed, 0))
		plant(t, random, "a", 2)
		plant(t, random, "b", 2)
		check.Must(t, os.Symlink("b", "link"))
		for _, dir := range []string{"", "/a", "/b", "/a/x"} {
			for _, dest := range []string{"ours", "theirs"} {
				check.Must(t, errors.Join(os.MkdirAll(dest+dir, 0o755), os.WriteFile(dest+dir+"/old", nil, 0o644)))
			}
		}
		j, args := randomCopy(t, random)
		if len(j.Sources) == 0 {
			continue
		}
		j.Dest = run.Location{Path: "ours"}
		_, ourErr := runner.Run(t.Context(), j, run.Caller{})
		output, theirErr := exec.CommandContext(t.Context(), "rsync", append(args, "theirs")...).CombinedOutput()
		// A directory is in a file's way. The two leave it in different states, and rsync removes it even if it is protected.
		if ourErr != nil && (theirErr != nil || slices.Contains(j.Rules, job.Rule{Pattern: "x", Side: job.DestSide})) {
			continue
		}
		if ours, theirs := describeTree(t, "ours"), describeTree(t, "theirs"); ourErr != nil || theirErr != nil || !maps.Equal(ours, theirs) {
			t.Errorf("seed %d: rsync %s\nhaul:  %q %v\nrsync: %q %s", seed, strings.Join(args, " "), ours, ourErr, theirs, output)
		}
	}
}
