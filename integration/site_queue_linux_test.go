package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"haul/internal/queue"
)

// queueRig is two sites with the same users. Only the first has the other as a peer, so only it takes jobs.
type queueRig struct {
	t            *testing.T
	holder, peer *site
	// settings are the holder's, and pastLogs what it has logged before each of its restarts.
	settings string
	pastLogs []string
	// homes has a directory for each user, with their tokens for both sites.
	homes []string
}

func userName(user int) string { return fmt.Sprintf("user%02d", user) }

// newQueueRig adds the table [jobs] to the holder's settings. Both sites have the export "data".
func newQueueRig(t *testing.T, users int, jobsTable string) *queueRig {
	common := "[log]\nformat = \"json\"\n[exports.data]\npath = \"data\"\nwrite = [\"*\"]\n"
	for user := range users {
		common += fmt.Sprintf("[users.%s]\n", userName(user))
		if os.Geteuid() == 0 {
			common += fmt.Sprintf("account = \"%d:%[1]d\"\n", 61001+user)
		}
	}
	r := &queueRig{t: t, peer: newSite(t, "data").start(t, direct, common), holder: newSite(t, "data")}
	r.settings = "peers = [\"127.0.0.1\"]\nmetrics = \"127.0.0.1:0\"\n" + common + "[jobs]\n" + jobsTable
	// No other test binds this address, so the port stays free between two starts.
	r.startHolder("127.0.18.1:0")
	for user := range users {
		var tokens []byte
		for _, s := range []*site{r.holder, r.peer} {
			tokens = append(tokens, printed(t, direct("token", "new", "--config", s.config, "--user", userName(user)))+"\n"...)
		}
		r.homes = append(r.homes, tempDir(t))
		write(t, filepath.Join(r.homes[user], "tokens"), tokens)
	}
	return r
}

func (r *queueRig) startHolder(address string) {
	write(r.t, r.holder.config, fmt.Appendf(nil, "listen = %q\n%s", address, r.settings))
	r.holder.process = start(r.t, direct("serve", "--config", r.holder.config))
	r.holder.awaitListening(r.t)
}

// restart sends the holder a signal, calls meanwhile once it has ended, and starts it again.
func (r *queueRig) restart(signal syscall.Signal, meanwhile func()) {
	must(r.t, r.holder.cmd.Process.Signal(signal))
	<-r.holder.exited
	r.pastLogs = append(r.pastLogs, r.holder.stderr.String())
	meanwhile()
	r.startHolder(r.holder.address)
}

// as launches haul with a user's tokens and home.
func (r *queueRig) as(user int) launcher {
	return func(args ...string) *exec.Cmd {
		home := r.homes[user]
		cmd := direct(append(args, "--token-file", filepath.Join(home, "tokens"))...)
		cmd.Env = append(os.Environ(), "HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_STATE_HOME="+home, "XDG_RUNTIME_DIR="+home)
		return cmd
	}
}

// source makes a file at the holder, and returns the command that copies it to the peer as a job of that name.
func (r *queueRig) source(name string, size int, flags ...string) []string {
	write(r.t, r.holder.path("data/"+name), randomBytes(byte(size), size))
	return append([]string{"cp", "--detach", "--job", name, r.holder.url("data/" + name), r.peer.url("data/" + name)}, flags...)
}

// endless is source for a job that lasts until it is cancelled.
func (r *queueRig) endless(name string) []string { return r.source(name, 8<<20, "--bwlimit", "10kB/s") }

func (r *queueRig) jobs(user int, args ...string) *result {
	r.t.Helper()
	return run(r.t, r.as(user), append([]string{"jobs", "--at", r.holder.url("")}, args...)...)
}

func jobObjects(t testing.TB, cmd *exec.Cmd) (all []queue.Object) {
	t.Helper()
	for line := range strings.Lines(printed(t, cmd)) {
		var o queue.Object
		must(t, json.Unmarshal([]byte(line), &o))
		all = append(all, o)
	}
	return all
}

func (r *queueRig) allJobs() []queue.Object {
	return jobObjects(r.t, direct("jobs", "ls", "--json", "--config", r.holder.config))
}

func (r *queueRig) awaitRunning(n int) {
	eventually(r.t, fmt.Sprint(n, " jobs of the queue run"), func() bool { return statusOf(r.t, r.holder.options()).Queue.Running == n })
}

func TestOneUserCanNeitherSeeNorCancelAnothersJob(t *testing.T) {
	t.Parallel()
	r := newQueueRig(t, 2, "")
	id := jobObjects(t, r.as(0)(append(r.endless("hers"), "--json")...))[0].ID
	r.awaitRunning(1)
	if theirs := r.jobs(1, "ls").want(0).ofType("job"); len(theirs) > 0 {
		t.Errorf("another user lists %v", theirs)
	}
	for _, args := range [][]string{{"show", id}, {"wait", id}, {"cancel", id}, {"retry", id}, {"cancel", "hers"}} {
		if got := r.jobs(1, args...); got.code == 0 || !strings.Contains(got.stderr, "no such job") {
			t.Errorf("another user's %v exits %d: %s", args, got.code, got.stderr)
		}
	}
	if status := printed(t, direct("status", "--config", r.holder.config)); !strings.Contains(status, "Queue: 1 running, 0 queued, 0 waiting") {
		t.Errorf("the status is:\n%s", status)
	}

	r.restart(syscall.SIGTERM, func() {})
	r.awaitRunning(1)
	printed(t, direct("jobs", "cancel", "--config", r.holder.config, id))
	if all := r.allJobs(); len(all) != 1 || all[0].User != userName(0) || all[0].State != queue.Cancelled || all[0].Attempts != 2 {
		t.Errorf("the operator sees %+v", all)
	}
	eventually(t, "the metrics count the job", func() bool {
		_, metrics := r.holder.get("/metrics")
		return strings.Contains(metrics, `haul_queue_ended_total{state="cancelled"} 1`) && strings.Contains(metrics, `haul_queue_jobs{state="running"} 0`)
	})
}

func TestServersOfTwoDirectoriesKeepTheirJobsApart(t *testing.T) {
	t.Parallel()
	other, home := serve(t, direct, tempDir(t)), tempDir(t)
	first := serve(t, direct, slowSource(t), "--peer", "127.0.0.1")
	second := serve(t, direct, tempDir(t), "--peer", "127.0.0.1", "--token-file", first.tokenFile)
	r := &queueRig{t: t, homes: []string{home}}
	write(t, filepath.Join(home, "tokens"), append(contentsOf(t, first.tokenFile), contentsOf(t, other.tokenFile)...))
	run(t, r.as(0), "cp", "--detach", "--bwlimit", "10kB/s", first.url("large"), other.url("")).want(0)
	for s, want := range map[*server]int{first: 1, second: 0} {
		if got := run(t, r.as(0), "jobs", "ls", "--at", s.url("")).want(0).ofType("job"); len(got) != want {
			t.Errorf("a server has %d jobs, want %d", len(got), want)
		}
	}
	if all := jobObjects(t, direct("jobs", "ls", "--json", "--token-file", first.tokenFile)); len(all) != 1 {
		t.Errorf("the operator sees %+v", all)
	}
}

func contentsOf(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}
