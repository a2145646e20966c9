package queue

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"haul/internal/async"
	"haul/internal/job"
)

func TestUsersTakeTurnsWithinTheLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := fastDir(t)
		limits := Settings{Running: 2, RunningPerUser: 1}
		q := open(t, dir, Options{Settings: limits})
		for _, user := range "aaaabbcc" {
			submit(t, q.As(string(user)), Submission{})
		}
		var started journal[string]
		e := executor{run: func(ctx context.Context, a Attempt) Outcome {
			started.add(a.Record.User)
			return Outcome{Err: async.Sleep(ctx, map[string]time.Duration{"a": 10, "b": 13, "c": 17}[a.Record.User]*time.Second)}
		}}
		stop := start(t, q, e)
		pass(time.Second)
		stopOther := start(t, open(t, dir, Options{Settings: limits, Node: "other"}), e)
		pass(time.Second)
		stopOther()
		if counts, _ := q.Counts(); counts[Running] != 2 {
			t.Errorf("with two nodes: %v", counts)
		}
		pass(2 * time.Minute)
		stop()
		if got := strings.Join(started.all()[2:], ""); got != "cabcaa" {
			t.Errorf("after a and b, the order is %s", got)
		}
	})
}

func TestAJobGoesOnSoonAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{})
		id := submit(t, q.As("ann"), Submission{})
		mended := time.Now().Add(time.Minute)
		start(t, q, executor{run: func(context.Context, Attempt) Outcome {
			if time.Now().Before(mended) {
				return Outcome{Err: errLinkDown, WaitFor: "the link"}
			}
			return Outcome{}
		}})
		pass(30 * time.Second)
		if r := wantState(t, q, id, Waiting); r.WaitingFor != "the link" || len(r.Events) != 3 {
			t.Errorf("%+v", r)
		}
		pass(36 * time.Second)
		if r := wantState(t, q, id, Succeeded); r.Attempts > 40 {
			t.Errorf("%d attempts", r.Attempts)
		}
	})
}

func TestOnlyRealProgressMovesTheDeadline(t *testing.T) {
	const patience = 20 * time.Second
	for name, wait := range map[string]func(context.Context, Attempt) Outcome{
		"between attempts": func(context.Context, Attempt) Outcome { return Outcome{Err: errLinkDown, WaitFor: "the link"} },
		"within one": func(ctx context.Context, a Attempt) Outcome {
			a.Wait("the link")
			return runUntilStopped(ctx, a)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			q := open(t, fastDir(t), Options{Settings: Settings{Patience: patience, Running: 1}})
			submit(t, q.As("ann"), Submission{Name: "ahead"})
			id := submit(t, q.As("bob"), Submission{})
			began := time.Now()
			start(t, q, executor{run: func(ctx context.Context, a Attempt) Outcome {
				if a.Record.Name == "ahead" {
					return Outcome{Err: async.Sleep(ctx, 2*patience)}
				}
				if a.Record.Attempts == 1 {
					time.Sleep(patience / 2)
				}
				reportBytes(a, 0)
				reportBytes(a, 100)
				return wait(ctx, a)
			}})
			pass(3*patience + patience/2 - time.Second)
			wantState(t, q, id, Waiting)
			pass(patience / 2)
			r := wantState(t, q, id, Failed)
			if !strings.Contains(r.Error.Cause, "20s, waiting for the link") || r.Ended.Sub(began) < 3*patience+patience/2 {
				t.Errorf("%s: after %v: %v", name, r.Ended.Sub(began), r.Error)
			}
		})
	}
}

func TestAWaitingJobGivesUpItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{Settings: Settings{Running: 1}})
		waiting := submit(t, q.As("ann"), Submission{})
		start(t, q, executor{run: func(ctx context.Context, a Attempt) Outcome {
			if a.Record.ID != waiting {
				return Outcome{}
			}
			a.Wait("room")
			time.Sleep(time.Second)
			a.Wait("")
			time.Sleep(time.Second)
			a.Wait("the link")
			return runUntilStopped(ctx, a)
		}})
		pass(publishEvery)
		wantState(t, q, waiting, Waiting)
		pass(time.Second)
		wantState(t, q, waiting, Running)
		pass(20 * time.Second)
		if r := wantState(t, q, waiting, Waiting); r.Attempts != 1 {
			t.Errorf("the attempt was stopped for no other job: %+v", r)
		}
		other := submit(t, q.As("bob"), Submission{})
		pass(0)
		wantState(t, q, other, Succeeded)
		if r := wantState(t, q, waiting, Waiting); r.WaitingFor != "the link" {
			t.Errorf("%+v", r)
		}
	})
}

func TestAnIdleJobTakesTurnsWithOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{Settings: Settings{RunningPerUser: 1}})
		watch := submit(t, q.As("ann"), Submission{})
		start(t, q, executor{run: func(ctx context.Context, a Attempt) Outcome {
			if a.Record.ID != watch {
				return Outcome{}
			}
			if a.Record.Attempts == 1 {
				time.Sleep(2 * leastIdleTurn)
			}
			a.SetIdle(true)
			return runUntilStopped(ctx, a)
		}})
		pass(0)
		first := submit(t, q.As("ann"), Submission{})
		pass(2*leastIdleTurn - time.Second)
		wantState(t, q, first, Queued) // The watch is at work.
		pass(yieldAfter + 2*time.Second)
		wantState(t, q, first, Succeeded)

		pass(leastIdleTurn / 4)
		second := submit(t, q.As("ann"), Submission{})
		pass(leastIdleTurn / 4)
		wantState(t, q, second, Queued) // The watch has only begun its turn.
		pass(3 * leastIdleTurn)
		wantState(t, q, second, Succeeded)
		if r := wantState(t, q, watch, Running); r.Attempts != 3 {
			t.Errorf("for two other jobs, the watch has had %d turns", r.Attempts)
		}
	})
}

func TestAnotherNodeFollowsAndCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := fastDir(t)
		q, far := open(t, dir, Options{}), open(t, dir, Options{Node: "far"})
		start(t, q, executor{run: func(ctx context.Context, a Attempt) Outcome {
			for n := int64(0); async.Sleep(ctx, 10*time.Millisecond) == nil; n += 10 {
				reportBytes(a, n)
				a.Report(job.Event{Type: job.Failed, Path: "\xff" + strings.Repeat("é", maxText), Detail: "denied"})
			}
			return Outcome{Err: ctx.Err()}
		}})
		id := submit(t, far.As("ann"), Submission{})
		var seen journal[Record]
		var follower sync.WaitGroup
		follower.Go(func() { _ = far.As("ann").Follow(t.Context(), id, func(r Record) error { seen.add(r); return nil }) })
		pass(3 * time.Second)
		r := wantState(t, far, id, Running)
		if r.BytesPerSecond < 950 || r.BytesPerSecond > 1050 || r.TimeLeft() == 0 || r.Summary.LimitedBy != job.LimitNetwork {
			t.Errorf("rate %d, left %v, limit %q", r.BytesPerSecond, r.TimeLeft(), r.Summary.LimitedBy)
		}
		if last := r.Events[len(r.Events)-1]; len(r.Events) != maxEvents || !last.IsFailure || last.Path[0] != 0xff || len(last.Path) > maxText+3 {
			t.Errorf("%d events, the last is %+v", len(r.Events), last)
		}
		if head, _ := q.store.head(id); head.serial != 1 {
			t.Errorf("the job's file was written %d times", head.serial)
		}
		r, err := far.Operator().Cancel(t.Context(), id)
		if err != nil || r.State != Cancelled || !strings.Contains(r.Error.Cause, "operator") {
			t.Errorf("%s, %v, %v", r.State, r.Error, err)
		}
		follower.Wait()
		if all := seen.all(); len(all) < 5 || len(all) > 10 || all[len(all)-1].State != Cancelled {
			t.Errorf("followed %d records", len(all))
		}
	})
}

func TestStoppingTheRunnerQueuesItsJobsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{})
		id := submit(t, q.As("ann"), Submission{})
		stop := start(t, q, executor{run: runUntilStopped})
		pass(0)
		hadRunner := q.HasRunner()
		stop()
		if wantState(t, q, id, Queued); !hadRunner || q.HasRunner() {
			t.Error("HasRunner is wrong")
		}
		q.RunUntilIdle(t.Context(), executor{})
		wantState(t, q, id, Succeeded)
	})
}

// holdAndDie starts a job under a lease that is never renewed, as a node does that then loses power.
func holdAndDie(t *testing.T, q *Queue, id string) {
	l, err := q.takeLease()
	check(t, err)
	_, err = q.update(id, func(s *stored) error { s.start(l.runner, q.Node()); return nil })
	check(t, err)
	check(t, l.lock.Close())
}

func TestTheJobsOfADeadNodeAreTakenOverUnlessPinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := fastDir(t)
		dead, q := open(t, dir, Options{Node: "dead"}), open(t, dir, Options{Node: "alive"})
		free, pinned := submit(t, dead.As("ann"), Submission{}), submit(t, dead.As("ann"), Submission{IsPinned: true})
		holdAndDie(t, dead, free)
		holdAndDie(t, dead, pinned)
		stop := start(t, q, executor{})
		pass(leaseTime - time.Second)
		wantState(t, q, free, Running)
		pass(2 * time.Second)
		wantState(t, q, free, Succeeded)
		if r := wantState(t, q, pinned, Queued); !strings.Contains(r.WaitingFor, "runs on dead") {
			t.Errorf("it waits for %s", r.WaitingFor)
		}
		stop()

		holdAndDie(t, dead, pinned)
		began := time.Now()
		dead.RunUntilIdle(t.Context(), executor{})
		if wantState(t, q, pinned, Succeeded); time.Since(began) > time.Millisecond {
			t.Errorf("its own host took %v", time.Since(began))
		}

		abandoned := submit(t, dead.As("ann"), Submission{})
		holdAndDie(t, dead, abandoned)
		_, err := q.As("ann").Cancel(t.Context(), abandoned)
		check(t, err)
		wantState(t, q, abandoned, Cancelled)
	})
}

func TestARunnerStopsBeforeAnotherNodeTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first node reaches the directory through a symlink, which is turned into a loop to cut the node off.
		dir, link := fastDir(t), fastDir(t)+"/link"
		check(t, os.Symlink(dir, link))
		var problems journal[error]
		cut, q := open(t, link, Options{Node: "cut", OnProblem: problems.add}), open(t, dir, Options{})
		id := submit(t, q.As("ann"), Submission{})
		var running atomic.Int32
		e := executor{run: func(ctx context.Context, a Attempt) Outcome {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				t.Error("the job runs twice")
			}
			return runUntilStopped(ctx, a)
		}}
		start(t, cut, e)
		pass(time.Second)
		start(t, q, e)
		pass(2 * leaseTime)
		if r := wantState(t, q, id, Running); r.Attempts != 1 {
			t.Fatalf("a living runner has lost its job: %+v", r)
		}
		check(t, errors.Join(os.Remove(link), os.Symlink(link, link)))
		pass(leaseHeldFor)
		if running.Load() != 0 {
			t.Error("the job runs without a lease")
		}
		pass(leaseTime - leaseHeldFor + time.Second)
		if r := wantState(t, q, id, Running); r.Node != q.Node() || !slices.Contains(problems.all(), errLeaseLost) {
			t.Errorf("it runs on %s, after %v", r.Node, problems.all())
		}
	})
}

func TestAJobSubmittedAsTheRunnerLeavesIsNotLost(t *testing.T) {
	dir := fastDir(t)
	q := open(t, dir, Options{})
	var runners sync.WaitGroup
	for range 100 {
		submit(t, q.As("ann"), Submission{})
		hasRunner := q.HasRunner()
		if !hasRunner {
			background := open(t, dir, Options{})
			runners.Go(func() { background.RunUntilIdle(t.Context(), executor{}) })
			for counts, _ := q.Counts(); len(counts) > 0; counts, _ = q.Counts() {
				time.Sleep(10 * time.Microsecond)
			}
			continue
		}
		runners.Wait()
		if counts, _ := q.Counts(); len(counts) > 0 {
			t.Fatalf("the runner has left %v", counts)
		}
	}
	runners.Wait()
}

func TestCredentialsAreRenewedWhileQueuedAndReleasedAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := open(t, fastDir(t), Options{Settings: Settings{Running: 1, RenewEvery: 5 * time.Second}})
		submit(t, q.As("ann"), Submission{})
		id := submit(t, q.As("bob"), Submission{Secrets: []byte("key")})
		var renewals, releases atomic.Int32
		start(t, q, executor{
			run: runUntilStopped,
			renew: func(a Attempt) error {
				if string(a.Secrets) == "key" {
					renewals.Add(1)
				}
				return nil
			},
			release: func(Attempt) error {
				if releases.Add(1) < 3 {
					return errLinkDown
				}
				return nil
			},
		})
		pass(18 * time.Second)
		wantState(t, q, id, Queued)
		_, err := q.As("bob").Cancel(t.Context(), id)
		check(t, err)
		pass(20 * time.Second)
		if renewals.Load() != 3 || releases.Load() != 3 {
			t.Errorf("%d renewals, %d releases", renewals.Load(), releases.Load())
		}
	})
}
