package listing

import (
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func TestASenderMayListOnlyWhatWasAskedFor(t *testing.T) {
	names := &Listing{Tops: map[string]bool{"top": true}}
	defer names.Close()
	scope := Scope{Spec: &job.Spec{Recursive: true}, Listing: names}
	for _, c := range []struct {
		path    string
		kind    job.Kind
		allowed bool
	}{
		{"top", job.File, false},
		{"top", job.Dir, true},
		{"top/file", job.File, true},
		{"top/link", job.Symlink, true},
		{"top/link/file", job.File, false},
		{"top/unlisted/file", job.File, false},
		{"other", job.File, false},
		{".", job.Dir, false},
	} {
		e := &job.Entry{Path: c.path, Kind: c.kind}
		_, err := scope.Authorise(e)
		if (err == nil) != c.allowed {
			t.Fatalf("the %v %s: got %v", c.kind, c.path, err)
		}
		if c.allowed {
			_, _, err = names.Claim(t.Context(), e)
			check.Must(t, err)
		}
	}
}
