package settle

import (
	"context"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/sets"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// writerDated is storage on which each writer's own clock sets the times.
type writerDated struct{ *posix.Export }

func (writerDated) WritersSetTimes(context.Context, *job.Spec) bool { return true }

func (w writerDated) Optional() storage.BackendOptional {
	optional := w.Export.Optional()
	optional.Trees = w
	return optional
}

func TestAWriterWhoseClockLagsIsTimedByTheJob(t *testing.T) {
	for _, name := range []string{"a tree", "sets"} {
		t.Run(name, func(t *testing.T) {
			dir, realNow := t.TempDir(), time.Now()
			for name, text := range map[string]string{"done.visit": "done\n", "done": "x", "busy.visit": "busy\nidle\n", "busy": "x", "idle": "x"} {
				check.Must(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
			}
			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(realNow.Add(2 * time.Hour))) // The kernel's clock is now the one that lags.
				time.AfterFunc(59*time.Second, func() { check.Must(t, os.WriteFile(dir+"/busy", []byte("more"), 0o644)) })
				backend := writerDated{posix.Local()}
				spec := &job.Spec{Mode: job.Sync, Recursive: true, Settle: time.Minute, Operands: []job.Operand{{Path: dir, Name: "."}}}
				source, err := backend.OpenSource(t.Context(), spec, nil)
				check.Must(t, err)
				if name == "sets" {
					source.Close()
					spec.Operands, spec.Sets = nil, &job.Sets{Roots: []string{dir + "/done.visit", dir + "/busy.visit"}}
					source, err = sets.OpenSource(t.Context(), backend, spec)
					check.Must(t, err)
				} else {
					source = NewSource(t.Context(), backend, spec, source)
				}
				defer source.Close()
				var ready []string
				check.Must(t, source.Scan(t.Context(), func(item *storage.Info) error {
					if item.Kind == job.File {
						ready = append(ready, item.Path)
					}
					return nil
				}))
				slices.Sort(ready)
				if want := []string{"done", "done.visit"}; !slices.Equal(ready, want) {
					t.Errorf("ready are %q, want %q", ready, want)
				}
			})
		})
	}
}

func TestRemovingSetsDoesNotWaitForThemAgain(t *testing.T) {
	dir, realNow := t.TempDir(), time.Now()
	for name, text := range map[string]string{"done.visit": "done\n", "done": "x"} {
		check.Must(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(realNow.Add(2 * time.Hour)))
		spec := &job.Spec{Mode: job.Sync, Settle: time.Minute, Sets: &job.Sets{Roots: []string{dir + "/done.visit"}}}
		noProofs := func(func(string, uint64) error) error { return nil }
		began := time.Now()
		check.Must(t, RemoveSources(t.Context(), writerDated{posix.Local()}, spec, noProofs, func(job.SetEvent) error { return nil }))
		if waited := time.Since(began); waited >= spec.Settle {
			t.Errorf("the removal has waited for %v", waited)
		}
	})
}
