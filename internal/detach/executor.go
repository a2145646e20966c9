package detach

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/replicate"
	"haul/internal/run"
	"haul/internal/session"
)

// briefRetry is the RetryFor of a request that must not keep its caller waiting.
const briefRetry = 10 * time.Second

// Executor is the queue.Executor of detached jobs. It is safe for concurrent use.
type Executor struct {
	// A server has these two.
	ownAddress string
	allowPeer  func(context.Context, netip.Addr) bool
	// A user's own host has these two, which are as in run.Runner.
	backends map[string]run.Connector
	names    job.SettingNames
}

var _ queue.Executor = (*Executor)(nil)

// NewServerExecutor returns the executor of a server, which reaches its own listener at ownAddress, given as HOST:PORT.
// It dials no other address unless allowPeer accepts that, opens no file that a task names, and runs no program.
func NewServerExecutor(ownAddress string, allowPeer func(context.Context, netip.Addr) bool) *Executor {
	return &Executor{ownAddress: ownAddress, allowPeer: allowPeer}
}

// NewHostExecutor returns the executor of a user's own host.
func NewHostExecutor(backends map[string]run.Connector, names job.SettingNames) *Executor {
	return &Executor{backends: backends, names: names}
}

// opened is a job that has been decoded and checked. Its user must call close.
type opened struct {
	*Task
	secrets Secrets
	runner  *run.Runner
}

// open takes a stored job. onWait is as in run.Unattended.
func (e *Executor) open(task, secrets []byte, onWait func(*job.Error)) (*opened, error) {
	t, err := DecodeTask(task)
	if err != nil {
		return nil, err
	}
	s, err := decodeSecrets(secrets)
	if err != nil {
		return nil, err
	}
	unattended := run.Unattended{OnWait: onWait}
	switch {
	case e.allowPeer != nil:
		if err := checkForServer(t, s); err != nil {
			return nil, err
		}
		own := t.Job.Sources[0]
		if t.OnServer.IsDest {
			own = t.Job.Dest
		}
		unattended.Host = &run.Host{
			Name: own.Host, Address: e.ownAddress, IsDest: t.OnServer.IsDest, PeerAddresses: t.OnServer.PeerAddresses, AllowPeer: e.allowPeer,
		}
	case t.OnHost == nil:
		return nil, malformed("it is meant for a server")
	case t.Plan != nil:
		unattended.Credentials = s.atPlace
	}
	if t.OnHost != nil {
		unattended.SSHDir = t.OnHost.ShellDir
	}
	return &opened{t, s, &run.Runner{Backends: e.backends, Names: e.names, Logins: run.NewUnattendedLogins(unattended), LiteralPaths: true}}, nil
}

func (o *opened) close() { o.runner.Logins.Close() }

func (o *opened) planOptions() replicate.Options {
	options := o.PlanOptions()
	options.Backends, options.Names, options.Logins = o.runner.Backends, o.runner.Names, o.runner.Logins
	return options
}

// checkForServer refuses all but a job between two haul servers, in which this one needs nothing of its own host.
func checkForServer(t *Task, s Secrets) error {
	refuse := func(what string) error {
		return &job.Error{Code: job.ErrRefused, Cause: "a server does not run a job that " + what, Remedy: "run it on your own host"}
	}
	if t.OnServer == nil {
		return refuse("is a plan, or names files or programs")
	}
	j, hasOwnCredential := t.Job, false
	for _, end := range append([]run.Location{j.Dest}, j.Sources...) {
		if !end.IsHaulURL() {
			return refuse("has a location other than haul://")
		}
	}
	for _, c := range s {
		hasOwnCredential = hasOwnCredential || c.IsDest == t.OnServer.IsDest
	}
	switch addresses := len(t.OnServer.PeerAddresses); {
	case j.Relay || len(j.Via)+len(j.Bind) > 0 || j.RDMADevice != "":
		return refuse("relays its data, or chooses addresses or devices")
	case !hasOwnCredential:
		return refuse("has no credential for it")
	case len(s) > 2 || addresses == 0 || addresses > session.MaxRoutes:
		return malformed("it has too many credentials, or a wrong number of addresses")
	}
	return nil
}

// Accept refuses a submission that the executor could not run. It logs in at each end, as the job would, and changes nothing there.
// It sets the submission's Command, Source and Dest to what its task does.
func (e *Executor) Accept(ctx context.Context, s *queue.Submission) error {
	o, err := e.open(s.Task, s.Secrets, nil)
	if err != nil {
		return err
	}
	defer o.close()
	s.Command, s.Source, s.Dest = o.Describe()
	if o.Plan != nil {
		return replicate.Rehearse(ctx, o.Plan.File, o.planOptions())
	}
	j := *o.Job
	j.RetryFor = briefRetry
	j.MissingFailsAlone = j.MissingFailsAlone || j.RemoveSourceFiles // Before a retry, the job may have removed some.
	_, err = o.runner.Rehearse(ctx, j, o.secrets.callerFor(o.Task))
	return e.names.Apply(err)
}

// Run implements queue.Executor.
func (e *Executor) Run(ctx context.Context, a queue.Attempt) queue.Outcome {
	watcher := newWatcher(a)
	o, err := e.open(a.Task, a.Secrets, watcher.onWait)
	if err != nil {
		return queue.Outcome{Summary: a.Record.Summary, Err: err}
	}
	defer o.close()
	watcher.task = o.Task
	attempt := o.runJob
	if o.Plan != nil {
		attempt = o.runPlan
	}
	outcome := attempt(ctx, a, watcher)
	outcome.Summary = watcher.finish(outcome.Summary)
	if ctx.Err() != nil { // The queue has stopped the attempt, and knows why.
		outcome.WaitFor = ""
		if loss := watcher.loss(); loss != nil && outcome.Err != nil { // If the deadline has passed, this gives the job's exit status.
			outcome.Err = loss
		}
	}
	return outcome
}

// Renew implements queue.Executor.
func (e *Executor) Renew(ctx context.Context, a queue.Attempt) error {
	return e.eachCredential(ctx, a, (*run.Runner).RenewCredential)
}

// Release implements queue.Executor.
func (e *Executor) Release(ctx context.Context, a queue.Attempt) error {
	return e.eachCredential(ctx, a, (*run.Runner).EndCredential)
}

// eachCredential makes a request at the server of each of a job's credentials, also if one of them fails.
func (e *Executor) eachCredential(ctx context.Context, a queue.Attempt, request func(*run.Runner, context.Context, run.Location, string) error) error {
	o, err := e.open(a.Task, a.Secrets, nil)
	if err != nil {
		return err
	}
	defer o.close()
	for _, c := range o.secrets {
		err = errors.Join(err, request(o.runner, ctx, c.At, c.Token))
	}
	return err
}
