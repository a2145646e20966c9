package integration

import (
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"haul/internal/lab"
)

const (
	slowUsers = "limits.user.bandwidth = \"300kB/s\"\n"
	observed  = "metrics = \"127.0.0.1:0\"\nlog.audit_file = \"audit\"\n"
)

func (s *site) get(path string) (status int, body string) {
	address := regexp.MustCompile(`serving metrics"\W+address\W+([\d.:]+)`).FindStringSubmatch(s.stderr.String())[1]
	answer, err := http.Get("http://" + address + path)
	must(s.t, err)
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	must(s.t, err)
	return answer.StatusCode, string(text)
}

func TestAJobOutlastsReloadsAndIsAccountedFor(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, source := newSite(t, "data").start(t, direct, observed+slowUsers+oneUser), slowSource(t)
	ann := s.token("--user", "ann")
	job := ann.begin("sync", "--retry-for=0", source, s.url("data/new\nline"))
	awaitJobs(t, s.options(), 1)
	if shown := printed(t, direct("status", "--config", s.config)); !regexp.MustCompile(`ann +127.0.0.1:\d+ +haul +push .*"/data/new\\nline"`).MatchString(shown) {
		t.Errorf("the status is\n%s", shown)
	}

	s.reload("nonsense = 1\n" + oneUser)
	if log := s.stderr.String(); !strings.Contains(log, "old ones stay") || !strings.Contains(log, "line 2") {
		t.Errorf("the log is\n%s", log)
	}
	ann.run("ls", s.url("data")).want(0)
	s.reload(observed + oneUser + "[exports.more]\npath = \"data\"\nread = [\"ann\"]") // which lifts the limit
	ann.run("ls", s.url("more")).want(0)
	job.wait().want(0)
	wantMirror(t, source, s.path("data/new\nline"))

	pushes := 0
	for _, r := range auditRecords(t, s.path("audit"), 3) {
		if r.Action == "push" && r.User == "ann" && r.Login == "token" && r.Bytes == 24<<20 && r.Result == "ok" && strings.HasPrefix(r.Client, "127.0.0.1:") {
			pushes++
		}
	}
	_, metrics := s.get("/metrics")
	if pushes != 1 || !strings.Contains(metrics, `haul_jobs_total{protocol="haul",result="ok"} 3`) || !strings.Contains(metrics, `haul_bytes_total{action="push",user="ann"} 2.5`) {
		t.Errorf("%d pushes are recorded, and the metrics are\n%s", pushes, metrics)
	}
}

// limitDescriptors sets how many a process of the front door's account may open, and returns the limit that it had.
func limitDescriptors(t *testing.T, pid, limit string) (before string) {
	prlimit := func(flags ...string) string {
		cmd := exec.Command("prlimit", append(flags, "--pid", pid)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 61003, Gid: 61003}}
		return printed(t, cmd)
	}
	before = prlimit("--nofile", "--output=SOFT", "--noheadings")
	prlimit("--nofile=" + limit + ":")
	return before
}

func TestAReloadThatTheDoorCannotTakeKeepsTheOldSettings(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	const settings, more = "account = \"61003:61003\"\n" + observed + oneUser, "[exports.more]\npath = \"data\"\nread = [\"ann\"]"
	s := newSite(t, "data").start(t, direct, settings)
	ann, door := s.token("--user", "ann"), strings.Join(childrenOf(s.cmd.Process.Pid), "")
	limit := limitDescriptors(t, door, "0")
	s.reload(settings + more)
	if log := s.stderr.String(); !strings.Contains(log, "old ones stay") || !strings.Contains(log, "out of descriptors") {
		t.Errorf("the log is\n%s", log)
	}
	limitDescriptors(t, door, limit)
	ann.run("ls", s.url("data")).want(0)
	ann.run("ls", s.url("more")).want(5)
	s.reload(settings + more)
	ann.run("ls", s.url("more")).want(0)
}

func TestSIGTERMLetsJobsFinish(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	s, source := newSite(t, "data"), tempDir(t)
	write(t, filepath.Join(source, "file"), randomBytes(1, 2<<20))
	systemd, err := net.ListenPacket("unixgram", s.path("notify"))
	must(t, err)
	defer systemd.Close()
	s.start(t, func(args ...string) *exec.Cmd {
		cmd := direct(args...)
		cmd.Env = append(cmd.Environ(), "NOTIFY_SOCKET="+s.path("notify"))
		return cmd
	}, observed+oneUser)
	ann := s.token("--user", "ann")
	if code, _ := s.get("/healthz"); code != http.StatusOK {
		t.Errorf("its health is %d", code)
	}
	job := ann.begin("sync", "--retry-for=0", "--bwlimit=500kB/s", source, s.url("data/x"))
	workers := awaitJobs(t, s.options(), 1).Workers
	// Held, so that the server is sure to be still draining.
	must(t, job.cmd.Process.Signal(syscall.SIGSTOP))
	must(t, s.cmd.Process.Signal(syscall.SIGTERM))
	eventually(t, "it is unhealthy", func() bool { code, _ := s.get("/healthz"); return code == http.StatusServiceUnavailable })
	ann.run("ls", s.url("data")).want(4, "shutting down")
	must(t, job.cmd.Process.Signal(syscall.SIGCONT))
	job.wait().want(0)
	wantMirror(t, source, s.path("data/x"))
	<-s.exited
	if !s.cmd.ProcessState.Success() || alive(workers[0].PID) {
		t.Errorf("it ended with %v, and its worker's being alive is %t", s.cmd.ProcessState, alive(workers[0].PID))
	}
	for _, want := range []string{"READY=1", "STOPPING=1"} {
		said := make([]byte, 100)
		if n, _, err := systemd.ReadFrom(said); string(said[:n]) != want {
			t.Errorf("systemd was told %q, %v", said[:n], err)
		}
	}
}

func TestAClientWaitsForABusyServer(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	for cause, limit := range map[string]string{"limit of 1 sessions": "limits.user.sessions = 1\n", "no worker has room": "workers = { max = 1, sessions = 1, queue = 0 }\n"} {
		s := newSite(t, "data").start(t, direct, limit+slowUsers+oneUser)
		ann, source := s.token("--user", "ann"), slowSource(t)
		first := ann.begin("sync", source, s.url("data/first"))
		awaitJobs(t, s.options(), 1)
		ann.run("sync", "--retry-for=0", source, s.url("data/second")).want(4, "busy", cause)
		second := ann.begin("sync", source, s.url("data/second"))
		eventually(t, "it says that it waits", func() bool { return strings.Contains(second.stdout.String()+second.stderr.String(), "waiting") })
		s.reload(limit + oneUser)
		first.wait().want(0)
		second.wait().want(0)
		wantMirror(t, source, s.path("data/second"))
	}
}
