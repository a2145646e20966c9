package storagetest

import (
	"haul/internal/job"
	"haul/internal/lab/check"
)

// nameCases are the rules on which `haul rm`, `mv` and `mkdir` rely.
var nameCases = []testCase{
	{"NamesOnly makes no top", nil, testNamesOnlyMakesNoTop},
	{"Renamer", nil, testRenamer},
}

func testNamesOnlyMakesNoTop(f *fixture, _ *dest) {
	absent := f.begin(func(spec *job.Spec) {
		spec.Dest, spec.NamesOnly = f.Dir+"/absent/below", true
	})
	if top := absent.stat("."); top != nil {
		f.Errorf("the top is %+v", top)
	}
	f.look().wantNames(".")
}

func testRenamer(f *fixture, d *dest) {
	renamer := f.backend().Optional().Renamer
	if renamer == nil {
		f.Log("the back end does not state this ability")
		return
	}
	d.mkdir("dir")
	d.put("new", "new text")
	d.put("dir/old", "old")
	check.Must(f, renamer.Rename(f.Context(), f.Dir+"/new", f.Dir+"/dir/moved"))
	check.Must(f, renamer.Rename(f.Context(), f.Dir+"/dir", f.Dir+"/renamed"))
	for _, dir := range []string{"/", "/dir", "/renamed"} {
		check.Must(f, renamer.SyncDir(f.Context(), f.Dir+dir))
	}
	f.look().wantNames(".", "renamed")
	f.wantFile("renamed/moved", "new text")
	if renamer.Rename(f.Context(), f.Dir+"/absent", f.Dir+"/renamed/old") == nil {
		f.Error("a name that does not exist was renamed")
	}
	f.wantFile("renamed/old", "old")
}
