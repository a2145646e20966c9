package sets

import (
	"fmt"
	"os"
	"testing"

	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage/posix"
)

func TestEachOfManyRootsAboveKeepsItsMember(t *testing.T) {
	const roots = 100
	dir, list := t.TempDir(), "own.vtk\n"
	put := func(name, text string) { check.Must(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644)) }
	check.Must(t, os.Mkdir(dir+"/run", 0o755))
	for i := range roots {
		member := fmt.Sprintf("m%d.vtk", i)
		list += member + "\n"
		put("run/"+member, "data")
		put(fmt.Sprintf("view%d.visit", i), "run/"+member+"\n")
	}
	put("run/own.vtk", "data")
	put("run/all.visit", list)

	spec := &job.Spec{Sets: &job.Sets{Roots: []string{dir + "/run/all.visit"}}}
	check.Must(t, Run(t.Context(), posix.Local(), job.RemoveSets, spec, func(job.SetEvent) error { return nil }))
	left, err := os.ReadDir(dir + "/run")
	check.Must(t, err)
	if len(left) != roots {
		t.Errorf("%d files are left, want the %d that are shared", len(left), roots)
	}
}
