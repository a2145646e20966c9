package swap_test

import (
	"maps"
	"strings"
	"sync"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage/storagetest"
)

func linkDest(spec *job.Spec) { spec.LinkDest = []string{"earlier"} }

// afterSnapshot moves the old version of a Mirror into the directory "earlier". The source has that too,
// so that the checks of the promises find any change to it.
func afterSnapshot(m enginetest.Mirror) enginetest.Mirror {
	old := m.To
	m.To = storagetest.NewMemory()
	for path, text := range old.Files() {
		version := 1
		if old.Describe(path).ModTime == storagetest.TimeOf(2) {
			version = 2
		}
		m.From.Put(version, storagetest.Files{"earlier/" + path: text})
		m.To.Put(version, storagetest.Files{"earlier/" + path: text})
	}
	return m
}

func TestAPowerCutInASnapshotBreaksNoPromise(t *testing.T) {
	eachSeed(t, *crashSeeds/4, func(t *testing.T, seed uint64) {
		m := afterSnapshot(randomOutputs(seed))
		// The sets in step0 and step1 are unchanged but for their shared member, so their linked roots must wait for that.
		for path, text := range m.From.Files() {
			if strings.HasPrefix(path, "step") {
				m.To.Put(2, storagetest.Files{"earlier/" + path: text})
				m.From.Put(2, storagetest.Files{"earlier/" + path: text})
			}
		}
		cuts := enginetest.CutPower(t, m, m.To.Files(), seed)
		if result := m.MustMirror(t, linkDest); result.Linked < 2 {
			t.Errorf("only %d files are linked", result.Linked)
		}
		for _, m.To = range cuts.Outcomes() {
			m.MustMirror(t, linkDest)
		}
	})
}

func TestALinkedRootWaitsForAMemberThatFails(t *testing.T) {
	set := flatSet("v1", "a.vtu", "b.vtu")
	m := afterSnapshot(enginetest.NewMirror(swap.NewPublisher, nil, set))
	m.From.Put(1, set).Put(2, storagetest.Files{"b.vtu": "changed"})
	m.From.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Open", Path: "b.vtu"}) {
			return errInjected
		}
		return nil
	}
	want := with(m.To.Files(), storagetest.Files{"a.vtu": set["a.vtu"]})
	if m.Run(t, linkDest).Succeeded() {
		t.Error("the job has succeeded")
	}
	enginetest.WantFiles(t, m.To, want)
}

// A set that is rewritten under its old times during the job gets the time of doubt, which must not reach the earlier copy.
func TestTheTimeOfDoubtLeavesAnEarlierCopyAsItIs(t *testing.T) {
	set, rewritten := flatSet("v1", "a.vtu", "b.vtu"), flatSet("v2", "a.vtu", "b.vtu")
	m := afterSnapshot(enginetest.NewMirror(swap.NewPublisher, nil, without(set, "r.pvd")))
	m.From.Put(1, set)
	var once sync.Once
	m.To.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Stage", Path: "r.pvd"}) {
			once.Do(func() { m.From.Put(1, rewritten) })
		}
		return nil
	}
	if m.Run(t, linkDest).Succeeded() {
		t.Fatal("the change went unnoticed")
	}
	for path := range maps.Keys(without(set, "r.pvd")) {
		if got := m.To.Describe("earlier/" + path).ModTime; got != storagetest.TimeOf(1) {
			t.Errorf("the earlier %s has the time %v", path, got)
		}
	}
	m.MustMirror(t, linkDest)
}

// The links that a job still holds when it sees the rewrite are discarded, and so carry no mark.
func TestARerunDoesNotLinkTheFilesOfASetThatWasRewrittenWhileTheyWereHeld(t *testing.T) {
	set, rewritten := flatSet("v1", "a.vtu", "b.vtu"), flatSet("v2", "a.vtu", "b.vtu")
	for name, old := range map[string]storagetest.Files{"a new set": nil, "over an old set": flatSet("older", "a.vtu", "b.vtu")} {
		t.Run(name, func(t *testing.T) {
			m := afterSnapshot(enginetest.NewMirror(swap.NewPublisher, nil, set))
			m.From.Put(1, set)
			m.To.Put(3, old)
			var once sync.Once
			m.To.Before = func(op storagetest.Op) error {
				if op == (storagetest.Op{Name: "Stage", Path: "r.pvd"}) {
					once.Do(func() { m.From.Put(1, rewritten) })
				}
				return nil
			}
			if m.Run(t, linkDest).Succeeded() {
				t.Fatal("the change went unnoticed")
			}
			m.MustMirror(t, linkDest)
		})
	}
}

func TestTheTimeOfDoubtSparesAnEarlierCopyWithoutLinkDestToo(t *testing.T) {
	set, rewritten := flatSet("v1", "a.vtu"), flatSet("v2", "a.vtu")
	m := enginetest.NewMirror(swap.NewPublisher, nil, storagetest.Files{"earlier": set["a.vtu"]})
	m.From.Put(1, set)
	m.To.Link("earlier", "a.vtu")
	var once sync.Once
	m.To.Before = func(op storagetest.Op) error {
		if op == (storagetest.Op{Name: "Stage", Path: "r.pvd"}) {
			once.Do(func() { m.From.Put(1, rewritten) })
		}
		return nil
	}
	if m.Run(t).Succeeded() {
		t.Fatal("the change went unnoticed")
	}
	if got := m.To.Describe("earlier").ModTime; got != storagetest.TimeOf(1) {
		t.Errorf("the earlier copy has the time %v", got)
	}
	m.MustMirror(t, enginetest.Delete)
}
