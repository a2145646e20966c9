package remote

import (
	"errors"
	"strings"
	"testing"
	"time"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// plainBackend has none of the optional abilities.
type plainBackend struct{ storage.Backend }

func (plainBackend) Optional() storage.BackendOptional { return storage.BackendOptional{} }

func TestAPlainBackendServesPlainJobsAndRefusesOthers(t *testing.T) {
	backend, dir := plainBackend{posix.Local()}, t.TempDir()
	plain := job.Spec{Mode: job.Sync, Recursive: true, Operands: []job.Operand{{Path: dir, Name: "."}}}
	source, err := OpenSource(t.Context(), backend, &plain, nil)
	check.Must(t, err)
	source.Close()
	for name, change := range map[string]func(*job.Spec){
		"sets":   func(s *job.Spec) { s.Sets = &job.Sets{Roots: []string{dir}} },
		"settle": func(s *job.Spec) { s.Settle = time.Second },
		"remove": func(s *job.Spec) { s.RemovesSources = true },
	} {
		spec := plain
		change(&spec)
		_, err := OpenSource(t.Context(), backend, &spec, nil)
		if !errors.Is(err, job.ErrUsage) || !strings.Contains(err.Error(), "does not support") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
