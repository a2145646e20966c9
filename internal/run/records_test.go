package run_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/record"
	"haul/internal/run"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

// memoryStorage is a Memory as one end of a job.
type memoryStorage struct{ storage.Backend }

func (memoryStorage) Err() error         { return nil }
func (memoryStorage) Amend(*job.Summary) {}

// recordedSync is a sync between two Memories, which keeps its records in the working directory.
type recordedSync struct {
	t        *testing.T
	from, to *storagetest.Memory
	job      run.Job
}

func newRecordedSync(t *testing.T, from, to storagetest.Files) *recordedSync {
	t.Chdir(t.TempDir())
	return &recordedSync{
		t: t, from: storagetest.NewMemory().Put(2, from), to: storagetest.NewMemory().Put(1, to),
		job: run.Job{Mode: job.Sync, Sources: []run.Location{{Path: "."}}, Dest: run.Location{Scheme: "memory", Host: "far", Path: "."}},
	}
}

// run takes only the files of the failed list if it is a retry.
func (s *recordedSync) run(isRetry bool) (job.Summary, error) {
	open := func(_ context.Context, end run.End) (run.Storage, error) {
		if end.IsDest {
			return memoryStorage{s.to}, nil
		}
		return memoryStorage{s.from}, nil
	}
	j, caller := s.job, run.Caller{Records: record.Files{FailedList: "failed", Manifest: "manifest", Log: "log"}}
	if isRetry {
		j.Selected, caller.List = true, strings.NewReader(strings.Join(s.lines("failed"), "\n"))
	}
	return (&run.Runner{Backends: map[string]run.Connector{run.Local: open, "memory": open}}).Run(s.t.Context(), j, caller)
}

func (s *recordedSync) lines(name string) []string {
	text, err := os.ReadFile(name)
	check.Must(s.t, err)
	return slices.Sorted(slices.Values(strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })))
}

func (s *recordedSync) wantLines(name string, want ...string) {
	s.t.Helper()
	if got := s.lines(name); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		s.t.Fatalf("%s holds %q, want %q", name, got, want)
	}
}

// wantRetryCompletes checks that a retry without faults leaves a mirror, and a manifest of all of it.
func (s *recordedSync) wantRetryCompletes() job.Summary {
	s.t.Helper()
	s.from.Before, s.to.Before, s.to.Capacity = nil, nil, 0
	summary, err := s.run(true)
	check.Must(s.t, err)
	if got, want := s.to.Files().String(), s.from.Files().String(); got != want {
		s.t.Fatalf("the destination holds:%v\nwant:%v", got, want)
	}
	var sums []string
	for path, contents := range s.from.Files() {
		sums = append(sums, fmt.Sprintf("%x  %s", sha256.Sum256([]byte(contents)), path))
	}
	s.wantLines("failed")
	s.wantLines("manifest", sums...)
	return summary
}

func failing(name, path string, err error) func(storagetest.Op) error {
	return func(op storagetest.Op) error {
		if op.Name == name && op.Path == path {
			return err
		}
		return nil
	}
}

var errInjected = &job.Error{Code: job.ErrFailed, Cause: "it is broken", Remedy: "mend it"}

func TestTheFailedListHasAllThatDidNotFit(t *testing.T) {
	files := storagetest.Files{}
	for i := range 250 {
		files[fmt.Sprint("dir/", i)] = "some data"
	}
	s := newRecordedSync(t, files, nil)
	s.to.Capacity = 50
	summary, err := s.run(false)
	check.Error(t, err, job.ErrPartial)
	logged := slices.DeleteFunc(s.lines("log"), func(line string) bool { return !strings.Contains(line, "] failed dir/") })
	if listed := len(s.lines("failed")); summary.Failed < 200 || int64(listed) != summary.Failed || len(logged) != listed {
		t.Fatalf("%d have failed, %d are listed and %d are logged", summary.Failed, listed, len(logged))
	}
	if retry := s.wantRetryCompletes(); retry.Files != summary.Failed || retry.Skipped != 0 {
		t.Errorf("the retry of %d files did %+v", summary.Failed, retry)
	}
}

func TestTheFailedListHasASetThatWasHeldBack(t *testing.T) {
	const root = "a.vtk\nb.vtk\nsame.vtk\n"
	s := newRecordedSync(t,
		storagetest.Files{"set.visit": root + "new.vtk\n", "a.vtk": "a2", "b.vtk": "b2", "new.vtk": "new", "same.vtk": "same", "other": "2"},
		storagetest.Files{"set.visit": root, "a.vtk": "a1", "b.vtk": "b1", "same.vtk": "same", "other": "1"})
	s.to.Before = failing("Create", "a.vtk", errInjected)
	_, err := s.run(false)
	check.Error(t, err, job.ErrPartial)
	s.wantLines("failed", "a.vtk", "b.vtk", "new.vtk", "same.vtk", "set.visit")
	if retry := s.wantRetryCompletes(); retry.Partial {
		t.Errorf("the retry calls the set partial: %+v", retry)
	}
}

func TestAFailedDeletionIsRetriedWithItsDirectory(t *testing.T) {
	s := newRecordedSync(t, storagetest.Files{"dir/a": "a", "b": "b"}, storagetest.Files{"dir/extra": "x"})
	s.job.Delete, s.to.Before = true, failing("Remove", "dir/extra", errInjected)
	_, err := s.run(false)
	check.Error(t, err, job.ErrPartial)
	s.wantLines("failed", "dir")
	s.wantRetryCompletes()
}

func TestAJobThatIsCutShortListsEverythingAndKeepsTheManifest(t *testing.T) {
	s := newRecordedSync(t, storagetest.Files{"a": "a", "b": "b"}, nil)
	check.Must(t, errors.Join(os.WriteFile("failed", nil, 0o644), os.WriteFile("manifest", []byte("# of last night\n"), 0o644)))
	var during []byte
	var once sync.Once
	s.to.Before = func(op storagetest.Op) error {
		once.Do(func() { during, _ = os.ReadFile("failed") })
		return failing("Create", "b", storage.Fatal(errInjected))(op)
	}
	_, err := s.run(false)
	check.Error(t, err, job.ErrFailed, "broken")
	if string(during) != ".\n" {
		t.Errorf("a job that is killed would leave %q", during)
	}
	s.wantLines("failed", ".")
	s.wantLines("manifest", "# of last night")
	check.Must(t, os.Remove("manifest"))
	s.wantRetryCompletes()
}

func TestTheManifestHasTheVersionThatWasSent(t *testing.T) {
	s := newRecordedSync(t, storagetest.Files{"changes": "first", "vanishes": "x"}, nil)
	var mu sync.Mutex
	opened := make(map[string]int)
	s.from.Before = func(op storagetest.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Name == "Open" {
			opened[op.Path]++
		}
		switch hasBeenHashed := op.Name == "Open" && opened[op.Path] == 2; {
		case hasBeenHashed && op.Path == "changes":
			s.from.Put(3, storagetest.Files{"changes": "other"})
		case hasBeenHashed:
			s.from.Remove(op.Path)
		}
		return nil
	}
	summary, err := s.run(false)
	check.Error(t, err, job.ErrPartial)
	if summary.Failed != 1 || summary.Vanished != 1 {
		t.Errorf("%+v", summary)
	}
	s.wantLines("manifest", fmt.Sprintf("%x  changes", sha256.Sum256([]byte("other"))))
	s.wantLines("failed")
}
