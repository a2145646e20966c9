package prefork

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func (r *rig) lend(f *fake, wanted, lent int) {
	r.t.Helper()
	if got := r.Lend(f, wanted); got != lent {
		r.t.Fatalf("%d places were wanted and %d lent, want %d", wanted, got, lent)
	}
}

func TestALoanTakesThePlacesOfWorkersThatDoNotRun(t *testing.T) {
	sizes := Sizes{Max: 8, Spare: 1, Sessions: 8, Idle: time.Hour, KeepWarm: time.Hour}
	tended(t, sizes, func(r *rig) {
		first, _ := r.acquire("a")
		r.want(time.Second, "aa")
		r.lend(first, 2, 2)
		r.lend(first, 99, 5)
		r.lend(first, 99, sizes.MostLent("a"))
		for range 4 {
			r.acquire("a")
		}
		r.want(time.Second, "aaa")
		r.lend(first, 99, 5)
		r.lend(first, -1, 0)
		r.want(time.Second, "aaaa")

		r.lend(first, 99, 3)
		r.lend(r.started[1], 99, 1)
		r.Lost(first)
		r.lend(first, 1, 0)
		r.lend(r.started[1], 99, 4)
	})
}

func TestASessionThatWaitsGetsThePlaceOfALoan(t *testing.T) {
	for _, account := range []string{"a", "c"} {
		tended(t, Sizes{Max: 5, Sessions: 1, Queue: 1, QueueWait: time.Minute, KeepWarm: time.Hour}, func(r *rig) {
			borrower, _ := r.acquire("a")
			r.lend(borrower, 3, 3)
			other, _ := r.acquire("b")
			if borrower.recalls.Load() != 0 {
				r.t.Fatal("the loan was recalled while there was room")
			}
			go func() { _, _, _ = r.Acquire(r.t.Context(), account) }()
			r.want(time.Second, "ab")
			if borrower.recalls.Load() != 1 || other.recalls.Load() != 0 {
				r.t.Fatalf("the borrower had %d recalls, and the other %d", borrower.recalls.Load(), other.recalls.Load())
			}
			r.lend(borrower, 0, 0)
			r.want(0, "ab"+account)
		})
	}
}

func TestLoansKeepToTheLimitsAndLeaveTheReservedPlaces(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sizes := Sizes{Max: rapid.IntRange(3, 32).Draw(rt, "max"), Reserved: 2, Sessions: 99, Most: limit("a", rapid.IntRange(1, 40).Draw(rt, "most"))}
		r := newRig(t, sizes)
		lent := make(map[*fake]int)
		check := func() {
			used := make(map[string]int)
			for _, f := range r.started {
				used[f.account] += 1 + lent[f]
			}
			if used["a"] > sizes.Most("a") || used["a"]+used["b"]+used["c"] > sizes.Max {
				rt.Fatalf("the accounts use %v", used)
			}
		}
		r.acquire("a")
		for _, account := range []string{"a", "b", "c"} {
			r.acquire(account)
			check()
			for range rapid.IntRange(0, 5).Draw(rt, "loans") {
				f := r.started[rapid.IntRange(0, len(r.started)-1).Draw(rt, "worker")]
				lent[f] = r.Lend(f, rapid.IntRange(0, 40).Draw(rt, "wanted"))
				check()
			}
		}
	})
}
