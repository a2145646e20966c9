package spill

import (
	"slices"
	"strings"
	"testing"
)

func TestAboveFindsTheDirectoriesOfAPath(t *testing.T) {
	deep := strings.Repeat("level/", 500) + "end"
	var table Table
	defer table.Close()
	for _, key := range []string{".", "a", "a/b/c", "a/bb", "x/y", deep} {
		if err := table.Put(key, Value{uint64(len(key))}); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string][]string{
		".":            nil,
		"a":            {"."},
		"a/b/c":        {".", "a"},
		"a/b/c/d/e":    {".", "a", "a/b/c"},
		"a/bbb/c":      {".", "a"},
		deep + "/file": {".", deep},
	} {
		var got []string
		err := table.Above(path, func(dir string, v Value) {
			if v[0] == uint64(len(dir)) {
				got = append(got, dir)
			}
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("above %.20q: got %.20q, %v", path, got, err)
		}
	}
}
