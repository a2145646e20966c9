package ftp_test

import (
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/ftp"
	"haul/internal/storage/staging"
)

func TestASearchFindsADestinationThatIsNewerThanTheScan(t *testing.T) {
	served, login := serve(t)
	client, err := ftp.Dial(t.Context(), login)
	check.Must(t, err)
	defer client.Close()
	for name, c := range map[string]struct {
		dest         string
		scans, found bool
	}{
		"top":      {"source/new", true, true},
		"below":    {"source/old/new/", true, true},
		"deep":     {"source/old/new/newer/newest", true, true},
		"excluded": {"source/skipped/new", true, false},
		"beside":   {"new", true, false},
		"no scan":  {"source/old/new", false, true},
	} {
		t.Run(name, func(t *testing.T) {
			check.Must(t, os.MkdirAll(filepath.Join(served, name, "source/old"), 0o755))
			spec := &job.Spec{
				Mode: job.Sync, Recursive: true, Rules: []job.Rule{{Pattern: "skipped"}},
				Operands: []job.Operand{{Path: "/" + name + "/source", Name: "."}}, Dest: served + "/" + name + "/" + c.dest,
			}
			source, err := client.OpenSource(t.Context(), spec, nil)
			check.Must(t, err)
			defer source.Close()
			if c.scans {
				check.Must(t, source.Scan(t.Context(), func(*storage.Info) error { return nil }))
			}
			marker := job.Marker{Name: staging.NewMarker(storage.FileID{})}
			check.Must(t, os.MkdirAll(filepath.Join(spec.Dest, marker.Name), 0o755))
			found := false
			check.Must(t, source.Optional().Searcher.Search(t.Context(), &job.Search{Markers: []job.Marker{marker}, Walk: true}, func(answer *job.Found) error {
				found = found || len(answer.Shared) > 0
				return nil
			}))
			if found != c.found {
				t.Errorf("the marker was found: %v", found)
			}
		})
	}
}
