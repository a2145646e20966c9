package storage

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/internal/lab/check"
)

// mapLister lists a tree in memory. The State of each directory is its own path.
type mapLister struct {
	walk *Walk
	tree fstest.MapFS
	// opening, unless nil, is called by each OpenDir.
	opening func(path string)
	open    atomic.Int64
}

func (l *mapLister) StatNamed(_ context.Context, path string) Node {
	info, err := fs.Stat(l.tree, path)
	switch {
	case err != nil:
		return Node{Info: Unreadable(path, err)}
	case info.IsDir():
		return Node{Info: &Info{Entry: job.Entry{Path: path, Kind: job.Dir}}, Keys: []string{path}, State: []byte(path)}
	}
	return Node{Info: &Info{Entry: job.Entry{Path: path, Kind: job.File}}}
}

func (l *mapLister) Enter(ctx context.Context, path string, _ bool) *Info {
	if info := l.StatNamed(ctx, path).Info; info.Kind == job.Dir {
		return info
	}
	return nil
}

func (l *mapLister) OpenDir(ctx context.Context, path string, state []byte) DirReader {
	l.open.Add(1)
	if l.opening != nil {
		l.opening(path)
	}
	dir := &mapDir{lister: l, nodes: []Node{l.StatNamed(ctx, string(state))}}
	entries, _ := l.tree.ReadDir(path)
	for _, entry := range entries {
		if node := l.StatNamed(ctx, job.Join(path, entry.Name())); !l.walk.Excludes(node.Path, node.Kind) {
			dir.nodes = append(dir.nodes, node)
		}
	}
	return dir
}

type mapDir struct {
	lister *mapLister
	nodes  []Node
}

func (d *mapDir) Close() { d.lister.open.Add(-1) }

func (d *mapDir) Read(visit func(Node) error) error {
	for _, node := range d.nodes {
		if err := visit(node); err != nil {
			return err
		}
	}
	return nil
}

func newMapLister(t *testing.T, list string, parallelism int) *mapLister {
	var selection *filter.Selection
	if list != "" {
		var err error
		selection, err = filter.ReadSelection(strings.NewReader(list), false)
		check.Must(t, err)
		t.Cleanup(func() { selection.Close() })
	}
	spec := &job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Name: "."}}, Rules: []job.Rule{{Pattern: "tmp/"}}}
	walk, err := NewWalk(spec, selection)
	check.Must(t, err)
	check.Must(t, walk.AddOperand(&Operand{Path: ".", IsDir: true}))
	walk.Parallelism = parallelism
	return &mapLister{walk: walk, tree: fstest.MapFS{"a/1": {}, "a/2": {}, "a/tmp/3": {}, "b/c/4": {}, "d/5": {}}}
}

func TestWalkGivesEachEntryOnceAndAfterItsDirectory(t *testing.T) {
	const dir, partialDir, file, unreadable = "dir", "partial", "file", "unreadable"
	for list, want := range map[string]map[string]string{
		"": {".": dir, "a": dir, "a/1": file, "a/2": file, "b": dir, "b/c": dir, "b/c/4": file, "d": dir, "d/5": file},
		"a/1\na/tmp/3\nb/c/4\nb\nb/gone\n": {
			".": partialDir, "a": partialDir, "a/1": file, "b": dir, "b/c": dir, "b/c/4": file, "b/gone": unreadable,
		},
		"gone/x\ngone\n": {".": partialDir, "gone/x": unreadable, "gone": unreadable},
	} {
		for _, parallelism := range []int{1, 4} {
			lister := newMapLister(t, list, parallelism)
			got := make(map[string]string)
			check.Must(t, lister.walk.Run(t.Context(), lister, func(info *Info) error {
				parent, _ := job.Split(info.Path)
				if got[info.Path] != "" || got[parent] == "" && info.Path != "." && info.Kind != job.Unreadable {
					t.Errorf("list %q: %s is repeated, or comes before its directory", list, info.Path)
				}
				got[info.Path] = map[job.Kind]string{job.Dir: dir, job.File: file, job.Unreadable: unreadable}[info.Kind]
				if info.Partial {
					got[info.Path] = partialDir
				}
				return nil
			}))
			if !maps.Equal(got, want) {
				t.Errorf("list %q, parallelism %d: got %v, want %v", list, parallelism, got, want)
			}
		}
	}
}

func TestWalkOpensDirectoriesAtOnceAndClosesThemAfterAnError(t *testing.T) {
	lister := newMapLister(t, "", 3)
	var siblings sync.WaitGroup
	siblings.Add(3)
	lister.opening = func(path string) {
		if path != "." { // None of the three returns before all have begun.
			siblings.Done()
			siblings.Wait()
		}
	}
	errStop := errors.New("stop")
	err := lister.walk.Run(t.Context(), lister, func(info *Info) error {
		if info.Path == "a" {
			return errStop
		}
		return nil
	})
	if !errors.Is(err, errStop) || lister.open.Load() != 0 {
		t.Errorf("the walk returned %v, and left %d directories open", err, lister.open.Load())
	}
}
