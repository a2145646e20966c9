package queue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// roleVariable makes the test binary act as another process on the queue in its first argument.
const roleVariable = "HAUL_QUEUE_TEST_ROLE"

const (
	manyUsers   = 20
	jobsPerUser = 50
	namedJobs   = 100
)

func TestMain(m *testing.M) {
	roles := map[string]func(*Queue, *os.File){"run": actAsRunner, "submit": actAsSubmitter, "list": actAsLister}
	role := roles[os.Getenv(roleVariable)]
	if role == nil {
		os.Exit(m.Run())
	}
	exitIf := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	q, err := Open(os.Args[1], Options{Settings: Settings{Running: 16, RunningPerUser: 2}, OnProblem: exitIf})
	exitIf(err)
	log, err := os.OpenFile(q.store.path("log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, fileMode)
	exitIf(err)
	role(q, log)
}

// actAsRunner logs the user of each attempt. A lock that dies with the process shows whether a job runs twice at once.
func actAsRunner(q *Queue, log *os.File) {
	q.RunUntilIdle(context.Background(), executor{run: func(_ context.Context, a Attempt) Outcome {
		f, err := os.Open(a.Path(TaskFile))
		if err == nil {
			defer f.Close()
			err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		}
		if err != nil {
			fmt.Fprintln(log, "twice")
		}
		fmt.Fprintln(log, a.Record.User)
		// Each user's last job lasts long enough for the other runner to start it too, if the queue allowed that.
		if a.Record.Name == fmt.Sprint(jobsPerUser-1) {
			time.Sleep(300 * time.Millisecond)
		}
		return Outcome{}
	}})
}

// actAsSubmitter logs the id that it is given for each job, beginning with the first job that is not in the log.
func actAsSubmitter(q *Queue, log *os.File) {
	for i := len(readLog(q)); i < namedJobs; i++ {
		id := fmt.Sprint("id", i)
		r, _, err := q.As("ann").Submit(context.Background(), Submission{ID: id, Name: fmt.Sprint(i), List: strings.NewReader(id)})
		q.problem(err)
		fmt.Fprintln(log, r.ID)
	}
}

func actAsLister(q *Queue, _ *os.File) {
	count := 0
	q.problem(q.Operator().List(context.Background(), func(Record) error { count++; return nil }))
	fmt.Print(count)
}

func readLog(q *Queue) []string {
	data, _ := os.ReadFile(q.store.path("log"))
	return strings.Fields(string(data))
}

func command(tb testing.TB, q *Queue, role string) *exec.Cmd {
	cmd := exec.CommandContext(tb.Context(), os.Args[0], q.store.dir)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	return cmd
}

// process is a child whose exit can be seen without waiting for it.
type process struct {
	cmd    *exec.Cmd
	exited chan error
}

func startProcess(t *testing.T, q *Queue, role string) process {
	p := process{command(t, q, role), make(chan error, 1)}
	check(t, p.cmd.Start())
	go func() { p.exited <- p.cmd.Wait() }()
	return p
}

// killAt kills the process a random moment after the log has reached a length.
func (p process) killAt(t *testing.T, q *Queue, length int, random *rand.Rand) {
	for len(readLog(q)) < length && len(p.exited) == 0 {
		time.Sleep(5 * time.Millisecond)
	}
	time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
	_ = p.cmd.Process.Kill()
	if err := <-p.exited; p.cmd.ProcessState.Exited() {
		check(t, err)
	}
}

func TestAThousandJobsOutliveKillsOfTwoRunners(t *testing.T) {
	t.Parallel()
	const total, kills = manyUsers * jobsPerUser, 10
	q := open(t, fastDir(t), Options{})
	// Each submission counts the active jobs. That is quicker if the earlier users' jobs are out of sight meanwhile.
	aside := q.store.path("aside")
	check(t, os.Mkdir(aside, dirMode))
	for user := range manyUsers {
		for i := range jobsPerUser {
			submit(t, q.As(fmt.Sprint("user", user)), Submission{Name: fmt.Sprint(i)})
		}
		heads, err := readNames(q.store.path(activeDir))
		check(t, err)
		for _, name := range heads {
			check(t, os.Rename(q.store.path(activeDir, name), filepath.Join(aside, name)))
		}
	}
	check(t, renameDir(aside, q.store.path(activeDir)))
	random := rand.New(rand.NewPCG(18, 1))
	runners := []process{startProcess(t, q, "run"), startProcess(t, q, "run")}
	for kill := range kills {
		i := random.IntN(len(runners))
		runners[i].killAt(t, q, kill*total/kills+random.IntN(total/kills), random)
		runners[i] = startProcess(t, q, "run")
	}
	for _, p := range runners {
		check(t, <-p.exited)
	}

	records, attempts := list(t, q.Operator()), 0
	for _, r := range records {
		attempts += r.Attempts
		if r.State != Succeeded {
			t.Errorf("job %s is %s", r.ID, r.State)
		}
	}
	log := readLog(q)
	if len(records) != total || len(log) < total || len(log) > attempts {
		t.Fatalf("%d jobs, %d runs, %d attempts", len(records), len(log), attempts)
	}
	inFirstHalf := map[string]int{}
	for i, user := range log {
		if user == "twice" {
			t.Fatal("a job ran twice at once")
		}
		if i < total/2 {
			inFirstHalf[user]++
		}
	}
	for i := range manyUsers {
		if inFirstHalf[fmt.Sprint("user", i)] < jobsPerUser/5 {
			t.Fatalf("a user has starved: the first half of the runs were %v", inFirstHalf)
		}
	}
	t.Logf("%d attempts; the first half of the runs were %v", attempts, inFirstHalf)
}

func TestSubmissionsOutliveKills(t *testing.T) {
	t.Parallel()
	q := open(t, fastDir(t), Options{})
	random := rand.New(rand.NewPCG(18, 2))
	for range 15 {
		startProcess(t, q, "submit").killAt(t, q, len(readLog(q))+1, random)
	}
	check(t, command(t, q, "submit").Run())
	for i, id := range readLog(q) {
		var content strings.Builder
		check(t, q.As("ann").Fetch(t.Context(), fmt.Sprint(i), ListFile, &content))
		if content.String() != id {
			t.Errorf("job %s has the list %q", id, &content)
		}
	}
	if got := len(list(t, q.As("ann"))); got != namedJobs {
		t.Errorf("%d jobs", got)
	}
}

// fillHistory writes ended jobs without flushing them. Each has all the events that it may have.
func fillHistory(b *testing.B, q *Queue, count int) {
	for range count {
		s := stored{Record: sampleRecord()}
		s.Record.ID, s.Record.State = NewID(), Succeeded
		for len(s.Record.Events) < maxEvents {
			s.note("waiting for far.example.org to answer")
		}
		r := newRevision(&s, 3)
		data, err := encodeJob(s)
		check(b, err)
		check(b, os.Mkdir(filepath.Dir(q.store.recordPath(r)), dirMode))
		check(b, os.WriteFile(q.store.recordPath(r), data, fileMode))
		check(b, touch(q.store.headPath(r)))
	}
}

func BenchmarkList10000InAFreshProcess(b *testing.B) {
	q := open(b, b.TempDir(), Options{})
	fillHistory(b, q, 10000)
	for b.Loop() {
		if out, err := command(b, q, "list").Output(); string(out) != "10000" {
			b.Fatalf("%s, %v", out, err)
		}
	}
}

func BenchmarkOneJobBesideAHistory(b *testing.B) {
	for _, count := range []int{0, 10000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			ended := make(chan struct{})
			q := open(b, fastDir(b), Options{})
			fillHistory(b, q, count)
			ctx, cancel := context.WithCancel(b.Context())
			go func() {
				defer close(ended)
				q.Run(ctx, executor{release: func(Attempt) error { ended <- struct{}{}; return nil }})
			}()
			for b.Loop() {
				submit(b, q.As("ann"), Submission{})
				<-ended
			}
			cancel()
			<-ended
		})
	}
}
