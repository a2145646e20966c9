package fileops_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/fileops"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
	"haul/internal/storage/storagetest"
)

var (
	remove = job.FileRequest{Operation: job.RemoveFiles}
	move   = job.FileRequest{Operation: job.MoveFiles}
)

// run returns a line for each event. A move takes its last path as the destination.
func run(t testing.TB, backend storage.Backend, request job.FileRequest, paths ...string) (lines []string, _ job.FileTotals, _ error) {
	spec := &job.Spec{Recursive: true}
	if request.Operation == job.MoveFiles {
		paths, spec.Dest = paths[:len(paths)-1], paths[len(paths)-1]
	}
	for _, path := range paths {
		spec.Operands = append(spec.Operands, job.Operand{Path: path})
	}
	totals, err := fileops.Run(t.Context(), backend, request, spec, func(e job.FileEvent) error {
		if e.Type == job.FileCounted {
			e.Detail = fmt.Sprint(e.Size, " in ", e.Files)
		}
		lines = append(lines, e.Path+": "+e.Detail)
		return nil
	})
	return lines, totals, err
}

// output is a simulation's output in the directory run, beside a file that stays.
func output() storagetest.Files {
	files := storagetest.Files{"other": "stays"}
	for name, text := range enginetest.Output(1, 3) {
		files["run/"+name] = text
	}
	return files
}

func wantNames(t *testing.T, disk *storagetest.Memory, want ...string) {
	t.Helper()
	if got := slices.Sorted(maps.Keys(disk.Files())); !slices.Equal(got, want) {
		t.Errorf("the storage holds %q, want %q", got, want)
	}
}

func TestNoPowerCutLeavesARootOverMissingMembers(t *testing.T) {
	for _, operands := range []string{"run", "run/step1 run/step0 run/mesh.vtu run/dump run/dump.pvd run/flow.pvd run/log"} {
		before := output()
		disk := storagetest.NewMemory().Put(1, before)
		var cuts atomic.Uint64
		disk.Before = func(op storagetest.Op) error {
			for i := 0; i < 8 && !op.OnlyReads(); i++ {
				found := disk.AfterPowerCut(storagetest.PowerCut{Names: 0.5, Seed: cuts.Add(1)}).Files()
				if broken := enginetest.BrokenPromise(found, before, storagetest.Files{"other": "stays"}); broken != "" {
					t.Errorf("rm %s, before %v: %s", operands, op, broken)
				}
			}
			return nil
		}
		_, totals, err := run(t, disk, remove, strings.Fields(operands)...)
		if err != nil || !totals.Durable || totals.Files != int64(len(before)-1) || cuts.Load() == 0 {
			t.Fatalf("rm %s: %+v, %v", operands, totals, err)
		}
		left := disk.AfterPowerCut(storagetest.PowerCut{}).Files()
		delete(left, "run/")
		if len(left) != 1 {
			t.Errorf("after rm %s and a power cut there is %v", operands, left)
		}
	}
}

func failing(name, path string) func(storagetest.Op) error {
	return func(op storagetest.Op) error {
		if op.Name == name && op.Path == path {
			return errors.New("injected")
		}
		return nil
	}
}

func TestAnEntryFailsAloneAndARootKeepsItsMembers(t *testing.T) {
	for _, c := range []struct{ op, path, left string }{
		{"Remove", "run/log", "run/log"},
		{"Stat", "run/log", "run/log"},
		{"List", "run/dump/ranks", "run/dump/ranks/p0.vtu run/dump/ranks/p1.vtu run/dump/ranks/p2.vtu"},
		{"Remove", "run/step0/data.pvd", "run/mesh.vtu run/step0/data.pvd run/step0/p0.vtu run/step0/p1.vtu run/step0/p2.vtu"},
	} {
		disk := storagetest.NewMemory().Put(1, output())
		disk.Before = failing(c.op, c.path)
		lines, _, err := run(t, disk, remove, "run")
		if !errors.Is(err, job.ErrPartial) || !slices.Contains(lines, c.path+": injected") {
			t.Errorf("%v: %v, %q", c, err, lines)
		}
		wantNames(t, disk.AfterPowerCut(storagetest.PowerCut{}), strings.Fields("other "+c.left)...)
	}
}

func TestARefusedRootKeepsItsMembers(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{
		"a/outer.pvd": enginetest.Root(1, "step/p.vtu"), "a/step/p.vtu": "p", "a/step/inner.pvd": enginetest.Root(1, "../../b/q.vtu"), "b/q.vtu": "q", "b/log": "",
	})
	if lines, _, err := run(t, disk, remove, "a/step", "b"); !errors.Is(err, job.ErrPartial) || len(lines) != 2 {
		t.Errorf("%v, %q", err, lines)
	}
	wantNames(t, disk, "a/outer.pvd", "a/step/inner.pvd", "a/step/p.vtu", "b/q.vtu")
}

func TestMovesAndNewDirectoriesAreDurable(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{"a/one": "1", "b/dir/two": "2"})
	_, _, err := run(t, disk, job.FileRequest{Operation: job.MakeDirs, Parents: true}, "c/d", "e")
	check.Must(t, err)
	_, _, err = run(t, disk, move, "a/one", "b/dir", "c/d")
	check.Must(t, err)
	wantNames(t, disk.AfterPowerCut(storagetest.PowerCut{}), "a/", "b/", "c/d/dir/two", "c/d/one", "e/")
}

func TestCountReportsDepthFirst(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{"t/a/x/1": "1", "t/a/y/2": "22", "t/b/z/3": "333", "t/4": "4444"})
	disk.Link("t/4", "u/again")
	for depth, want := range map[int]string{
		-1: "t/a/x: 1 in 1, t/a/y: 2 in 1, t/a: 3 in 2, t/b/z: 3 in 1, t/b: 3 in 1, t: 10 in 4, u: 0 in 0",
		1:  "t/a: 3 in 2, t/b: 3 in 1, t: 10 in 4, u: 0 in 0",
		0:  "t: 10 in 4, u: 0 in 0",
	} {
		lines, _, err := run(t, disk, job.FileRequest{Operation: job.CountFiles, Depth: depth}, "t", "u")
		if got := strings.Join(lines, ", "); err != nil || got != want {
			t.Errorf("depth %d: %s, %v", depth, got, err)
		}
	}
}

func TestAMemberIsKnownThroughSymlinks(t *testing.T) {
	t.Chdir(t.TempDir())
	check.Must(t, os.Mkdir("run42", 0o755))
	for name, text := range map[string]string{"flow.pvd": enginetest.Root(1, "latest/p.vtu", "q.vtu"), "run42/p.vtu": "p", "run42/real.vtu": "q", "run42/log": ""} {
		check.Must(t, os.WriteFile(name, []byte(text), 0o644))
	}
	check.Must(t, errors.Join(os.Symlink("run42", "latest"), os.Symlink("run42/real.vtu", "q.vtu")))
	absolute, err := filepath.Abs("run42/p.vtu")
	check.Must(t, err)
	for _, operand := range []string{"run42", "latest", "run42/p.vtu", "latest/real.vtu", "q.vtu", absolute} {
		if _, _, err := run(t, posix.Local(), remove, operand); !errors.Is(err, job.ErrUsage) {
			t.Errorf("rm %s: %v", operand, err)
		}
	}
	_, _, err = run(t, posix.Local(), remove, "latest/log")
	check.Must(t, err)
}

func BenchmarkRemove(b *testing.B) {
	const files = 20_000
	top := filepath.Join(b.TempDir(), "tree")
	for b.Loop() {
		b.StopTimer()
		for i := range files {
			dir := filepath.Join(top, fmt.Sprint(i/100))
			check.Must(b, errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), []byte("data"), 0o644)))
		}
		b.StartTimer()
		_, _, err := run(b, posix.Local(), remove, top)
		check.Must(b, err)
	}
	b.ReportMetric(float64(b.N*files)/b.Elapsed().Seconds(), "files/s")
}

func TestTopsAndDotsAreRefused(t *testing.T) {
	disk := storagetest.NewMemory().Put(1, storagetest.Files{"a/b/file": ""})
	for _, operand := range []string{"/", "//", "", ".", "./", "..", "a/.", "a/b/../"} {
		if _, _, err := run(t, disk, job.FileRequest{Operation: job.RemoveFiles, Force: true}, operand); !errors.Is(err, job.ErrRefused) {
			t.Errorf("rm -rf %q: %v", operand, err)
		}
	}
	wantNames(t, disk, "a/b/file")
}
