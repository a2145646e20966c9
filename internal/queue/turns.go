package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const (
	// yieldAfter is how long an attempt may wait or be idle before it gives its slot to another job. A reconnection usually takes less.
	yieldAfter = 5 * time.Second
	// leastIdleTurn is how long after its start an idle attempt keeps its slot. Each turn of a watch begins with a whole pass.
	leastIdleTurn = time.Minute
)

// startAttempts fills the free slots. The next turn is that of the user with the fewest running jobs, and among those
// of the one whose last turn is longest ago. After a restart, it is that of the user with the oldest job.
func (r *runner) startAttempts(ctx context.Context) {
	limits := r.queue.settings.Load()
	running, total := r.countRunning()
	if total >= limits.Running && !slices.ContainsFunc(slices.Collect(maps.Values(r.attempts)), (*attempt).canYield) {
		return
	}
	ready := r.readyJobs()
	for total < limits.Running && ctx.Err() == nil {
		users := slices.DeleteFunc(slices.Collect(maps.Keys(ready)), func(user string) bool { return running[user] >= limits.RunningPerUser })
		if len(users) == 0 {
			break
		}
		user := slices.MinFunc(users, func(a, b string) int {
			return cmp.Or(cmp.Compare(running[a], running[b]), cmp.Compare(r.lastTurn[a], r.lastTurn[b]), byReadiness(ready[a][0], ready[b][0]))
		})
		next := ready[user][0]
		ready[user] = ready[user][1:]
		if len(ready[user]) == 0 {
			delete(ready, user)
		}
		r.turns++
		r.lastTurn[user] = r.turns
		running[user]++
		total++
		r.startAttempt(ctx, next)
	}

	// The jobs that are still ready get the slots of attempts that only wait, or are idle.
	needsAnySlot := false
	for user := range ready {
		needsAnySlot = needsAnySlot || running[user] < limits.RunningPerUser
	}
	for _, a := range r.attempts {
		if (needsAnySlot || len(ready[a.user]) > 0) && a.canYield() {
			a.stop(errYielded)
		}
	}
}

// countRunning counts the attempts of all runners, for each user and in all.
func (r *runner) countRunning() (byUser map[string]int, total int) {
	byUser = map[string]int{}
	for _, a := range r.attempts {
		byUser[a.user]++
		total++
	}
	for id, j := range r.jobs.entries {
		if j.stored != nil && j.Holder != "" && r.attempts[id] == nil {
			byUser[j.Record.User]++
			total++
		}
	}
	return byUser, total
}

// readyJobs returns the jobs that could start now, by user and in their order.
func (r *runner) readyJobs() map[string][]*entry {
	ready := map[string][]*entry{}
	now := time.Now()
	for id, j := range r.jobs.entries {
		if j.mayRunOn(r.queue.Node()) && j.Holder == "" && r.attempts[id] == nil && now.Sub(j.seen) >= j.Pause {
			ready[j.Record.User] = append(ready[j.Record.User], j)
		}
	}
	for _, jobs := range ready {
		slices.SortFunc(jobs, byReadiness)
	}
	return ready
}

func byReadiness(a, b *entry) int { return a.readySince().Compare(b.readySince()) }

// readySince orders one user's jobs. A job that has paused goes behind those that were queued before then.
func (e *entry) readySince() time.Time {
	if e.Record.State == Waiting {
		return e.seen.Add(e.Pause)
	}
	return e.Enqueued
}
