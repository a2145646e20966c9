package integration

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/queue"
)

// userHost is a host on which a user detaches jobs. It has a home of its own.
type userHost struct {
	t    *testing.T
	home string
	near launcher
	// environment is added to that of each command.
	environment []string
}

// newUserHost returns a host whose user holds the tokens of some servers. Its background process is killed when the test ends.
func newUserHost(t *testing.T, near launcher, servers ...*server) *userHost {
	t.Helper()
	h := &userHost{t: t, home: tempDir(t), near: near}
	t.Cleanup(func() { killBackground(t, h.home) })
	for _, s := range servers {
		h.text("token", "add", s.tokenFile).want(0)
	}
	return h
}

func (h *userHost) launch(args ...string) *exec.Cmd {
	cmd := h.near(args...)
	cmd.Dir = h.home
	cmd.Env = slices.Concat(cmd.Environ(), []string{"HOME=" + h.home, "XDG_STATE_HOME=", "XDG_CONFIG_HOME=", "XDG_SESSION_ID=", "SLURM_JOB_ID="}, h.environment)
	return cmd
}

// textResult is how a command without --json has ended.
type textResult struct {
	result
	stdout string
}

func (h *userHost) text(args ...string) *textResult {
	h.t.Helper()
	p := start(h.t, h.launch(args...))
	<-p.exited
	return &textResult{result{t: h.t, code: p.cmd.ProcessState.ExitCode(), stderr: p.stderr.String()}, p.stdout.String()}
}

// detach submits a job, which must say where it runs, and returns its id.
func (h *userHost) detach(where string, args ...string) string {
	h.t.Helper()
	r := h.text(append(args, "--detach")...)
	r.want(0, where)
	id := strings.TrimSuffix(r.stdout, "\n")
	if id == "" || strings.ContainsAny(id, " \n") {
		h.t.Fatalf("%v printed %q, which is no id", args, r.stdout)
	}
	return id
}

const (
	onThisHost = "runs in the background on this host"
	onAServer  = "runs on haul://"
)

// lastJob runs a command of haul jobs that must end with code, and returns the last job that it prints.
func (h *userHost) lastJob(code int, args ...string) (last queue.Object) {
	h.t.Helper()
	r := h.text(slices.Concat([]string{"jobs"}, args, []string{"--json"})...)
	r.want(code)
	for line := range strings.Lines(r.stdout) {
		last = queue.Object{}
		must(h.t, json.Unmarshal([]byte(line), &last))
	}
	return last
}

// await returns a job's record once it meets a condition.
func (h *userHost) await(id, what string, condition func(queue.Object) bool) (last queue.Object) {
	h.t.Helper()
	eventually(h.t, "the job "+what, func() bool {
		last = h.lastJob(0, "show", id)
		if !condition(last) && last.State.HasEnded() {
			h.t.Fatalf("the job has ended before it %s: %+v %+v", what, last, last.Error)
		}
		time.Sleep(50 * time.Millisecond) // Each look starts a process.
		return condition(last)
	})
	return last
}

func waitsFor(what string) func(queue.Object) bool {
	return func(j queue.Object) bool { return j.State == queue.Waiting && strings.Contains(j.WaitingFor, what) }
}

func hasMoved(j queue.Object) bool { return j.Bytes > 0 }

// backgroundOf returns the processes that run the jobs of the user with this home.
func backgroundOf(home string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		if !bytes.HasSuffix(command, []byte("\x00jobs\x00run\x00--background\x00")) {
			continue
		}
		environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		if pid, err := strconv.Atoi(entry.Name()); err == nil && slices.Contains(strings.Split(string(environment), "\x00"), "HOME="+home) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// killBackground kills the background process of the user with this home, and checks its log.
func killBackground(t *testing.T, home string) {
	t.Helper()
	eventually(t, "the background process is gone", func() bool {
		pids := backgroundOf(home)
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // It may have just ended.
		}
		return len(pids) == 0
	})
	logs, _ := filepath.Glob(home + "/.local/state/haul/*.log")
	for _, name := range logs {
		if log, _ := os.ReadFile(name); len(log) > 0 {
			t.Errorf("the background process has logged:\n%s", log)
		}
	}
}

// wantNoSecret fails the test if any file below dir holds the secret of a server's own token.
func wantNoSecret(t *testing.T, dir string, of *server) {
	t.Helper()
	text, err := os.ReadFile(of.tokenFile)
	must(t, err)
	_, token, _ := strings.Cut(string(text), "haul1.")
	secret, _, _ := strings.Cut(token, ".")
	files := 0
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path) // A running queue renames its files.
		files += min(len(data), 1)
		if bytes.Contains(data, []byte(secret)) {
			t.Errorf("%s holds the user's own token", path)
		}
		return nil
	}))
	if files == 0 {
		t.Errorf("%s holds no file", dir)
	}
}

// kill ends a server as a crash does.
func (s *server) kill() {
	must(s.t, s.cmd.Process.Kill())
	<-s.exited
}

// startAgain starts a server that has ended with its old address and token.
func (s *server) startAgain(launch launcher, flags ...string) {
	s.process = start(s.t, launch(append([]string{"serve", s.dir, "--listen", s.address, "--token-file", s.tokenFile}, flags...)...))
	s.awaitListening(s.t)
}
