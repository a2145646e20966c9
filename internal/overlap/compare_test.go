package overlap_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/overlap"
)

// dirTree is an overlap.Tree on this host. Its listing has no times.
type dirTree struct {
	top      string
	readOnly bool
}

func (d dirTree) List(_ context.Context, each func(job.Entry) error) error {
	return fs.WalkDir(os.DirFS(d.top), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		if entry.IsDir() {
			return each(job.Entry{Path: path, Kind: job.Dir})
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return each(job.Entry{Path: path, Kind: job.File, Size: info.Size()})
	})
}

func (dirTree) Excludes(string) bool { return false }

func (d dirTree) Mark(_ context.Context, dir string, use func(job.Marker)) {
	name := rand.Text()
	at := filepath.Join(d.top, dir, name)
	if d.readOnly || os.Mkdir(at, 0o700) != nil {
		return
	}
	defer func() { _ = os.Remove(at) }()
	use(job.Marker{Name: name})
}

func (d dirTree) Sees(_ context.Context, dir string, marker job.Marker) (bool, error) {
	_, err := os.Stat(filepath.Join(d.top, dir, marker.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

func writeFiles(t *testing.T, files map[string]string) (top string) {
	top = t.TempDir()
	for name, text := range files {
		check.Must(t, os.MkdirAll(filepath.Join(top, filepath.Dir(name)), 0o755))
		check.Must(t, os.WriteFile(filepath.Join(top, name), []byte(text), 0o644))
	}
	return top
}

func TestAComparisonNeedsAMarkerOnlyForWhatLooksAlike(t *testing.T) {
	top := writeFiles(t, map[string]string{"outer/deep/inner/f": "text", "outer/g": "text", "twin/f": "text", "unlike/f": "longer"})
	for _, c := range []struct {
		a, b                      string
		onlyNested, alike, shared bool
	}{
		{a: "outer", b: "outer/deep/inner", alike: true, shared: true},
		{a: "outer", b: "outer/deep", onlyNested: true, alike: true, shared: true},
		{a: "outer", b: "outer", alike: true, shared: true},
		{a: "outer", b: "outer", onlyNested: true},
		{a: "outer", b: "twin", alike: true},
		{a: "outer", b: "unlike"},
	} {
		for readOnly := range 4 {
			a, b := dirTree{top + "/" + c.a, readOnly&1 != 0}, dirTree{top + "/" + c.b, readOnly&2 != 0}
			undecided := c.alike && a.readOnly && b.readOnly
			for _, trees := range [][2]dirTree{{a, b}, {b, a}} {
				shared, err := overlap.Comparison{First: trees[0], Second: trees[1], OnlyNested: c.onlyNested}.Overlaps(t.Context())
				if shared != (c.shared && !undecided) || (err != nil) != undecided {
					t.Errorf("%+v as %+v: %v, %v", c, trees, shared, err)
				}
			}
		}
	}
}
