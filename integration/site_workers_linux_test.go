package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"haul/client"
	"haul/internal/lab"
	haulserver "haul/server"
)

func TestAWorkersDeathHurtsOnlyItsOwnSessions(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, source := newSite(t, "data").start(t, direct, observed+slowUsers+oneUser), slowSource(t)
	ann := s.token("--user", "ann")
	hurt := ann.begin("sync", source, s.url("data/hurt"))
	victim := awaitJobs(t, s.options(), 1).Jobs[0].Worker
	spared := ann.begin("sync", "--retry-for=0", source, s.url("data/spared"))
	awaitJobs(t, s.options(), 2)
	must(t, syscall.Kill(victim, syscall.SIGKILL))
	if r := auditRecords(t, s.path("audit"), 1)[0]; r.Path != "/data/hurt" || r.Result != "failed" {
		t.Errorf("the record is %+v", r)
	}
	s.reload(observed + oneUser)
	hurt.wait().want(0)
	spared.wait().want(0)
	wantMirror(t, source, s.path("data/hurt"))
	wantMirror(t, source, s.path("data/spared"))
}

func TestNoWorkerOutlivesItsParent(t *testing.T) {
	t.Parallel()
	s := serve(t, unprivileged, tempDir(t))
	var worker int
	eventually(t, "a worker is warm", func() bool {
		if workers := statusOf(t, haulserver.Options{TokenFile: s.tokenFile}).Workers; len(workers) > 0 {
			worker = workers[0].PID
		}
		return worker != 0
	})
	// Stopped, it cannot notice by itself.
	must(t, syscall.Kill(worker, syscall.SIGSTOP))
	must(t, s.cmd.Process.Kill())
	eventually(t, "the worker is gone", func() bool { return !alive(worker) })
}

// footprint counts the processes below one, and all their descriptors.
func footprint(pid int) (processes, descriptors int) {
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	processes, descriptors = 1, len(open)
	for _, child := range childrenOf(pid) {
		_, _ = fmt.Sscan(child, &pid)
		p, d := footprint(pid)
		processes, descriptors = processes+p, descriptors+d
	}
	return processes, descriptors
}

func childrenOf(pid int) (pids []string) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		pids = append(pids, strings.Fields(string(text))...)
	}
	return pids
}

// killAtOnce kills a process and its workers, which would otherwise work on until the kernel has ended their parent.
func (p *process) killAtOnce() {
	workers := childrenOf(p.cmd.Process.Pid)
	must(p.t, p.cmd.Process.Kill())
	for _, worker := range workers {
		pid, err := strconv.Atoi(worker)
		must(p.t, err)
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may be gone already
	}
}

// burst runs a request for so many clients at once.
func burst(t testing.TB, s *server, clients int, request func(i int, far client.Location, o client.Options) error) {
	var all errgroup.Group
	for i := range clients {
		all.Go(func() error {
			return request(i, client.Location{Host: s.address, Path: fmt.Sprint("data/", i)}, client.Options{Credentials: client.Credentials{TokenFiles: []string{s.tokenFile}}, NoFsync: true})
		})
	}
	must(t, all.Wait())
}

// It is not parallel: the burst takes the processors.
func TestABurstOfClientsLeavesNothingBehind(t *testing.T) {
	lab.NeedRoot(t)
	clients := 200
	if binaryHasRaceDetector(t) { // which makes them outlast the limit on a login; make check also runs this without
		clients = 50
	}
	s := newSite(t, "data").start(t, direct, "limits.memory = \"64MiB\"\nworkers = { max = 3, queue = 20, idle = \"1s\", warm = [\"ann\"] }\n"+oneUser)
	ann, source := s.token("--user", "ann"), tempDir(t)
	write(t, filepath.Join(source, "file"), randomBytes(1, 300_000))
	var processes, descriptors int
	settled := func(enough func(p, d int) bool) bool {
		status := statusOf(t, s.options())
		time.Sleep(50 * time.Millisecond) // for the asking's own descriptors
		return status.Sessions == 0 && len(status.Workers) == 1 && status.Workers[0].PID != 0 && enough(footprint(s.cmd.Process.Pid))
	}
	eventually(t, "it is idle", func() bool { return settled(func(p, d int) bool { processes, descriptors = p, d; return true }) })
	burst(t, ann, clients, func(_ int, far client.Location, o client.Options) error {
		_, err := client.Sync(t.Context(), client.Location{Path: source}, far, o)
		return err
	})
	for i := range clients {
		wantContents(t, source, s.path(fmt.Sprint("data/", i)))
	}
	eventually(t, "it is as it was", func() bool { return settled(func(p, d int) bool { return p == processes && d <= descriptors }) })
}

// BenchmarkFirstByte has eight clients at once each ask for a listing.
func BenchmarkFirstByte(b *testing.B) {
	lab.NeedRoot(b)
	const clients = 8
	median := func(warm int) time.Duration {
		s := newSite(b, "data").start(b, direct, fmt.Sprintf("workers = { max = %d, min = %d, spare = 0, warm = [\"ann\"], idle = \"0s\", keep_warm = \"0s\" }\n", clients, warm)+oneUser)
		ann := s.token("--user", "ann")
		var waits []time.Duration
		for range 20 {
			eventually(b, "the pool is at rest", func() bool {
				status := statusOf(b, s.options())
				return status.Sessions == 0 && len(status.Workers) == warm && !slices.ContainsFunc(status.Workers, func(w haulserver.WorkerStatus) bool { return w.PID == 0 })
			})
			began, round := time.Now(), make([]time.Duration, clients)
			burst(b, ann, clients, func(i int, far client.Location, o client.Options) error {
				far.Path = ""
				return client.List(b.Context(), far, o, func(client.Entry) error { round[i] = time.Since(began); return nil })
			})
			waits = append(waits, round...)
		}
		slices.Sort(waits)
		return waits[len(waits)/2]
	}
	for b.Loop() {
		warm, cold := median(clients), median(0)
		b.ReportMetric(warm.Seconds()*1000, "warm-ms")
		b.ReportMetric(cold.Seconds()*1000, "cold-ms")
		b.ReportMetric(cold.Seconds()/warm.Seconds(), "cold/warm")
	}
}
