package settle

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// followRig makes the passes of a watch in a synctest bubble. The bubble's clock is far behind the kernel's, so no file ever settles.
type followRig struct {
	t    *testing.T
	dir  string
	spec *job.Spec
}

func inFollowRig(t *testing.T, test func(r followRig)) {
	dir := t.TempDir()
	spec := &job.Spec{Mode: job.Sync, Recursive: true, Settle: time.Second, FollowEvery: time.Second, Operands: []job.Operand{{Path: dir, Name: "."}}}
	synctest.Test(t, func(t *testing.T) {
		tracks.byFile = nil // Another test's file may have had the same inode.
		test(followRig{t, dir, spec})
	})
}

func (r followRig) append(name, text string) {
	f, err := os.OpenFile(filepath.Join(r.dir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	check.Must(r.t, err)
	_, err = f.WriteString(text)
	check.Must(r.t, err)
	check.Must(r.t, f.Close())
}

// pass lets some time go by, and returns the size of each file that is offered then.
func (r followRig) pass(after time.Duration) map[string]int64 {
	time.Sleep(after)
	source, err := posix.Local().OpenSource(r.t.Context(), r.spec, nil)
	check.Must(r.t, err)
	source = NewSource(r.t.Context(), posix.Local(), r.spec, source)
	defer source.Close()
	offered := make(map[string]int64)
	check.Must(r.t, source.Scan(r.t.Context(), func(item *storage.Info) error {
		if item.Kind == job.File {
			offered[item.Path] = item.Size
		}
		return nil
	}))
	return offered
}

func TestAWatchFollowsLogsAndNothingElse(t *testing.T) {
	inFollowRig(t, func(r followRig) {
		files := map[string]string{
			"run.log": "\x00binary", "slurm-7.out": "step\n", "log.solver": "step\n", "history.csv": "1,2\n",
			"field.out": "\x00binary", "dump.h5": "text", "piece.vtu": "<VTKFile>", "member.log": "step\n", "set.visit": "member.log\n",
		}
		growAll := func(after time.Duration) []string {
			for name, text := range files {
				r.append(name, text)
			}
			return slices.Sorted(maps.Keys(r.pass(after)))
		}
		if got := slices.Concat(growAll(0), growAll(time.Second)); len(got) > 0 {
			t.Errorf("%q were offered before they were seen only to grow", got)
		}
		if got, want := growAll(time.Second), []string{"log.solver", "run.log", "slurm-7.out"}; !slices.Equal(got, want) {
			t.Errorf("offered are %q, want %q", got, want)
		}
		growAll(trickleTime)
		if got, want := growAll(time.Second), []string{"history.csv", "log.solver", "run.log", "slurm-7.out"}; !slices.Equal(got, want) {
			t.Errorf("after a minute of slow growth, offered are %q, want %q", got, want)
		}
		r.spec.FollowEvery = 0
		if got := growAll(time.Second); len(got) > 0 {
			t.Errorf("a job that is no watch offered %q", got)
		}
	})
}

func TestALogKeepsItsStateUntilTheNextIsDue(t *testing.T) {
	inFollowRig(t, func(r followRig) {
		for i, step := range []struct {
			after time.Duration
			want  int64
		}{{0, 0}, {0, 0}, {time.Second, 3}, {time.Second / 2, 3}, {time.Second / 2, 5}} {
			r.append("run.log", "x")
			if got := r.pass(step.after)["run.log"]; got != step.want {
				t.Errorf("pass %d offered %d bytes, want %d", i, got, step.want)
			}
		}
	})
}

func TestALogThatIsRewrittenWaits(t *testing.T) {
	inFollowRig(t, func(r followRig) {
		text := ""
		for _, first := range "abcdef" {
			text += "more"
			check.Must(t, os.WriteFile(filepath.Join(r.dir, "status.log"), []byte(string(first)+text), 0o644))
			if got := r.pass(time.Second); len(got) > 0 {
				t.Errorf("offered is %v", got)
			}
		}
	})
}
