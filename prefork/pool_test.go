package prefork

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"haul/internal/lab/check"
)

func TestMain(m *testing.M) { check.Seeded(m) }

type fake struct {
	account string
	retired atomic.Bool
	recalls atomic.Int64
}

func (f *fake) Retire() { f.retired.Store(true) }
func (f *fake) Recall() { f.recalls.Add(1) }

type rig struct {
	*Pool[*fake]
	t       *testing.T
	mu      sync.Mutex
	started []*fake
}

func newRig(t *testing.T, sizes Sizes) *rig {
	r := &rig{t: t}
	r.Pool = NewPool(sizes, func(account string) *fake {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.started = append(r.started, &fake{account: account})
		return r.started[len(r.started)-1]
	})
	return r
}

// alive returns the accounts of the workers that are there after so long.
func (r *rig) alive(after time.Duration) (accounts string) {
	time.Sleep(after)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.started {
		if !f.retired.Load() {
			accounts += f.account
		}
	}
	return accounts
}

func (r *rig) want(after time.Duration, accounts string) {
	r.t.Helper()
	if got := r.alive(after); got != accounts {
		r.t.Fatalf("the workers are %q, want %q", got, accounts)
	}
}

func (r *rig) acquire(account string) (*fake, func()) {
	r.t.Helper()
	f, release, err := r.Acquire(r.t.Context(), account)
	check.Must(r.t, err)
	return f, release
}

// limit is a Sizes.Most that binds one account.
func limit(account string, most int) func(string) int {
	return func(asked string) int {
		if asked == account {
			return most
		}
		return math.MaxInt
	}
}

func tended(t *testing.T, sizes Sizes, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sizes)
		go r.Maintain(t.Context())
		test(r)
	})
}

func TestAPoolGrowsForABurstAndShrinksAgain(t *testing.T) {
	tended(t, Sizes{Max: 6, Min: 2, Spare: 1, Warm: []string{"a"}, Sessions: 1, Idle: 10 * time.Second, KeepWarm: time.Minute}, func(r *rig) {
		r.want(time.Second, "aa")
		_, first := r.acquire("a")
		_, second := r.acquire("a")
		_, other := r.acquire("b")
		r.want(time.Second, "aabab")
		first()
		second()
		other()
		r.want(15*time.Second, "aab")
		r.want(time.Minute, "aa")
	})
}

func TestTheQueueIsBoundedInLengthAndTime(t *testing.T) {
	tended(t, Sizes{Max: 1, Sessions: 2, Queue: 2, QueueWait: 3 * time.Second, KeepWarm: time.Hour}, func(r *rig) {
		_, release := r.acquire("a")
		r.acquire("a")
		began, outcomes := time.Now(), make([]time.Duration, 3)
		var asking sync.WaitGroup
		for i := range outcomes {
			asking.Go(func() {
				_, _, err := r.Acquire(r.t.Context(), "a")
				outcomes[i] = time.Since(began)
				if errors.Is(err, errBusy) {
					outcomes[i] = -1 - outcomes[i]
				}
			})
			synctest.Wait()
		}
		time.Sleep(time.Second)
		release()
		asking.Wait()
		if !slices.Equal(outcomes, []time.Duration{time.Second, -1 - 3*time.Second, -1}) {
			r.t.Errorf("the first should be placed after 1s, the second give up after 3s and the third at once: %v", outcomes)
		}
	})
}

func TestOneAccountCannotShutOthersOut(t *testing.T) {
	tended(t, Sizes{Max: 3, Reserved: 1, Sessions: 10, Idle: time.Hour, KeepWarm: time.Hour}, func(r *rig) {
		for range 9 {
			r.acquire("a")
		}
		_, release := r.acquire("b")
		r.want(0, "aab")
		release()
		r.acquire("c")
		r.want(0, "aac")
	})
}

func TestTheWorkersOfIdleAccountsHoldNobodyBack(t *testing.T) {
	tended(t, Sizes{Max: 8, Reserved: 4, Sessions: 10, Idle: time.Hour, KeepWarm: time.Hour}, func(r *rig) {
		for _, account := range "bcdefghijk" {
			_, release := r.acquire(string(account))
			release()
			time.Sleep(time.Second)
		}
		r.want(0, "defghijk")
		first, _ := r.acquire("a")
		r.lend(first, 2, 2)
		r.want(0, "ghijka")
		r.lend(first, 0, 0)
		for range 9 {
			r.acquire("a")
		}
		r.want(0, "hijkaaaa")
		for _, account := range "wxyz" {
			r.acquire(string(account))
		}
		r.want(0, "aaaawxyz")
	})
}

func TestCrashesAreReplacedEverMoreSlowly(t *testing.T) {
	tended(t, Sizes{Max: 1, Sessions: 1, Queue: 1, QueueWait: time.Hour}, func(r *rig) {
		var waits []time.Duration
		for range 12 {
			began := time.Now()
			f, _ := r.acquire("a")
			waits = append(waits, time.Since(began))
			if !r.Lost(f) || r.Lost(f) {
				r.t.Fatal("a crash should be reported once")
			}
		}
		if waits[0] != 0 || waits[1] > time.Second || waits[7] < 5*time.Second || waits[11] > longestBackOff+time.Second {
			r.t.Errorf("the waits were %v", waits)
		}
	})
}

func TestNoBoundIsEverPassed(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		sizes := Sizes{
			Max: rapid.IntRange(1, 5).Draw(rt, "max"), Sessions: rapid.IntRange(1, 3).Draw(rt, "sessions"),
			Spare: rapid.IntRange(0, 2).Draw(rt, "spare"), Min: 1, Warm: []string{"a"}, Most: limit("b", 1),
		}
		r, load := newRig(t, sizes), make(map[*fake]int)
		var releases []func()
		rt.Repeat(map[string]func(*rapid.T){
			"acquire": func(rt *rapid.T) {
				account := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(rt, "account")
				if f, release, err := r.Acquire(context.Background(), account); err == nil {
					load[f]++
					if f.account != account {
						rt.Fatalf("%s got a worker of %s", account, f.account)
					}
					releases = append(releases, func() { load[f]--; release() })
				}
			},
			"release": func(rt *rapid.T) {
				if len(releases) > 0 {
					i := rapid.IntRange(0, len(releases)-1).Draw(rt, "which")
					releases[i]()
					releases = slices.Delete(releases, i, i+1)
				}
			},
			"tend": func(*rapid.T) { r.change(r.adjust) },
			"": func(rt *rapid.T) {
				if alive := r.alive(0); len(alive) > sizes.Max || len(r.of("b")) > 1 {
					rt.Fatalf("the workers are %q", alive)
				}
				for f, n := range load {
					if n > sizes.Sessions || n > 0 && f.retired.Load() {
						rt.Fatalf("a worker has %d sessions, and retired is %t", n, f.retired.Load())
					}
				}
			},
		})
	})
}
