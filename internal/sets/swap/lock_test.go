package swap

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/storage"
	"haul/internal/storage/posix"
)

// rivalry is two sources with the versions 2 and 3 of a set, and their one destination.
type rivalry struct{ first, second, to string }

func newRivalry(t *testing.T) rivalry {
	r := rivalry{t.TempDir(), t.TempDir(), t.TempDir()}
	writeSet(t, r.first, 2)
	writeSet(t, r.second, 3)
	return r
}

// noMixture returns a hook that fails the test if a root stands over two versions.
func (r rivalry) noMixture(t *testing.T) func(string) {
	return func(path string) {
		if _, err := os.Stat(r.to + "/r.pvd"); err == nil && strings.Contains(versionsOf(t, r.to), " ") {
			t.Errorf("after %s, a root stands over %s", path, versionsOf(t, r.to))
		}
	}
}

func TestASwapWaitsForAnotherJobsSwap(t *testing.T) {
	r := newRivalry(t)
	writeSet(t, r.to, 1)
	var second sync.WaitGroup
	knocks, ended := make(chan struct{}), make(chan struct{})
	startSecond := afterAll(setMembers/2, func() {
		second.Go(func() {
			defer close(ended)
			m := setJob(r.second, r.to, hookedDest{committed: r.noMixture(t), listingLocks: func() {
				select {
				case knocks <- struct{}{}:
				default:
				}
			}})
			m.mustSucceed(t)
		})
		for range 3 {
			select {
			case <-knocks:
			case <-ended:
			}
		}
	})
	setJob(r.first, r.to, hookedDest{committing: startSecond, committed: r.noMixture(t)}).mustSucceed(t)
	second.Wait()
	wantSet(t, r.to, 3)
	wantNothingHidden(t, r.to)
}

func TestAJobNeverReplacesMembersUnderARootThatHasAppeared(t *testing.T) {
	for name, before := range map[string]func(t *testing.T, dir string){
		"the destination is empty":   func(*testing.T, string) {},
		"it has members and no root": func(t *testing.T, dir string) { writeMembers(t, dir, 1) },
		"it has a whole older set":   func(t *testing.T, dir string) { writeSet(t, dir, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRivalry(t)
			before(t, r.to)
			// The other job runs once this one has compared its files, and before it has any of them.
			overtake := afterAll(1, func() { setJob(r.second, r.to, hookedDest{}).mustSucceed(t) })
			setJob(r.first, r.to, hookedDest{committed: r.noMixture(t)}).readingThrough(hookedSource{opening: overtake}).mustSucceed(t)
			wantSet(t, r.to, 2)
			wantNothingHidden(t, r.to)
		})
	}
}

func TestAJobNoticesThatAMemberWhichItSkippedWasReplaced(t *testing.T) {
	for name, sameTime := range map[string]bool{"by its time": false, "by the root, where times tell nothing": true} {
		t.Run(name, func(t *testing.T) {
			r := newRivalry(t)
			writeSet(t, r.to, 1)
			writeVersion(t, r.to+"/m0.vtu", 2)
			checksum := func(spec *job.Spec) { spec.NoFsync, spec.Checksum = true, sameTime }
			if sameTime {
				writeTimed(t, r.second+"/m0.vtu", "v3 m0.vtu", 2)
				writeRoot(t, r.second+"/r.pvd", "", 3)
			}
			first := setJob(r.first, r.to, hookedDest{staged: afterAll(setMembers, func() {
				second := setJob(r.second, r.to, hookedDest{})
				second.options = checksum
				second.mustSucceed(t)
			})})
			first.options = checksum
			first.mustFail(t)
			wantSet(t, r.to, 3)
		})
	}
}

func TestARootIsHeldBackIfItsFilesAreTamperedWith(t *testing.T) {
	t.Run("a member that was committed is replaced", func(t *testing.T) {
		r := newRivalry(t)
		setJob(r.first, r.to, hookedDest{committed: afterAll(setMembers, func() { writeVersion(t, r.to+"/m0.vtu", 3) })}).mustFail(t)
		wantSet(t, r.to, 0)
	})
	t.Run("a member is replaced during the swap", func(t *testing.T) {
		r := newRivalry(t)
		writeSet(t, r.to, 1)
		setJob(r.first, r.to, hookedDest{committed: afterAll(setMembers, func() { writeVersion(t, r.to+"/m0.vtu", 3) })}).mustFail(t)
		wantSet(t, r.to, 0)
	})
	t.Run("a file that waits is removed", func(t *testing.T) {
		r := newRivalry(t)
		writeSet(t, r.to, 1)
		setJob(r.first, r.to, hookedDest{staged: afterAll(setMembers+1, func() {
			staged, _ := filepath.Glob(r.to + "/.haul-*.part")
			check.Must(t, os.Remove(staged[0]))
		})}).mustFail(t)
		wantSet(t, r.to, 1)
	})
}

func TestTwoJobsWithOneVersionBothSucceed(t *testing.T) {
	r := newRivalry(t)
	writeSet(t, r.to, 1)
	writeVersion(t, r.to+"/m0.vtu", 2)
	setJob(r.first, r.to, hookedDest{staged: afterAll(setMembers, func() { setJob(r.first, r.to, hookedDest{}).mustSucceed(t) })}).mustSucceed(t)
	wantSet(t, r.to, 2)
	wantNothingHidden(t, r.to)
}

func destIn(t *testing.T, dir string) *posix.Dest {
	dest := posix.Local().NewDest(&job.Spec{Mode: job.Sync, Operands: []job.Operand{{Name: "."}}, Dest: dir}, false)
	t.Cleanup(dest.Close)
	check.Must(t, dest.Begin(t.Context(), []job.Origin{{Dir: true}}, func(string, string) {}))
	return dest
}

func locksIn(t *testing.T, dir string) *dirLocks {
	return newDirLocks(destIn(t, dir).Optional().Locker, 1, func(string, string) {})
}

func TestALockIsKeptForAsLongAsItsJobLives(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		held, err := locksIn(t, dir).acquire(t.Context(), []string{"."})
		check.Must(t, err)
		defer held.release(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), 2*stoppedLockTimeout)
		defer cancel()
		second, notices := locksIn(t, dir), 0
		second.notice = func(string, string) { notices++ }
		if _, err := second.acquire(ctx, []string{"."}); !errors.Is(err, context.DeadlineExceeded) || held.lost(t.Context()) {
			t.Errorf("a second job ended its wait with %v", err)
		}
		if notices != 1 {
			t.Errorf("it said %d times that it waits", notices)
		}
	})
}

func TestASilentJobsLockIsBroken(t *testing.T) {
	// A name has its host in the hexadecimal digits from 22, and its process in those from 30.
	for name, c := range map[string]struct {
		at    int
		text  string
		limit time.Duration
	}{
		"it was on another host": {22, "00000000", lockTimeout + 5*time.Second},
		"its process has ended":  {30, "7fffffff", time.Second},
		"its process is stopped": {0, "", stoppedLockTimeout + 5*time.Second},
	} {
		dir := t.TempDir()
		synctest.Test(t, func(t *testing.T) {
			locks := locksIn(t, dir)
			own, err := locks.storage.NewLockName(t.Context(), ".", storage.LockHeld)
			check.Must(t, err)
			check.Must(t, os.Mkdir(filepath.Join(dir, own[:c.at]+c.text+own[c.at+len(c.text):]), 0o700))
			ctx, cancel := context.WithTimeout(t.Context(), c.limit)
			defer cancel()
			held, err := locks.acquire(ctx, []string{"."})
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			held.release(t.Context())
			locks.dropTickets(t.Context())
			wantNothingHidden(t, dir)
		})
	}
}

// An interrupted listing shows no other job, and an interrupted lookup no root. Neither may pass for an answer.
func TestAnInterruptedJobTrustsNoListingAndNoLookup(t *testing.T) {
	dir := t.TempDir()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	locks := locksIn(t, dir)
	if _, err := locks.acquire(ctx, []string{"."}); !errors.Is(err, context.Canceled) {
		t.Errorf("taking the lock gave %v", err)
	}
	wantNothingHidden(t, dir)
	if _, err := statNow(ctx, &engine.Receiving{Dest: interruptibleDest{}}, "r.pvd"); !errors.Is(err, context.Canceled) {
		t.Errorf("looking for the root gave %v", err)
	}
}

type interruptibleDest struct{ storage.WriteFS }

func (interruptibleDest) Caps() storage.Caps { return storage.Caps{Metadata: 1} }

func (interruptibleDest) Stat(ctx context.Context, _ string) (*storage.Info, error) {
	return nil, ctx.Err()
}
