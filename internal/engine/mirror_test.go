package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage/storagetest"
)

type files = storagetest.Files

// newMirror has the Publisher that jobs have in the product.
func newMirror(from, to files) enginetest.Mirror {
	return enginetest.NewMirror(swap.NewPublisher, from, to)
}

// numbered returns so many files, whose paths follow a format.
func numbered(format string, count int) files {
	all := make(files)
	for i := range count {
		all[fmt.Sprintf(format, i)] = ""
	}
	return all
}

func union(all ...files) files {
	sum := make(files)
	for _, some := range all {
		maps.Copy(sum, some)
	}
	return sum
}

func excluding(pattern string) enginetest.Option {
	return func(spec *job.Spec) { spec.Rules = append(spec.Rules, job.Rule{Pattern: pattern}) }
}

var errInjected = &job.Error{Code: job.ErrFailed, Cause: "the test has injected a fault", Remedy: "try again"}

// failing returns a hook that fails one kind of operation on one path.
func failing(name, path string) func(storagetest.Op) error {
	return func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: name, Path: path}) {
			return errInjected
		}
		return nil
	}
}

func wantPaths(t *testing.T, result enginetest.Result, of job.EventType, want ...string) {
	t.Helper()
	if got := result.Paths(of); !slices.Equal(got, want) {
		t.Errorf("the events of type %d name %q, want %q: %+v", of, got, want, result)
	}
}

// barrier returns a hook that holds the first operations of one kind below a directory, until as many are in flight as the storage allows.
func barrier(t *testing.T, name, dir string) func(storagetest.Op) error {
	const parallelism, patience = 4, time.Minute
	var mu sync.Mutex
	arrived, open := 0, make(chan struct{})
	release := sync.OnceFunc(func() { close(open) })
	t.Cleanup(func() {
		if arrived < parallelism {
			t.Errorf("only %d calls of %s were made", arrived, name)
		}
	})
	return func(op storagetest.Op) error {
		if op.Name != name || !strings.HasPrefix(op.Path, dir) {
			return nil
		}
		mu.Lock()
		arrived++
		if arrived == parallelism {
			release()
		}
		mu.Unlock()
		select {
		case <-open:
		case <-time.After(patience):
			t.Errorf("the calls of %s run one at a time", name)
			release()
		}
		return nil
	}
}

func TestNamesAreChangedInParallel(t *testing.T) {
	dirs, kept := numbered("dir/%d/", 32), files{"dir/kept": ""}
	for name, c := range map[string]struct {
		op       string
		from, to files
	}{
		"directories are made":     {"Mkdir", dirs, nil},
		"directories are finished": {"FinishDir", dirs, nil},
		"files are deleted":        {"Remove", kept, numbered("dir/%d", 32)},
		"directories are deleted":  {"Remove", kept, dirs},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMirror(c.from, c.to)
			m.To.Before = barrier(t, c.op, "dir/")
			m.MustMirror(t, enginetest.Delete)
		})
	}
}

func TestEachKindBecomesEachOther(t *testing.T) {
	kinds := map[string]func(name string) files{
		"file":     func(name string) files { return files{name: "text"} },
		"empty":    func(name string) files { return files{name: ""} },
		"symlink":  func(name string) files { return files{name: storagetest.SymlinkTo + "nowhere"} },
		"emptydir": func(name string) files { return files{name + "/": ""} },
		"tree":     func(name string) files { return files{name + "/below/inside": "text"} },
	}
	from, to := make(files), make(files)
	for old := range kinds {
		for fresh := range kinds {
			maps.Copy(to, kinds[old](old+"-"+fresh))
			maps.Copy(from, kinds[fresh](old+"-"+fresh))
		}
	}
	m := newMirror(from, to)
	result := m.Run(t)
	wantPaths(t, result, job.Failed, "tree-empty", "tree-file", "tree-symlink")
	if !result.Says("--delete") || m.To.Files()["tree-file/below/inside"] != "text" {
		t.Errorf("without --delete the job leaves%v\nand says %+v", m.To.Files(), result)
	}
	m.MustMirror(t, enginetest.Delete)
	newMirror(from, to).MustMirror(t, enginetest.Delete)
}

func TestARerunSendsNothingAndMendsMetadata(t *testing.T) {
	m := newMirror(files{"dir/file": "text", "link": storagetest.SymlinkTo + "dir"}, nil)
	if first := m.MustMirror(t); first.Files != 2 || first.BytesSent != 4 || !first.Durable || !first.Verified {
		t.Errorf("%+v", first)
	}
	for _, path := range []string{".", "dir", "dir/file", "link"} {
		if got, want := m.To.Describe(path), m.From.Describe(path); got.Mode != want.Mode || got.ModTime != want.ModTime {
			t.Errorf("the copy is %+v, and the source %+v", got, want)
		}
	}
	if again := m.MustMirror(t); again.Files+again.BytesSent != 0 || again.Skipped != 2 {
		t.Errorf("%+v", again)
	}

	m.To.Put(3, files{"dir/file": "text"})
	if spared := m.MustMirror(t, func(spec *job.Spec) { spec.Update = true }); spared.Files != 0 || m.To.Describe("dir/file").ModTime != storagetest.TimeOf(3) {
		t.Errorf("--update has replaced a newer file: %+v", spared)
	}
	if mended := m.MustMirror(t, checksum); mended.BytesSent != 0 || m.To.Describe("dir/file").ModTime != storagetest.TimeOf(2) {
		t.Errorf("--checksum has not just set the time: %+v", mended)
	}
	m.To.Put(2, files{"dir/file": "rot!"})
	if mended := m.MustMirror(t, checksum); mended.BytesSent != 4 {
		t.Errorf("%+v", mended)
	}
}

func checksum(spec *job.Spec) { spec.Checksum = true }
