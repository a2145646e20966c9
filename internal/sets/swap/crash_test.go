package swap_test

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"

	"haul/internal/engine/enginetest"
	"haul/internal/job"
	"haul/internal/sets/swap"
	"haul/internal/storage"
	"haul/internal/storage/storagetest"
)

var crashSeeds = flag.Uint64("crash-seeds", 4, "how many random pairs of versions to take through crashes")

var errInjected = &job.Error{Code: job.ErrFailed, Cause: "the test has injected a fault", Remedy: "try again"}

func randomOutputs(seed uint64) enginetest.Mirror {
	m := enginetest.RandomOutputs(seed)
	m.Publisher = swap.NewPublisher
	return m
}

func eachSeed(t *testing.T, count uint64, test func(t *testing.T, seed uint64)) {
	t.Parallel()
	for seed := range count {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			test(t, seed)
		})
	}
}

func TestAPowerCutAtAnyMomentBreaksNoPromise(t *testing.T) {
	eachSeed(t, *crashSeeds, func(t *testing.T, seed uint64) {
		m := randomOutputs(seed)
		cuts := enginetest.CutPower(t, m, m.To.Files(), seed)
		m.MustMirror(t, enginetest.Delete)
		outcomes := cuts.Outcomes()
		if len(outcomes) < 2*len(m.From.Files()) {
			t.Errorf("the cuts had only %d outcomes", len(outcomes))
		}
		for _, m.To = range outcomes {
			m.MustMirror(t, enginetest.Delete)
		}
	})
}

// changesNames reports whether an operation gives or removes a final name, or makes that durable.
func changesNames(op storagetest.Op) bool {
	switch op.Name {
	case "Mkdir", "Withdraw", "Commit", "Link", "Remove", "Sync":
		return true
	}
	return false
}

// A job that dies leaves changes that are not on stable storage, and the rerun must not build on them.
func TestAPowerCutAfterAJobHasDiedBreaksNoPromise(t *testing.T) {
	eachSeed(t, *crashSeeds/4, func(t *testing.T, seed uint64) {
		for life, died := int64(0), true; died; life++ {
			m := randomOutputs(seed)
			old := m.To.Files()
			var changes atomic.Int64
			m.To.Before = func(op storagetest.Op) error {
				if changesNames(op) {
					changes.Add(1)
				}
				if changes.Load() > life {
					return storage.Fatal(errInjected)
				}
				return nil
			}
			died = !m.Run(t, enginetest.Delete).Succeeded()
			enginetest.CutPower(t, m, old, seed)
			m.MustMirror(t, enginetest.Delete)
		}
	})
}
func TestAFaultInAnyOperationBreaksNoPromise(t *testing.T) {
	eachSeed(t, *crashSeeds/4, func(t *testing.T, seed uint64) {
		for n, struck := 1, true; struck; n++ {
			m := randomOutputs(seed)
			old, fail := m.To.Files(), storagetest.FailNth(n, errInjected)
			var failed atomic.Pointer[storagetest.Op]
			m.To.Before = func(op storagetest.Op) error {
				err := fail(op)
				if err != nil {
					failed.Store(&op)
				}
				return err
			}
			result := m.Run(t, enginetest.Delete)
			m.To.Before, struck = nil, failed.Load() != nil

			// After a success, only the new version will do.
			fresh := m.From.Files()
			if result.Succeeded() {
				old = fresh
			}
			for _, found := range []storagetest.Files{m.To.Files(), m.To.AfterPowerCut(storagetest.PowerCut{}).Files()} {
				if broken := enginetest.BrokenPromise(found, old, fresh); broken != "" || result.Succeeded() && len(found.Visible()) != len(fresh) {
					t.Fatalf("after %v has failed, %s:%v\n%+v", failed.Load(), broken, found, result)
				}
			}
			m.MustMirror(t, enginetest.Delete)
		}
	})
}
