package posix

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
)

const deepName = "one-level"

func deepPath(depth int) string { return strings.TrimSuffix(strings.Repeat(deepName+"/", depth), "/") }

// makeChain makes directories inside each other, with a file in each. It calls visit for each, the top first.
func makeChain(t *testing.T, depth int, visit func(level, dir int)) (top string) {
	top = t.TempDir()
	dir, err := openAt(unix.AT_FDCWD, top, searchOnly, 0)
	for level := 0; err == nil && level <= depth; level++ {
		check.Must(t, touch(dir, "file"))
		check.Must(t, makeDir(dir, deepName, 0o755))
		visit(level, dir)
		above := dir
		dir, err = openAt(above, deepName, searchOnly, 0)
		closeQuietly(above)
	}
	check.Must(t, err)
	closeQuietly(dir)
	return top
}

func openDest(t *testing.T, top string) *Dest {
	dest := Local().NewDest(&job.Spec{Mode: job.Verify, Dest: top}, false)
	t.Cleanup(dest.Close)
	check.Must(t, dest.Begin(t.Context(), nil, func(string, string) {}))
	return dest
}

// Each directory that is opened allocates, so allocations count the work without timing it.
func TestTheWorkForAFileDoesNotGrowWithItsDepth(t *testing.T) {
	type use func(path string) error
	for name, begin := range map[string]func(top string) use{
		"a destination": func(top string) use {
			dest := openDest(t, top)
			return func(path string) error { _, err := dest.Stat(t.Context(), path); return err }
		},
		"confirming": func(top string) use {
			dest := openDest(t, top)
			return func(path string) error {
				have, err := dest.Stat(t.Context(), path)
				if err != nil {
					return err
				}
				return dest.Optional().Confirmer.Confirm(t.Context(), &job.Entry{Path: path, SourceVersion: &job.SourceVersion{}}, have)
			}
		},
		"a server's tree": func(top string) use {
			export, err := OpenExport(top)
			check.Must(t, err)
			trees := export.OpenTree(t.Context(), storage.TreeOptions{})
			t.Cleanup(func() { trees.Close(); export.Close() })
			return func(path string) error { _, err := trees.In("").Lstat(path); return err }
		},
	} {
		perLevel := func(depth int) uint64 {
			do, path := begin(makeChain(t, depth, func(int, int) {})), deepPath(depth)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for ; path != "."; path, _ = job.Split(path) {
				check.Must(t, do(path+"/file"))
			}
			runtime.ReadMemStats(&after)
			return (after.Mallocs - before.Mallocs) / uint64(depth)
		}
		if shallow, deep := perLevel(60), perLevel(600); deep > 2*shallow {
			t.Errorf("%s: %d allocations a level at depth 60, and %d at 600", name, shallow, deep)
		}
	}
}

func TestSymlinksFarUpADeepPath(t *testing.T) {
	const depth, linkLevel = 600, 300 // The path is longer than the kernel takes.
	top := makeChain(t, depth, func(level, dir int) {
		if level == linkLevel {
			check.Must(t, unix.Symlinkat(deepName, dir, "inside"))
			check.Must(t, unix.Symlinkat("/", dir, "outside"))
		}
	})
	through := func(name string) string {
		return deepPath(linkLevel) + "/" + name + "/" + deepPath(depth-linkLevel-1) + "/file"
	}
	for name, found := range map[string]bool{deepName: true, "inside": false} {
		if have, _ := openDest(t, top).Stat(t.Context(), through(name)); (have != nil) != found {
			t.Errorf("a destination, through %s: found %v", name, have != nil)
		}
	}
	for follow, want := range map[bool]job.Kind{true: job.File, false: job.Unreadable} {
		source, err := Local().newSource(&job.Spec{Mode: job.Sync, Follow: follow, Operands: []job.Operand{{Path: top}}}, nil)
		check.Must(t, err)
		if got := source.Stat(t.Context(), through("inside")).Kind; got != want {
			t.Errorf("a source that follows links (%v) finds a %v", follow, got)
		}
		source.Close()
	}
	trees := Local().OpenTree(t.Context(), storage.TreeOptions{})
	defer trees.Close()
	for name, want := range map[string]error{deepName: nil, "inside": nil, "outside": fileset.ErrOutside} {
		if _, err := trees.In(top).Stat(through(name), job.Preserve{Xattrs: true}); !errors.Is(err, want) {
			t.Errorf("a tree, through %s: %v", name, err)
		}
	}
	if _, err := trees.In("").Lstat(top + "/" + through("inside")); err != nil {
		t.Errorf("by an absolute path: %v", err)
	}
}
