package door

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/lab/check"
	"haul/internal/queue"
	"haul/internal/queue/queuerpc"
	"haul/internal/rpc"
	"haul/internal/session"
	"haul/prefork"
)

// scriptedExecutor does what a task says: "succeed", "fail", "wait" for ever, or "hold" until it is stopped.
// It refuses the secrets "wrong".
type scriptedExecutor struct{}

func newScriptedExecutor(string, func(context.Context, netip.Addr) bool) Executor {
	return scriptedExecutor{}
}

func (scriptedExecutor) Accept(_ context.Context, s *queue.Submission) error {
	s.Command, s.Source, s.Dest = "cp", "from\nthere", "to"
	if string(s.Secrets) == "wrong" {
		return &job.Error{Code: job.ErrRefused, Cause: "wrong secrets", Remedy: "give others"}
	}
	return nil
}

func (scriptedExecutor) Run(ctx context.Context, a queue.Attempt) queue.Outcome {
	switch string(a.Task) {
	case "succeed":
		return queue.Outcome{Summary: job.Summary{Files: 3, Transport: "tcp"}}
	case "fail":
		return queue.Outcome{Err: job.Usage("it was told to", "")}
	case "wait":
		return queue.Outcome{Err: io.EOF, WaitFor: "the other server"}
	}
	<-ctx.Done()
	return queue.Outcome{Err: ctx.Err()}
}

func (scriptedExecutor) Renew(context.Context, queue.Attempt) error   { return nil }
func (scriptedExecutor) Release(context.Context, queue.Attempt) error { return nil }

func (p *testParent) dialManagement(user string, c auth.Credentials) (net.Conn, error) {
	login, err := auth.LoadLogin(c, user)
	check.Must(p.t, err)
	stream, _, err := session.DialManagement(p.t.Context(), session.DialOptions{Routes: []session.Route{{Remote: p.address}}, Login: login})
	if err == nil {
		p.t.Cleanup(func() { stream.Close() })
	}
	return stream, err
}

func (p *testParent) credentialsOf(record *auth.Issued) auth.Credentials {
	return auth.Credentials{Tokens: []string{p.issue(record).Encode()}}
}

func (p *testParent) jobsOn(stream net.Conn) *queuerpc.Client {
	conn := rpc.NewConn(stream)
	p.t.Cleanup(func() { conn.Close() })
	return queuerpc.NewClient(conn)
}

// jobsOf logs in with a new token.
func (p *testParent) jobsOf(record *auth.Issued) *queuerpc.Client {
	stream, err := p.dialManagement("", p.credentialsOf(record))
	check.Must(p.t, err)
	return p.jobsOn(stream)
}

func (p *testParent) operatorsJobs() *queuerpc.Client {
	near, far, err := prefork.Pair()
	check.Must(p.t, err)
	defer far.Close()
	check.Must(p.t, p.door.Send(&Instruction{Operator: true}, far))
	return p.jobsOn(near)
}

func submit(t *testing.T, to queue.Service, name, task string) queue.Record {
	t.Helper()
	r, isNew, err := to.Submit(t.Context(), queue.Submission{ID: queue.NewID(), Name: name, Task: []byte(task)})
	if err != nil || !isNew {
		t.Fatalf("the job is not new: %v", err)
	}
	return r
}

func awaitState(t *testing.T, in queue.Service, id string, want queue.State) (r queue.Record) {
	t.Helper()
	eventually(t, "the job is "+string(want), func() bool {
		var err error
		r, err = in.Show(t.Context(), id)
		check.Must(t, err)
		return r.State == want
	})
	return r
}

func TestALoginSeesOnlyItsOwnJobs(t *testing.T) {
	p := newParent(t)
	p.start()
	ctx := t.Context()
	ann, bob := p.jobsOf(&auth.Issued{User: "ann"}), p.jobsOf(&auth.Issued{User: "bob"})
	byPath, byRights := p.jobsOf(&auth.Issued{User: "ann", Path: "run7"}), p.jobsOf(&auth.Issued{User: "ann", Rights: "read"})
	var ids []string
	for _, jobs := range []queue.Service{ann, bob, byPath, byRights} {
		ids = append(ids, submit(t, jobs, "nightly", "fail").ID)
	}
	for name, c := range map[string]struct {
		jobs queue.Service
		sees []string
	}{
		"ann": {ann, []string{ids[0], ids[2], ids[3]}}, "bob": {bob, ids[1:2]}, "a path": {byPath, ids[2:3]}, "some rights": {byRights, ids[3:]},
		"the operator": {p.operatorsJobs(), ids},
	} {
		var listed []string
		check.Must(t, c.jobs.List(ctx, func(r queue.Record) error { listed = append(listed, r.ID); return nil }))
		if !slices.Equal(listed, c.sees) {
			t.Errorf("%s lists %v, want %v", name, listed, c.sees)
		}
		for _, id := range ids {
			if slices.Contains(c.sees, id) {
				continue
			}
			_, errShow := c.jobs.Show(ctx, id)
			_, errCancel := c.jobs.Cancel(ctx, id)
			_, errRetry := c.jobs.Retry(ctx, id, nil)
			errFollow := c.jobs.Follow(ctx, id, func(queue.Record) error { return nil })
			for _, err := range []error{errShow, errCancel, errRetry, errFollow, c.jobs.Fetch(ctx, id, queue.TaskFile, io.Discard)} {
				check.Error(t, err, job.ErrNoSource, "no such job")
			}
			_, _, err := c.jobs.Submit(ctx, queue.Submission{ID: id, Task: []byte("fail")})
			check.Error(t, err, job.ErrUsage, "cannot be used")
		}
	}
}

func TestAJobsStepsAreAudited(t *testing.T) {
	p := newParent(t)
	p.start()
	ctx, token := t.Context(), &auth.Issued{User: "ann"}
	ann := p.jobsOf(token)
	id := submit(t, ann, "", "wait").ID
	p.awaitLog(`user=ann login=token token_id=` + token.ID())
	p.awaitLog(`action="job submit" job_id=` + id + ` source="\"from\\nthere\"" dest=to state=queued`)
	p.awaitLog(`action="job start" job_id=` + id)
	p.awaitLog(`state=waiting files=0 failed=0 bytes=0 cause="waiting for the other server"`)
	_, err := p.operatorsJobs().Cancel(ctx, id)
	check.Must(t, err)
	p.awaitLog(`user=ann login=operator action="job cancel" job_id=` + id)
	p.awaitLog(`action="job end" job_id=` + id)
	_, err = ann.Retry(ctx, id, []byte("wrong"))
	check.Error(t, err, job.ErrRefused, "wrong secrets")
	_, err = ann.Retry(ctx, id, nil)
	check.Must(t, err)
	if n := strings.Count(p.log.String(), `action="job retry"`); n != 1 {
		t.Errorf("%d retries are recorded", n)
	}
}

func TestASubmissionIsCheckedUnlessItIsRepeated(t *testing.T) {
	p := newParent(t)
	p.start()
	ctx, ann := t.Context(), p.jobsOf(&auth.Issued{User: "ann"})
	list := strings.Repeat("a name\n", 2*rpc.PieceSize/7)
	send := func(id, name, secrets string) (queue.Record, bool, error) {
		return ann.Submit(ctx, queue.Submission{ID: id, Name: name, Source: "a lie", Task: []byte("succeed"), Secrets: []byte(secrets), List: strings.NewReader(list)})
	}
	_, _, err := send("first", "nightly", "wrong")
	check.Error(t, err, job.ErrRefused, "wrong secrets")
	_, _, err = send("first", "nightly", "right")
	check.Must(t, err)
	if r := awaitState(t, ann, "nightly", queue.Succeeded); r.Source != "from\nthere" || r.Summary.Files != 3 || r.Summary.Transport != "tcp" {
		t.Errorf("the record is %+v", r)
	}
	var fetched strings.Builder
	if err := ann.Fetch(ctx, "first", queue.ListFile, &fetched); err != nil || fetched.String() != list {
		t.Errorf("the list came back with %d of %d bytes: %v", fetched.Len(), len(list), err)
	}
	for _, id := range []string{"first", "second"} {
		if r, isNew, err := send(id, "nightly", "wrong"); err != nil || isNew || r.ID != "first" {
			t.Errorf("the repetition %s gives %+v, %v, %v", id, r, isNew, err)
		}
	}
	// Neither a job's id nor the name of a narrower token's job makes a repetition.
	submit(t, p.jobsOf(&auth.Issued{User: "ann", Rights: "read"}), "weekly", "succeed")
	for _, name := range []string{"first", "weekly"} {
		_, _, err = send("third", name, "wrong")
		check.Error(t, err, job.ErrRefused, "wrong secrets")
	}
}

func TestTheQueueFollowsReloadsAndOutlastsADrain(t *testing.T) {
	p := newParent(t)
	p.settings.Jobs.User.Running = 1
	p.start()
	ctx, ann := t.Context(), p.jobsOf(&auth.Issued{User: "ann"})
	first, second := submit(t, ann, "", "hold").ID, submit(t, ann, "", "hold").ID
	awaitState(t, ann, first, queue.Running)
	if s := p.status(); *s.Queue != (QueueStatus{Running: 1, Queued: 1}) || s.Sessions+len(s.Workers) > 0 {
		t.Errorf("the status is %+v, with the queue %+v", s, s.Queue)
	}
	p.settings.Jobs.User.Running, p.settings.Jobs.Enabled = 2, false
	p.reload()
	awaitState(t, ann, second, queue.Running)
	_, _, err := ann.Submit(ctx, queue.Submission{ID: queue.NewID()})
	check.Error(t, err, job.ErrRefused, "takes no detached jobs")

	check.Must(t, p.door.Send(&Instruction{Drain: true}))
	receive(t, p.exited)
	_, err = ann.Show(ctx, first)
	check.Error(t, err, job.ErrConnection, "shutting down")
	stored, err := queue.Open(filepath.Join(p.settings.StateDir, config.JobsDir), queue.Options{})
	check.Must(t, err)
	for _, id := range []string{first, second} {
		awaitState(t, stored.Operator(), id, queue.Queued)
	}
}

func TestAServerWithoutRoomForAQueueSaysSo(t *testing.T) {
	p := newParent(t)
	check.Must(t, os.Remove(p.jobsDir.Name())) // Nothing can be made in a directory that is gone.
	p.start()
	_, _, err := p.jobsOf(&auth.Issued{User: "ann"}).Submit(t.Context(), queue.Submission{ID: queue.NewID()})
	check.Error(t, err, job.ErrRefused, "has no queue")
	p.login("ann").do("MKD d", 257, "")
}

func TestAManagementSessionEndsWithItsLogin(t *testing.T) {
	p := newParent(t)
	p.start()
	token := &auth.Issued{User: "ann"}
	for words, c := range map[string]struct {
		jobs     queue.Service
		withdraw func()
	}{
		"revoked": {p.jobsOf(token), func() { check.Must(t, p.tokenStore.Revoke(token.ID())) }},
		"removed": {p.jobsOf(&auth.Issued{User: "bob"}), func() { delete(p.settings.Users, "bob"); p.reload() }},
	} {
		id := submit(t, c.jobs, "", "hold").ID
		ctx, cancel := context.WithTimeout(t.Context(), hangLimit)
		withdraw := sync.OnceFunc(c.withdraw)
		err := c.jobs.Follow(ctx, id, func(queue.Record) error { withdraw(); return nil })
		cancel()
		check.Error(t, err, job.ErrRefused, words)
	}
}

func TestManagementSessionsHaveTheirOwnRules(t *testing.T) {
	p := newParent(t)
	p.settings.Sessions, p.settings.Users[auth.Anonymous] = 1, new(config.User)
	p.start()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	check.Must(t, os.WriteFile(ca, p.settings.Identity.CertificatePEM(), 0o600))
	_, err := p.dialManagement(auth.Anonymous, auth.Credentials{CAFile: ca})
	check.Error(t, err, job.ErrRefused, "an anonymous login has no jobs")

	ann := p.credentialsOf(&auth.Issued{User: "ann"})
	_, most := managerLimits()
	for range most {
		stream, err := p.dialManagement("", ann)
		check.Must(t, err)
		p.jobsOn(stream)
	}
	_, err = p.dialManagement("", ann)
	check.Error(t, err, job.ErrConnection, "this user has their limit")
	p.jobsOf(&auth.Issued{User: "bob"})
	p.login("ann")
}
