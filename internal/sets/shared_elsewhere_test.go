package sets

import (
	"fmt"
	"os"
	"path/filepath"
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

func TestARootAnywhereWithinTheBoundaryKeepsItsMember(t *testing.T) {
	const leaf = `<VTKFile type="UnstructuredGrid"></VTKFile>`
	const collection = `<VTKFile type="Collection"><Collection><DataSet file="%s"/></Collection></VTKFile>`
	for name, c := range map[string]struct{ root, names, base string }{
		"beside the members' directory":         {root: "top/run/views/v.pvd", names: "../data/shared.vtu"},
		"deep in the tree":                      {root: "top/run/a/b/v.pvd", names: "../../data/shared.vtu"},
		"in another run under the base":         {root: "top/other/v.pvd", names: "../run/data/shared.vtu", base: "top"},
		"among the members, with no suffix":     {root: "top/run/data/index", names: "shared.vtu"},
		"far above":                             {root: "v.pvd", names: "top/run/data/shared.vtu"},
		"above, with no suffix, under the base": {root: "top/index", names: "run/data/shared.vtu", base: "top"},
		"elsewhere, naming it by a symlink":     {root: "top/run/views/v.pvd", names: "../data/link"},
	} {
		for op, moveTo := range map[job.SetOperation]string{job.RemoveSets: "", job.MoveSets: t.TempDir() + "/"} {
			t.Run(fmt.Sprint(name, ", operation ", op), func(t *testing.T) {
				dir := t.TempDir()
				for file, text := range map[string]string{
					"top/run/all.visit": "data/own.vtu\ndata/shared.vtu\n", "top/run/data/own.vtu": leaf, "top/run/data/shared.vtu": leaf,
					c.root: fmt.Sprintf(collection, c.names),
				} {
					check.Must(t, os.MkdirAll(filepath.Dir(dir+"/"+file), 0o755))
					check.Must(t, os.WriteFile(dir+"/"+file, []byte(text), 0o644))
				}
				check.Must(t, os.Symlink("shared.vtu", dir+"/top/run/data/link"))
				spec := &job.Spec{Dest: moveTo, Sets: &job.Sets{Roots: []string{dir + "/top/run/all.visit"}}}
				if c.base != "" {
					spec.Sets.Base = dir + "/" + c.base
				}
				check.Must(t, Run(t.Context(), posix.Local(), op, spec, func(job.SetEvent) error { return nil }))
				_, errOwn := os.Stat(dir + "/top/run/data/own.vtu")
				_, errShared := os.Stat(dir + "/top/run/data/shared.vtu")
				if errOwn == nil || errShared != nil {
					t.Errorf("only the shared member should be left: own: %v, shared: %v", errOwn, errShared)
				}
			})
		}
	}
}
