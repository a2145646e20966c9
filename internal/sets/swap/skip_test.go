package swap_test

import (
	"maps"
	"strings"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage/storagetest"
)

func skipping(skip job.Skip) enginetest.Option { return func(spec *job.Spec) { spec.Skip = skip } }

func sizeOnly(spec *job.Spec) { spec.SizeOnly = true }

func flatSet(version string, members ...string) storagetest.Files {
	files := storagetest.Files{"r.pvd": strings.Replace(enginetest.Root(0, members...), "v0", version, 1)}
	for _, member := range members {
		files[member] = version + " of " + member
	}
	return files
}

func with(files, more storagetest.Files) storagetest.Files {
	files = maps.Clone(files)
	maps.Copy(files, more)
	return files
}

func without(files storagetest.Files, paths ...string) storagetest.Files {
	files = maps.Clone(files)
	for _, path := range paths {
		delete(files, path)
	}
	return files
}

func TestASetIsSkippedAsAWhole(t *testing.T) {
	old, fresh := flatSet("v1", "a.vtu", "d/b.vtu"), flatSet("v2", "a.vtu", "d/b.vtu")
	large := with(fresh, storagetest.Files{"d/b.vtu": strings.Repeat("v2", 500)})
	for name, c := range map[string]struct {
		from, to, want storagetest.Files
		skip           job.Skip
	}{
		"a new set has a large member":      {large, nil, storagetest.Files{"a.vtu": fresh["a.vtu"], "d/": ""}, job.Skip{LargerThan: new(int64(999))}},
		"a member has become large":         {large, old, old, job.Skip{LargerThan: new(int64(999))}},
		"only the root is large enough":     {fresh, old, old, job.Skip{SmallerThan: 50}},
		"only the members are small enough": {fresh, old, old, job.Skip{LargerThan: new(int64(50))}},
		"the set has gained a member":       {flatSet("v2", "a.vtu", "d/b.vtu", "e/c.vtu"), old, old, job.Skip{Missing: true}},
		"old members lack their root":       {fresh, without(old, "r.pvd"), without(old, "r.pvd"), job.Skip{Existing: true}},
		"an old root lacks a member":        {fresh, without(old, "a.vtu"), without(old, "a.vtu"), job.Skip{Existing: true}},
	} {
		t.Run(name, func(t *testing.T) {
			m := enginetest.NewMirror(swap.NewPublisher, with(c.from, storagetest.Files{"log": strings.Repeat("2", 50)}), c.to)
			if c.skip.Missing {
				m.To.Put(1, storagetest.Files{"log": "1"})
			}
			result := m.MustSucceed(t, skipping(c.skip), enginetest.Delete)
			enginetest.WantFiles(t, m.To, with(c.want, storagetest.Files{"log": strings.Repeat("2", 50)}))
			if !result.Says("the set would not be whole") {
				t.Errorf("no notice names the set: %+v", result.Events)
			}
		})
	}
}

func TestIgnoreExistingCompletesASetOfOneVersion(t *testing.T) {
	set := flatSet("v2", "a.vtu", "d/b.vtu")
	m := enginetest.NewMirror(swap.NewPublisher, set, nil)
	m.To.Put(2, without(set, "r.pvd", "a.vtu"))
	m.MustMirror(t, skipping(job.Skip{Existing: true}))
}

func TestSizeOnlyComparesTheFilesOfSetsByContent(t *testing.T) {
	old, fresh := with(flatSet("v1", "a.vtu", "d/b.vtu"), storagetest.Files{"log": "1"}), flatSet("v2", "a.vtu", "d/b.vtu")
	for name, c := range map[string]struct {
		to   storagetest.Files
		runs int
	}{
		"under an old root":            {old, 1},
		"the same members and no root": {with(without(fresh, "r.pvd"), storagetest.Files{"log": "1"}), 1},
		"other members and no root":    {without(old, "r.pvd"), 2},
	} {
		t.Run(name, func(t *testing.T) {
			m := enginetest.NewMirror(swap.NewPublisher, with(fresh, storagetest.Files{"log": "2"}), c.to)
			cuts := enginetest.CutPower(t, m, c.to, 0)
			if c.runs > 1 && m.Run(t, sizeOnly).Succeeded() {
				t.Error("the first run has succeeded")
			}
			m.MustSucceed(t, sizeOnly)
			for _, m.To = range append(cuts.Outcomes(), m.To) {
				m.Run(t, sizeOnly)
				m.MustSucceed(t, sizeOnly)
				enginetest.WantFiles(t, m.To, with(fresh, storagetest.Files{"log": "1"}))
				if got := m.To.Describe("log").ModTime; got != storagetest.TimeOf(2) {
					t.Fatalf("the file that is kept has the time %v", got)
				}
			}
		})
	}
}

func TestNoSkipBreaksAPromise(t *testing.T) {
	eachSeed(t, *crashSeeds, func(t *testing.T, seed uint64) {
		skips := []job.Skip{{Existing: true}, {Missing: true}, {SmallerThan: 15}, {LargerThan: new(int64(20))}, {LargerThan: new(int64(140))}}
		for _, skip := range skips {
			m := randomOutputs(seed)
			old := m.To.Files()
			result := m.Run(t, skipping(skip), enginetest.Delete)
			if broken := enginetest.BrokenPromise(m.To.Files(), old, m.From.Files()); broken != "" || !result.Succeeded() {
				t.Errorf("%+v: %s:%v\n%+v", skip, broken, m.To.Files(), result)
			}
			m.MustMirror(t, enginetest.Delete)
		}
	})
}

func dryRun(spec *job.Spec) { spec.DryRun = true }

func TestADryRunSaysThatASkippedFileMayHoldASetBack(t *testing.T) {
	for limit, want := range map[int64]bool{999: true, 9999: false} {
		m := enginetest.NewMirror(swap.NewPublisher, with(flatSet("v2", "a.vtu"), storagetest.Files{"a.vtu": strings.Repeat("2", 1000)}), nil)
		if got := m.MustSucceed(t, dryRun, skipping(job.Skip{LargerThan: &limit})).Says("a real run may copy less"); got != want {
			t.Errorf("with a limit of %d, there is a notice: %v", limit, got)
		}
	}
}
