package integration

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"haul/internal/auth"
	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/queue"
	"haul/internal/queue/queuerpc"
	haulrun "haul/internal/run"
)

// bystander listens at an address that is no peer of the holder's. The test fails if anything has connected to it by its end.
func bystander(t *testing.T) (address string) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 18, 2)})
	must(t, err)
	t.Cleanup(func() {
		defer listener.Close()
		must(t, listener.SetDeadline(time.Now().Add(50*time.Millisecond)))
		if conn, err := listener.Accept(); err == nil {
			conn.Close()
			t.Error("the server has dialled a host that is no peer")
		}
	})
	return listener.Addr().String()
}

// The submissions are made by hand, as haul's own commands would send none of them.
func TestAServerRunsOnlyJobsBetweenItselfAndAPeer(t *testing.T) {
	t.Parallel()
	outside := bystander(t)
	r := newQueueRig(t, 1, "")
	tokens := strings.Fields(string(contentsOf(t, filepath.Join(r.homes[0], "tokens"))))
	from, to := haulrun.Location{Host: r.holder.address, Path: "data/file"}, haulrun.Location{Host: r.peer.address, Path: "data/file"}
	write(t, r.holder.path("data/file"), []byte("data"))
	untouched := filepath.Join(tempDir(t), "untouched")
	jobs := func() *queuerpc.Client {
		conn, err := new(haulrun.Runner).Manage(t.Context(), from, haulrun.Caller{Credentials: auth.Credentials{Tokens: tokens}})
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return queuerpc.NewClient(conn)
	}
	submit := func(change func(*detach.Task, detach.Secrets)) (id string, err error) {
		task := &detach.Task{Job: &haulrun.Job{Sources: []haulrun.Location{from}, Dest: to}, OnServer: &detach.OnServer{PeerAddresses: []string{to.Host}}}
		secrets := detach.Secrets{{At: from, Token: tokens[0]}, {At: to, IsDest: true, Token: tokens[1]}}
		change(task, secrets)
		s := queue.Submission{ID: queue.NewID()}
		s.Task, err = task.Encode()
		must(t, err)
		s.Secrets, err = secrets.Encode()
		must(t, err)
		_, _, err = jobs().Submit(t.Context(), s)
		return s.ID, err
	}
	end := func(id string) (last queue.Record) {
		must(t, jobs().Follow(t.Context(), id, func(r queue.Record) error { last = r; return nil }))
		return last
	}

	for _, c := range []struct {
		refusal string
		change  func(*detach.Task)
	}{
		{"not among the peers", func(k *detach.Task) { k.Job.Dest.Host, k.OnServer.PeerAddresses = outside, []string{outside} }},
		{"chooses addresses", func(k *detach.Task) { k.Job.Via = []string{outside} }},
		{"other than haul://", func(k *detach.Task) { k.Job.Dest = haulrun.Location{Scheme: haulrun.FTP, Host: outside} }},
		{"other than haul://", func(k *detach.Task) { k.Job.Dest = haulrun.Location{Path: untouched} }},
		{"other than haul://", func(k *detach.Task) { k.Job.Sources[0] = haulrun.Location{Path: r.holder.config} }},
		{"names files or programs", func(k *detach.Task) {
			k.OnServer, k.OnHost = nil, &detach.OnHost{Log: untouched, Shell: "touch " + untouched}
		}},
	} {
		_, err := submit(func(k *detach.Task, _ detach.Secrets) { c.change(k) })
		check.Error(t, err, job.ErrRefused, c.refusal)
	}
	if _, err := os.Lstat(untouched); err == nil {
		t.Error("a client has made the server write a file of its own")
	}

	// Here the other address is only a name for an end, or one of several ways to it, so the job runs.
	for i, change := range []func(*detach.Task, detach.Secrets){
		func(k *detach.Task, _ detach.Secrets) { k.OnServer.PeerAddresses = []string{outside, to.Host} },
		func(k *detach.Task, s detach.Secrets) { k.Job.Sources[0].Host, s[0].At.Host = outside, outside },
		func(k *detach.Task, s detach.Secrets) { k.Job.Dest.Host, s[1].At.Host = outside, outside },
	} {
		id, err := submit(change)
		must(t, err)
		if got := end(id); got.State != queue.Succeeded {
			t.Errorf("job %d is %s: %v", i, got.State, got.Error)
		}
	}

	// The peers in force count, and not those at the time of the submission.
	write(t, r.holder.path("data/file"), randomBytes(1, 8<<20))
	id, err := submit(func(k *detach.Task, _ detach.Secrets) { k.Job.BytesPerSecond = 10_000 })
	must(t, err)
	r.awaitRunning(1)
	r.restart(syscall.SIGKILL, func() { r.settings = strings.Replace(r.settings, `peers = ["127.0.0.1"]`, `peers = ["127.0.18.3"]`, 1) })
	if got := end(id); got.State != queue.Failed || !strings.Contains(got.Error.Cause, "not among the peers") {
		t.Errorf("the job is %s: %v", got.State, got.Error)
	}
}
