package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"haul/internal/lab"
	"haul/internal/queue"
)

// detachRig is a source and a destination, with a user who detaches jobs between them.
type detachRig struct {
	*userHost
	source, dest string
	// from and to end in a slash, and where is what a submission says.
	from, to, where string
	// servers has the source's and the destination's, either of which may be nil.
	servers [2]*server
}

// newDetachRig serves the ends that the route names. Only the destination's server may dial the other.
func newDetachRig(t *testing.T, route string) *detachRig {
	r := &detachRig{source: tempDir(t), dest: tempDir(t), where: onThisHost}
	r.from, r.to = r.source+"/", r.dest+"/"
	if route == "between" || route == "pull" {
		r.servers[0] = serve(t, unprivileged, r.source)
		r.from = r.servers[0].url("")
	}
	if route == "between" || route == "push" {
		r.servers[1] = serve(t, unprivileged, r.dest, peerFlags...)
		r.to = r.servers[1].url("")
	}
	if route == "between" {
		r.where = onAServer + r.servers[1].address
	}
	r.userHost = newUserHost(t, unprivileged, slices.DeleteFunc(slices.Clone(r.servers[:]), func(s *server) bool { return s == nil })...)
	return r
}

func onDetachRoutes(t *testing.T, test func(*testing.T, *detachRig), routes ...string) {
	t.Parallel()
	for _, route := range routes {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			test(t, newDetachRig(t, route))
		})
	}
}

// put makes a file at the source that its user may remove.
func (r *detachRig) put(name string, data []byte) {
	write(r.t, filepath.Join(r.source, name), data)
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		must(r.t, os.Chmod(filepath.Join(r.source, dir), 0o777))
	}
}

func (r *detachRig) finish(code int, args ...string) queue.Object {
	r.t.Helper()
	return r.lastJob(code, "wait", r.detach(r.where, args...))
}

func TestADetachedJobTakesTheOptionsOfAnyOther(t *testing.T) {
	onDetachRoutes(t, func(t *testing.T, r *detachRig) {
		for _, name := range []string{"run/a.h5", "run/b.h5", "run/deep/odd\xff\nname", "drained/x", "drained/y"} {
			r.put(name, []byte(name))
		}
		newOutput(1, 2, false).save(t, r.source+"/sets")
		write(t, r.home+"/list", []byte("a.h5\r\n"))
		ids := []string{
			r.detach(r.where, "sync", "--manifest=sums", "--failed-list=failed", r.from+"run", r.to+"new/run"),
			r.detach(r.where, "sync", "--files-from=list", r.from+"run", r.to+"listed"),
			r.detach(r.where, "cp", "--set", r.from+"sets/flow.pvd", r.to+"set/"),
			r.detach(r.where, "cp", r.from+"run/deep/odd\xff\nname", r.to+"renamed"),
			r.detach(r.where, "cp", "--remove-source-files", r.from+"drained/x", r.from+"drained/y", r.to+"drained/"),
		}
		must(t, os.Remove(r.home+"/list"))
		for _, id := range ids {
			r.lastJob(0, "wait", id)
		}
		wantContents(t, r.source+"/run", r.dest+"/new/run")
		r.text("sum", "--check", "sums", r.dest+"/new/run").want(0, "verified 3 files")
		if sums := r.text("jobs", "show", "--manifest=-", ids[0]).stdout; strings.Count(sums, "\n") != 3 {
			t.Errorf("the job's own manifest is %q", sums)
		}
		for dir, want := range map[string]int{r.dest + "/listed": 1, r.source + "/drained": 0, r.dest + "/drained": 2} {
			if entries, _ := os.ReadDir(dir); len(entries) != want {
				t.Errorf("%s holds %v", dir, entries)
			}
		}

		must(t, os.Remove(r.source+"/run/a.h5"))
		j := r.finish(0, "sync", "--delete", "--backup-dir=../old", r.from+"run", r.to+"new/run")
		if _, err := os.Stat(r.dest + "/new/old/a.h5"); err != nil || j.Deleted != 1 || j.Skipped != 2 {
			t.Errorf("after the deletion, the backup gives %v, and the job is %+v", err, j)
		}
		if listed := r.text("jobs", "ls").stdout; strings.Count(listed, "succeeded") != len(ids)+1 || !strings.Contains(listed, `odd\xff\nname`) {
			t.Errorf("the jobs are listed as\n%s", listed)
		}
	}, "between", "push", "pull")
}

func TestASubmissionFailsAsTheJobWould(t *testing.T) {
	onDetachRoutes(t, func(t *testing.T, r *detachRig) {
		lab.NeedRoot(t)
		r.put("dir/file", nil)
		must(t, os.Mkdir(r.dest+"/locked", 0o755))
		for _, c := range []struct {
			code int
			says string
			args []string
		}{
			{6, "does not exist", []string{"sync", r.from + "missing", r.to + "new"}},
			{2, "add -r", []string{"cp", r.from + "dir", r.to + "new"}},
			{5, "permission denied", []string{"sync", r.from + "dir", r.to + "locked/new"}},
			{5, "permission denied", []string{"cp", r.from + "dir/file", r.to + "locked/"}},
			{2, "--manifest", []string{"sync", "--manifest=no/such/dir", r.from + "dir", r.to + "new"}},
		} {
			r.text(append(c.args, "--detach")...).want(c.code, c.says)
		}
		if r.servers[0] != nil {
			newUserHost(t, unprivileged).text("sync", "--detach", r.from, r.to).want(5, "no token")
		}
		if listed, tree := r.text("jobs", "ls").stdout, snapshot(t, r.dest, false); listed != "" || tree["new"] != "" {
			t.Errorf("the jobs are %q, and the destination holds %v", listed, tree)
		}
	}, "between", "local")
}

func TestARetryTakesOnlyWhatHasFailed(t *testing.T) {
	onDetachRoutes(t, func(t *testing.T, r *detachRig) {
		for _, name := range []string{"run/good", "run/sub/bad", "run/sub/worse"} {
			r.put(name, []byte(name))
		}
		must(t, os.Chmod(r.source+"/run/sub/bad", 0))
		must(t, os.Chmod(r.source+"/run/sub/worse", 0))
		submit := []string{"cp", "-r", "--job=nightly", r.from + "run", r.to}
		id := r.detach(r.where, submit...)
		r.text("jobs", "wait", "nightly").want(3, "run/sub/bad: cannot read", "2 entries failed")
		if again := r.detach("was submitted before", submit...); again != id {
			t.Errorf("the repeated job is %s, and was %s", again, id)
		}
		r.text("cp", "--detach", "-r", "--job=nightly", r.from+"run/sub", r.to).want(2, "other operands")

		r.put("run/later", nil)
		must(t, os.Chmod(r.source+"/run/sub/bad", 0o644))
		r.lastJob(0, "retry", id)
		r.lastJob(3, "wait", id)
		if shown := r.text("jobs", "show", id).stdout; !strings.Contains(shown, "failed files:\n  run/sub/worse: cannot read") || strings.Contains(shown, "sub/bad") {
			t.Errorf("the job is shown as\n%s", shown)
		}

		must(t, os.Chmod(r.source+"/run/sub/worse", 0o644))
		retrier, at := r.userHost, []string{}
		if r.servers[0] != nil { // A host that has not submitted the job needs the token that has sealed it.
			at = []string{"--at", r.servers[1].address}
			newUserHost(t, unprivileged, r.servers[1]).text(append([]string{"jobs", "retry", id}, at...)...).want(5, "--trust-server")
			retrier = newUserHost(t, unprivileged, r.servers[:]...)
			retrier.text("jobs", "show", id).want(6, "--at")
			retrier.text("jobs", "retry", id, "--token-file", r.servers[1].tokenFile).want(2, "only the job's user")
		}
		retrier.lastJob(0, append([]string{"retry", "nightly"}, at...)...)
		j := retrier.lastJob(0, append([]string{"wait", "nightly"}, at...)...)
		if _, err := os.Stat(r.dest + "/run/later"); err == nil || j.Files != 3 || j.Failed+j.Skipped != 0 {
			t.Errorf("a retry has taken more than the failures, or the counts do not add up: %+v", j)
		}
		r.text("jobs", "retry", id).want(2, "nothing to retry")
	}, "between", "local")
}

func TestADetachedJobWaitsForRoom(t *testing.T) {
	onDetachRoutes(t, func(t *testing.T, r *detachRig) {
		lab.NeedRoot(t)
		const files, size = 12, 1 << 20
		for i := range files {
			r.put(fmt.Sprint("run/", i), randomBytes(byte(i), size))
		}
		disk := r.dest + "/disk"
		must(t, os.Mkdir(disk, 0o777))
		must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=3m"))
		t.Cleanup(func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
		id := r.detach(r.where, "sync", r.from+"run", r.to+"disk/run")
		first := r.await(id, "has filled the disk", func(j queue.Object) bool { return j.Files == 3 && waitsFor("room at "+r.to+"disk/run")(j) })
		later := r.await(id, "has tried again", func(j queue.Object) bool { return j.Attempts > first.Attempts && waitsFor("room")(j) })
		if inVain := later.BytesSent - first.BytesSent; inVain > 0 {
			t.Errorf("a further attempt has sent %d bytes to the full disk", inVain)
		}
		must(t, unix.Mount("", disk, "", unix.MS_REMOUNT, "size=32m"))
		j := r.lastJob(0, "wait", id)
		wantContents(t, r.source+"/run", disk+"/run")
		if j.Files != files || j.Bytes != files*size || j.Failed+j.Skipped != 0 {
			t.Errorf("the job is %+v", j)
		}
	}, "between", "local")
}

func TestAWatchRunsUntilItIsCancelledAndAWaitOutlastsItsServer(t *testing.T) {
	t.Parallel()
	r := newDetachRig(t, "between")
	r.put("run/first", []byte("1"))
	id := r.detach(r.where, "sync", "--watch", "--settle=0", r.from+"run", r.to+"run")
	waiter, interrupted := start(t, r.launch("jobs", "wait", id)), start(t, r.launch("jobs", "wait", "--json", id))
	r.await(id, "has copied a file", hasMoved)
	wantNoSecret(t, filepath.Dir(r.servers[1].tokenFile), r.servers[0])

	eventually(t, "the wait has begun", func() bool { return interrupted.stdout.String() != "" })
	must(t, interrupted.cmd.Process.Signal(os.Interrupt))
	interrupted.wait().want(130, "the job goes on")

	r.servers[1].kill()
	if listed := r.text("jobs", "ls"); !strings.Contains(listed.stdout, "unknown") || listed.code != 4 {
		t.Errorf("without its server, the job is listed with exit code %d as\n%s", listed.code, listed.stdout)
	}
	r.put("run/second", []byte("2"))
	r.servers[1].startAgain(unprivileged, peerFlags...)
	r.await(id, "has copied another", func(j queue.Object) bool { return j.Files+j.Skipped == 2 })
	if j := r.lastJob(0, "cancel", id); j.State != queue.Cancelled {
		t.Errorf("the job is %s", j.State)
	}
	waiter.wait().want(1, "waiting to reconnect", "cancelled")
}

func TestAJobThatMissesItsDeadlineExitsAsALostConnection(t *testing.T) {
	t.Parallel()
	r := newDetachRig(t, "push")
	r.put("file", randomBytes(1, 4<<20))
	id := r.detach(r.where, "sync", "--retry-for=1s", "--bwlimit=20kB/s", r.from, r.to+"copy")
	r.servers[1].kill()
	r.text("jobs", "wait", id).want(4, "no progress for 1s", "a connection to haul://"+r.servers[1].address)
}

func TestAJobThatNoServerTakesRunsOnThisHost(t *testing.T) {
	t.Parallel()
	r := newDetachRig(t, "between")
	r.put("run/a.h5", nil)
	r.put("run/b.h5", nil)
	r.where = "--log-file is written on this host"
	r.finish(0, "cp", "--log-file=log", r.from+"run/*.h5", r.to+"logged/")
	if log, _ := os.ReadFile(r.home + "/log"); !bytes.Contains(log, []byte("copied b.h5")) {
		t.Errorf("the log is %q", log)
	}
	r.where = "--relay sends the data through this host"
	r.finish(0, "sync", "--relay", r.from+"run", r.to+"relayed")
	wantContents(t, r.source+"/run", r.dest+"/relayed")
}

func TestTheBackgroundProcessStandsAloneAndIsStartedAgain(t *testing.T) {
	t.Parallel()
	source, dest := tempDir(t), tempDir(t)
	write(t, source+"/file", randomBytes(1, 1<<20))
	to := serve(t, direct, dest)
	h := newUserHost(t, direct)
	token, err := os.ReadFile(to.tokenFile)
	must(t, err)
	h.environment = []string{"HAUL_TOKEN=" + string(token[bytes.Index(token, []byte("haul1.")):]), "SSH_AUTH_SOCK=/no/agent"}
	write(t, h.home+"/.config/haul/settings.toml", []byte("[jobs]\nnotify = ['/bin/sh', '-c', 'cat >\"$HOME/told\"']\n"))
	must(t, os.Symlink(source, h.home+"/relative"))

	inherited, err := os.Open(source + "/file")
	must(t, err)
	defer inherited.Close()
	cmd := h.launch("sync", "--detach", "--json", "--job=watch", "--watch", "--settle=0", "relative", to.url("copy"))
	cmd.ExtraFiles = []*os.File{nil, nil, nil, nil, nil, nil, inherited}
	if r := start(t, cmd).wait().want(0, "must stay up"); len(r.lines) != 1 || r.lines[0].Type != "job" {
		t.Fatalf("the submission has printed %+v", r.lines)
	}
	h.await("watch", "has copied the file", func(j queue.Object) bool { return j.Files == 1 })
	pids := backgroundOf(h.home)
	if len(pids) != 1 {
		t.Fatalf("the background processes are %v", pids)
	}
	session, err := unix.Getsid(pids[0])
	must(t, err)
	held, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/9", pids[0]))
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pids[0]))
	if session != pids[0] || held == inherited.Name() || bytes.Contains(environment, []byte("HAUL_TOKEN=")) || bytes.Contains(environment, []byte("SSH_AUTH_SOCK")) {
		t.Errorf("the process %d is in session %d, holds %q, or has the user's logins", pids[0], session, held)
	}
	wantNoSecret(t, h.home+"/.local", to)

	killBackground(t, h.home)
	to.kill()
	write(t, source+"/later", nil)
	h.environment = nil // The job needs nothing of the user's.
	h.await("watch", "waits for its server", waitsFor("a connection to haul://"+to.address))
	to.startAgain(direct)
	h.await("watch", "has copied the later file", func(j queue.Object) bool { return j.Files+j.Skipped == 2 })
	h.lastJob(0, "cancel", "watch")
	eventually(t, "the process has ended", func() bool { return len(backgroundOf(h.home)) == 0 })
	if told, _ := os.ReadFile(h.home + "/told"); !bytes.Contains(told, []byte(`"state":"cancelled"`)) {
		t.Errorf("the notify program was told %q", told)
	}
}

func TestADetachedPlanWaitsForItsLockAndItsSites(t *testing.T) {
	t.Parallel()
	source := tempDir(t)
	write(t, source+"/run/file", []byte("text"))
	write(t, source+"/run/scratch.tmp", nil)
	head, branch := serve(t, direct, tempDir(t), peerFlags...), serve(t, direct, tempDir(t), peerFlags...)
	h := newUserHost(t, direct, head, branch)
	write(t, h.home+"/rules", []byte("*.tmp\n"))
	write(t, h.home+"/plan.toml", fmt.Appendf(nil, "retry_for = '0s'\n[sources.run]\npath = '%s/run'\ndelete = true\nexclude_from = ['rules']\n[sites.far]\ndestinations = ['%s', '%s']\n",
		source, head.url("mirror"), branch.url("mirror")))
	lock, err := os.Create(h.home + "/plan.toml.state.lock")
	must(t, err)
	defer lock.Close()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	id := h.detach(onThisHost, "replicate", "--job=mirror", "plan.toml")
	write(t, h.home+"/plan.toml", []byte("it is being edited"))
	write(t, h.home+"/rules", nil)
	must(t, os.RemoveAll(h.home+"/.config"))
	h.await(id, "waits for the lock", waitsFor("another run of the plan"))
	branch.kill()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	h.await(id, "waits for the site", waitsFor("a connection to haul://"+branch.address))
	branch.startAgain(direct, peerFlags...)
	j := h.lastJob(0, "wait", "mirror")
	must(t, os.Remove(source+"/run/scratch.tmp"))
	wantContents(t, source+"/run", head.dir+"/mirror/run")
	wantContents(t, source+"/run", branch.dir+"/mirror/run")
	if j.Files != 2 {
		t.Errorf("the job is %+v", j)
	}
}

func TestADetachedJobUsesSSHOnlyWithoutTheSessionsAgent(t *testing.T) {
	t.Parallel()
	r, source, dest := newSSHRig(t, lab.SSHDOptions{}), tempDir(t), tempDir(t)
	write(t, source+"/file", []byte("text"))
	h := newUserHost(t, direct)
	h.lastJob(0, "wait", h.detach(onThisHost, "sync", "-e", r.Shell(), source, farHost+dest))
	wantContents(t, source, dest)

	h.environment = []string{"SSH_AUTH_SOCK=/an/agent"}
	needsAgent := `sh -c 'test -n "$SSH_AUTH_SOCK" || exit 255; exec "$@"' - ` + r.Shell()
	h.text("ls", "-e", needsAgent, farHost+dest).want(0)
	h.text("sync", "--detach", "-e", needsAgent, source, farHost+dest).want(4, "no agent of this session")
}

func TestADetachedJobNamesTheTokenFileOfAReleasedServer(t *testing.T) {
	t.Parallel()
	source := tempDir(t)
	write(t, source+"/file", []byte("text"))
	from, to := serve(t, direct, source, peerFlags...), serve(t, released(t), tempDir(t))
	h := newUserHost(t, direct, from, to)
	h.lastJob(0, "wait", h.detach("too old to give a job its own credential", "sync", from.url(""), to.url("copy")))
	wantContents(t, source, to.dir+"/copy")

	token, err := os.ReadFile(to.tokenFile)
	must(t, err)
	h.environment = []string{"HAUL_TOKEN=" + string(token[bytes.Index(token, []byte("haul1.")):])}
	h.text("sync", "--detach", source, to.url("other")).want(2, "--token-file")
}

func TestADetachedJobTakesAnFTPPasswordOnlyFromAFile(t *testing.T) {
	t.Parallel()
	source, to := tempDir(t), serve(t, direct, tempDir(t), "--allow-clear-ftp")
	write(t, source+"/file", []byte("text"))
	h, url := newUserHost(t, direct), "ftp://haul@"+to.address+"/copy"
	password := h.text("token", "ftp", "--token-file", to.tokenFile).stdout
	h.environment = []string{"HAUL_PASSWORD=" + strings.TrimSpace(password), "NETRC="}
	h.text("sync", "--detach", source, url).want(2, "--password-file")
	write(t, h.home+"/password", []byte(password))
	h.lastJob(0, "wait", h.detach(onThisHost, "sync", "--password-file=password", source, url))
	wantContents(t, source, to.dir+"/copy")
}
