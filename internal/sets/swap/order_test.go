package swap_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage/storagetest"
)

type files = storagetest.Files

// watchedMirror fails the test if a power cut at any moment would break a promise.
func watchedMirror(t *testing.T, from, to files) (enginetest.Mirror, *enginetest.PowerCuts) {
	m := enginetest.NewMirror(swap.NewPublisher, from, to)
	return m, enginetest.CutPower(t, m, to, 0)
}

func TestSetsAreCreatedGrownShrunkAndDeleted(t *testing.T) {
	linked := enginetest.Output(2, 3)
	linked["step1/p0.vtu"] = linked["dump/ranks/p0.vtu"]
	for name, c := range map[string]struct{ from, to files }{
		"created": {enginetest.Output(2, 3), nil},
		"grown":   {enginetest.Output(2, 5), enginetest.Output(1, 3)},
		"shrunk":  {enginetest.Output(2, 1), enginetest.Output(1, 3)},
		"deleted": {files{"dump/kept": ""}, enginetest.Output(1, 3)},
		"linked":  {linked, enginetest.Output(1, 3)},
	} {
		t.Run(name, func(t *testing.T) {
			m := enginetest.NewMirror(swap.NewPublisher, c.from, c.to)
			if name == "linked" {
				m.From.Link("dump/ranks/p0.vtu", "step1/p0.vtu")
			}
			enginetest.CutPower(t, m, c.to, 0)
			m.MustMirror(t, enginetest.Delete)

			m.To.Before = func(op storagetest.Op) error {
				if op.Name == "Withdraw" || op.Name == "Commit" {
					t.Errorf("the rerun has called %v", op)
				}
				return nil
			}
			m.MustMirror(t, enginetest.Delete)
		})
	}
}

func TestARootThatIsUnchangedIsAwayWhileItsMembersChange(t *testing.T) {
	old, fresh := enginetest.Output(1, 3), enginetest.Output(2, 3)
	roots := maps.Clone(old)
	maps.DeleteFunc(roots, func(path, _ string) bool { return !strings.HasSuffix(path, ".pvd") })
	m := enginetest.NewMirror(swap.NewPublisher, fresh, old)
	m.From.Put(1, roots)
	enginetest.CutPower(t, m, old, 0)
	if result := m.MustMirror(t); result.Skipped != int64(len(roots)) {
		t.Errorf("%+v", result.Summary)
	}
}

func TestAFailedMemberHoldsBackItsSetAlone(t *testing.T) {
	for name, old := range map[string]files{"new sets": nil, "replaced sets": enginetest.Output(1, 3)} {
		t.Run(name, func(t *testing.T) {
			fresh := enginetest.Output(2, 2)
			m, cuts := watchedMirror(t, fresh, old)
			m.To.Before = func(op storagetest.Op) error {
				if op == (storagetest.Op{Name: "Create", Path: "dump/ranks/p1.vtu"}) {
					return errInjected
				}
				return cuts.Before(op)
			}
			result, found := m.Run(t, enginetest.Delete), m.To.Files()
			if !slices.Contains(result.Paths(job.Failed), "dump.pvd") || !result.Says("the root is held back") {
				t.Errorf("%+v", result)
			}
			if found["dump.pvd"] != old["dump.pvd"] || found["flow.pvd"] != fresh["flow.pvd"] {
				t.Fatalf("the set with the failure was replaced, or the other was not:%v", found)
			}
			m.To.Before = cuts.Before
			if sent := m.MustMirror(t, enginetest.Delete).BytesSent; sent != int64(len(fresh["dump/ranks/p1.vtu"])) {
				t.Errorf("the rerun sent %d bytes", sent)
			}
		})
	}
}

func TestARootAppearsWhileTheJobGoesOn(t *testing.T) {
	t.Parallel()
	fresh := enginetest.Output(2, 3)
	fresh["z/z/z/last"] = strings.Repeat("x", 1<<20) // It is too large to share a block with a member.
	m := enginetest.NewMirror(swap.NewPublisher, fresh, enginetest.Output(1, 3))
	m.From.Before = func(op storagetest.Op) error {
		for deadline := time.Now().Add(time.Minute); op == (storagetest.Op{Name: "Open", Path: "z/z/z/last"}); time.Sleep(10 * time.Millisecond) {
			if found := m.To.Files(); found["flow.pvd"] == fresh["flow.pvd"] && found["dump.pvd"] == fresh["dump.pvd"] {
				break
			}
			if time.Now().After(deadline) {
				return errInjected
			}
		}
		return nil
	}
	m.MustMirror(t)
}

func TestARootThatGrowsDuringTheJobIsHeldBack(t *testing.T) {
	m := enginetest.NewMirror(swap.NewPublisher, files{"r.pvd": enginetest.Root(1, "a.vtu"), "a.vtu": "a"}, nil)
	grow := sync.OnceFunc(func() { m.From.Put(3, files{"r.pvd": enginetest.Root(2, "a.vtu", "b.vtu"), "b.vtu": "b"}) })
	m.From.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Open", Path: "r.pvd"}) {
			grow()
		}
		return nil
	}
	if result := m.Run(t); !slices.Equal(result.Paths(job.Failed), []string{"r.pvd"}) || m.To.Describe("r.pvd") != nil {
		t.Errorf("the job leaves%v\nand says %+v", m.To.Files(), result)
	}
	m.MustMirror(t)
}

func TestASetThatIsRewrittenDuringTheJobLeavesTheOldOneWhole(t *testing.T) {
	old := enginetest.Output(1, 3)
	m := enginetest.NewMirror(swap.NewPublisher, enginetest.Output(2, 3), old)
	rewrite := sync.OnceFunc(func() { m.From.Put(3, enginetest.Output(3, 3)) })
	m.To.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Seal", Path: "dump/ranks/p0.vtu"}) {
			rewrite()
		}
		return nil
	}
	result, found := m.Run(t), m.To.Files()
	if !slices.Contains(result.Paths(job.Failed), "dump.pvd") || !result.Says("has changed at the source") {
		t.Errorf("%+v", result)
	}
	for path := range old {
		if strings.HasPrefix(path, "dump") && found[path] != old[path] {
			t.Errorf("%s holds %q", path, found[path])
		}
	}
	m.MustMirror(t)
}

// The job sends such a member under its other name, and makes the link at its end.
func TestARootWaitsForAMemberThatIsAFurtherNameOfAHeldFile(t *testing.T) {
	version := func(v int) files {
		text := fmt.Sprint("v", v)
		return files{"a.pvd": enginetest.Root(v, "a.vtu", "bad.vtu"), "a.vtu": text, "bad.vtu": text, "b.pvd": enginetest.Root(v, "z/b.vtu"), "z/b.vtu": text}
	}
	old := version(1)
	delete(old, "b.pvd")
	delete(old, "z/b.vtu")
	m := enginetest.NewMirror(swap.NewPublisher, version(2), old)
	m.From.Link("a.vtu", "z/b.vtu")
	cuts := enginetest.CutPower(t, m, old, 0)
	m.To.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Create", Path: "bad.vtu"}) {
			return errInjected
		}
		return cuts.Before(op)
	}
	if result := m.Run(t); !slices.Contains(result.Paths(job.Failed), "b.pvd") {
		t.Errorf("%+v", result)
	}
	m.To.Before = cuts.Before
	m.MustMirror(t)
}

func TestARootWaitsForAMemberThatIsAFurtherNameOfARoot(t *testing.T) {
	version := func(v int) files {
		inner, text := enginetest.Root(v, "a.vtu", "b.vtu"), fmt.Sprint("v", v)
		return files{"all.pvd": enginetest.Root(v, "latest.pvd"), "first.pvd": inner, "latest.pvd": inner, "a.vtu": text, "b.vtu": text}
	}
	for name, old := range map[string]files{"new": nil, "replaced": version(1)} {
		t.Run(name, func(t *testing.T) {
			m, _ := watchedMirror(t, version(2), old)
			m.From.Link("first.pvd", "latest.pvd")
			m.MustMirror(t)
		})
	}
}
