package integration

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/queue"
)

var (
	queueUsers   = flag.Int("queue-users", 3, "how many users submit jobs to a server that is killed")
	queueJobs    = flag.Int("queue-jobs", 24, "how many jobs they submit in all")
	queueKills   = flag.Int("queue-kills", 2, "how often that server is killed")
	queueHistory = flag.Int("queue-history", 20, "how many jobs of one user its history holds when they are listed")
	queueSeed    = flag.Uint64("queue-seed", 1, "the seed of the moments of the kills")
)

// Half of the kills come while the jobs are submitted, and the others while they run.
func TestEveryJobEndsOnceThroughKills(t *testing.T) {
	t.Parallel()
	users, jobs := *queueUsers, *queueJobs
	slots := max(users/5, 2)
	r := newQueueRig(t, users+slots, fmt.Sprintf("running = %d\nuser.running = %[1]d\n", slots))
	random := rand.New(rand.NewPCG(*queueSeed, 0))
	killAmong := func(kills int, steps func() int) {
		from := steps()
		moments := make([]int, kills)
		for i := range moments {
			moments[i] = from + random.IntN(max((jobs-from)*3/4, 1))
		}
		slices.Sort(moments)
		for _, moment := range moments {
			eventually(t, fmt.Sprint("step ", moment, " is reached"), func() bool { return steps() >= moment })
			time.Sleep(time.Duration(random.Int64N(int64(20 * time.Millisecond))))
			r.restart(syscall.SIGKILL, func() {})
		}
	}

	// Further users take up a slot each, so that the others' jobs pile up. After a kill, each gets it back at their first turn.
	for i := range slots {
		run(t, r.as(users+i), r.endless(fmt.Sprint("blocker", i))...).want(0)
	}
	began := time.Now()
	commands := make([][]string, jobs)
	for i := range commands {
		commands[i] = r.source(fmt.Sprint("job", i), 1000+i)
	}
	ownerOf := func(i int) int { return i * users / jobs }
	var submitted atomic.Int64
	var submitting sync.WaitGroup
	submitting.Go(func() {
		async.Each(jobs, 4, func(i int) {
			r.submitUntilTaken(ownerOf(i), commands[i])
			submitted.Add(1)
		})
	})
	t.Cleanup(submitting.Wait)
	killAmong(*queueKills/2, func() int { return int(submitted.Load()) })
	submitting.Wait()
	t.Logf("%d jobs were submitted in %v, and %d of them are queued", jobs, time.Since(began), statusOf(t, r.holder.options()).Queue.Queued)

	began = time.Now()
	unfinished := func() int {
		time.Sleep(time.Duration(jobs) * 30 * time.Microsecond) // The server reads a name for each job to answer.
		q := statusOf(t, r.holder.options()).Queue
		return q.Running + q.Queued + q.Waiting
	}
	for i := range slots {
		r.jobs(users+i, "cancel", fmt.Sprint("blocker", i)).want(0)
	}
	firstLife := len(r.pastLogs)
	killAmong(*queueKills-*queueKills/2, func() int { return jobs - unfinished() })
	eventually(t, "all jobs have ended", func() bool { return unfinished() == 0 })
	t.Logf("they ran in %v", time.Since(began))

	all := slices.DeleteFunc(r.allJobs(), func(o queue.Object) bool { return strings.HasPrefix(o.Name, "blocker") })
	byName := make(map[string]queue.Object)
	attempts := 0
	for _, o := range all {
		byName[o.Name] = o
		attempts += o.Attempts
	}
	if len(all) != jobs {
		t.Errorf("the server has %d jobs, want %d", len(all), jobs)
	}
	for i := range jobs {
		name := fmt.Sprint("job", i)
		if o := byName[name]; o.State != queue.Succeeded || o.User != userName(ownerOf(i)) {
			t.Fatalf("%s is %+v: %+v", name, o, o.Error)
		}
		if !bytes.Equal(contentsOf(t, r.peer.path("data/"+name)), contentsOf(t, r.holder.path("data/"+name))) {
			t.Errorf("the copy of %s differs", name)
		}
	}
	var lives [][]jobStep
	for _, log := range append(r.pastLogs, r.holder.stderr.String()) {
		lives = append(lives, jobSteps(t, log))
	}
	checkNoJobRunsTwice(t, lives)
	// Each other user may come first. The log may show jobs that start together in another order.
	passed, most := longestPassedOver(lives[firstLife+1:]), users+2*slots
	if passed > most {
		t.Errorf("a user was passed over for %d jobs of others, want at most %d", passed, most)
	}
	t.Logf("%d attempts; a user was passed over at most %d times in a row", attempts, passed)
}

// submitUntilTaken repeats a submission whose server has died, as a user would. Any goroutine may call it.
func (r *queueRig) submitUntilTaken(user int, args []string) {
	for deadline := time.Now().Add(processLimit); r.t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
		cmd := r.as(user)(args...)
		output, err := cmd.CombinedOutput()
		if err == nil {
			return
		}
		const lostConnection = 4
		if cmd.ProcessState.ExitCode() != lostConnection || time.Now().After(deadline) {
			r.t.Errorf("%v: %v: %s", args, err, output)
			return
		}
	}
}

// jobStep is an audit record of the queue.
type jobStep struct {
	User, Action string
	ID           string `json:"job_id"`
}

func jobSteps(t *testing.T, log string) (steps []jobStep) {
	for line := range strings.Lines(log) {
		if strings.Contains(line, `"job_id"`) {
			var step jobStep
			must(t, json.Unmarshal([]byte(line), &step))
			steps = append(steps, step)
		}
	}
	return steps
}

// checkNoJobRunsTwice takes the steps of each of a server's lives.
func checkNoJobRunsTwice(t *testing.T, lives [][]jobStep) {
	ended := make(map[string]bool)
	for _, steps := range lives {
		running := make(map[string]bool)
		for _, step := range steps {
			switch step.Action {
			case "job start":
				if running[step.ID] || ended[step.ID] {
					t.Errorf("job %s was started while it ran, or after its end", step.ID)
				}
				running[step.ID] = true
			case "job wait":
				running[step.ID] = false
			case "job end":
				ended[step.ID] = true
			}
		}
	}
}

// longestPassedOver returns the most jobs that started in a row while some user had none running, and one yet to start.
// All jobs must have been submitted before these lives.
func longestPassedOver(lives [][]jobStep) (longest int) {
	for _, steps := range lives {
		running, passed, seen := make(map[string]map[string]bool), make(map[string]int), make(map[string]bool)
		for _, step := range steps {
			running[step.User] = make(map[string]bool)
		}
		for _, step := range steps {
			if step.Action != "job start" {
				delete(running[step.User], step.ID)
				continue
			}
			if !seen[step.ID] {
				longest = max(longest, passed[step.User])
			}
			seen[step.ID], running[step.User][step.ID], passed[step.User] = true, true, 0
			for user, jobs := range running {
				if len(jobs) == 0 {
					passed[user]++
				}
			}
		}
	}
	return longest
}

// instantExecutor lets every job succeed.
type instantExecutor struct{}

func (instantExecutor) Run(context.Context, queue.Attempt) queue.Outcome {
	return queue.Outcome{Summary: job.Summary{Files: 1, Bytes: 1000, BytesSent: 1000, Verified: true, Durable: true, Transport: "tcp"}}
}
func (instantExecutor) Renew(context.Context, queue.Attempt) error   { return nil }
func (instantExecutor) Release(context.Context, queue.Attempt) error { return nil }

// The history is made by this process, so as root the server must also hand those files to its front door's account.
func TestALongHistoryIsListed(t *testing.T) {
	t.Parallel()
	r := newQueueRig(t, 1, "")
	r.restart(syscall.SIGTERM, func() {
		dir := r.holder.path("state/jobs")
		must(t, os.RemoveAll(dir))
		q, err := queue.Open(dir, queue.Options{Settings: queue.Settings{RunningPerUser: 16}})
		must(t, err)
		const batch = 100
		for left := *queueHistory; left > 0; left -= batch {
			async.Each(min(left, batch), 8, func(int) {
				s := queue.Submission{ID: queue.NewID(), Command: "sync", Source: r.holder.url("data/run7"), Dest: r.peer.url("data/run7")}
				if _, _, err := q.As(userName(0)).Submit(t.Context(), s); err != nil {
					t.Error(err)
				}
			})
			q.RunUntilIdle(t.Context(), instantExecutor{})
		}
	})
	for _, flags := range [][]string{nil, {"--json"}} {
		began := time.Now()
		listing := printed(t, r.as(0)(append([]string{"jobs", "ls", "--at", r.holder.url("")}, flags...)...))
		t.Logf("haul jobs ls %v took %v for %d jobs", flags, time.Since(began), *queueHistory)
		if n := strings.Count(listing, "succeeded"); n != *queueHistory {
			t.Errorf("%d jobs are listed, want %d", n, *queueHistory)
		}
	}
}
