package client

import (
	"context"
	"io"
	"time"

	"haul/internal/auth"
	"haul/internal/backends"
	"haul/internal/detach"
	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/record"
	"haul/internal/run"
	"haul/internal/sshlaunch"
)

// Background says what runs the detached jobs that no server takes. The zero value starts the haul program that PATH leads to.
type Background struct {
	// Program is the name or the path of that program.
	Program string
	// NoProcess starts none. The caller then runs the jobs itself, with RunJobs.
	NoProcess bool
}

// DetachOptions adjust how a job is handed over.
type DetachOptions struct {
	// Name, unless empty, may stand for the job's id. A submission that is repeated with the same name is the same job.
	Name string
	Background
}

// DetachCopy checks the operands and logins of a Copy, hands it over and returns. Between two haul:// locations one of the servers
// runs it, and otherwise this host does. The job gets credentials of its own, and recovers from outages and a full disk by itself.
//
// RetryFor is how long the job may make no progress, and OnEvent gets only notices about the submission.
// Of a job on a server, WaitForJob writes the FailedList and the Manifest.
func DetachCopy(ctx context.Context, sources []Location, dest Location, o Options, d DetachOptions) (Job, error) {
	if o.Delete || o.DeleteExcluded {
		return Job{}, newError(run.Usage("only a sync deletes", "use DetachSync"))
	}
	return d.submit(ctx, jobs.Request{Job: new(o.job(job.Copy, dest, sources...)), Patience: o.RetryFor}, o.caller())
}

// DetachSync is DetachCopy for a Sync. With Watch, the job runs until it is cancelled.
func DetachSync(ctx context.Context, source, dest Location, o Options, d DetachOptions) (Job, error) {
	return d.submit(ctx, jobs.Request{Job: new(o.job(job.Sync, dest, source)), Patience: o.RetryFor}, o.caller())
}

// DetachReplicate is DetachCopy for Replicate. This host runs the plan, as its file is now.
func DetachReplicate(ctx context.Context, planFile string, o ReplicateOptions, d DetachOptions) (Job, error) {
	if o.DryRun || o.Verify {
		return Job{}, newError(run.Usage("{DryRun} and {Verify} report to the caller and change nothing, so they cannot be detached", "use Replicate"))
	}
	plan := &detach.Plan{File: planFile, Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, Overwrite: o.Overwrite, BackupDir: o.BackupDir, Settle: o.Settle}
	return d.submit(ctx, jobs.Request{Plan: plan, Patience: o.RetryFor}, run.Caller{
		Credentials: auth.Credentials(o.Credentials), SSH: sshlaunch.Options(o.SSH), OnEvent: eventsTo(o.OnEvent), Records: record.Files{Log: o.LogFile},
	})
}

func (d DetachOptions) submit(ctx context.Context, r jobs.Request, caller run.Caller) (Job, error) {
	c := d.client(caller)
	defer c.Close()
	if caller.OnEvent != nil {
		c.Notice = func(text string) { caller.OnEvent(job.Event{Type: job.Notice, Detail: text}) }
	}
	r.Name = d.Name
	submitted, err := c.Submit(ctx, r)
	if err != nil {
		return Job{}, newError(err)
	}
	for _, why := range submitted.WhyHere {
		if c.Notice != nil {
			c.Notice(why)
		}
	}
	return newJob(submitted.Job), nil
}

func (b Background) client(caller run.Caller) *jobs.Client {
	return &jobs.Client{Backends: backends.All(), Caller: caller, Program: b.Program, StartsNothing: b.NoProcess}
}

// JobOptions say where detached jobs are looked for. The zero value finds those that were submitted on this host, wherever they run.
type JobOptions struct {
	Credentials
	// At, unless zero, is the only server to ask. Its path does not count.
	At Location
	// Background starts this host's jobs again, if the process that ran them has gone.
	Background
	// RetryFor is how long WaitForJob tries to reconnect, as in Options.
	RetryFor time.Duration
	// TrustServer lets RetryJob make credentials for the paths that the job's server reports, where it cannot check them.
	// It can on the host that has submitted the job, and with the token for the other end that the job was submitted with.
	TrustServer bool
	// OnNotice, unless nil, is told what the user should know and what fails nothing.
	OnNotice func(text string)
}

// client returns one that the caller must close.
func (o JobOptions) client() *jobs.Client {
	c := o.Background.client(run.Caller{Credentials: auth.Credentials(o.Credentials)})
	c.At, c.TrustsServer, c.Notice = run.Location(o.At).At(""), o.TrustServer, o.OnNotice
	return c
}

// ask makes one request about a job.
func (o JobOptions) ask(ctx context.Context, id string, request func(*jobs.Client, context.Context, string) (jobs.Job, error)) (Job, error) {
	c := o.client()
	defer c.Close()
	found, err := request(c, ctx, id)
	if err != nil {
		return Job{}, newError(err)
	}
	return newJob(found), nil
}

// ListJobs returns the user's jobs, the oldest first and without their Events.
// If a server cannot be asked, it returns that error, and its jobs as JobUnknown among the others.
func ListJobs(ctx context.Context, o JobOptions) ([]Job, error) {
	c := o.client()
	defer c.Close()
	all, err := c.List(ctx)
	return convertAll(all, newJob), newError(err)
}

// ShowJob returns the job with an id or a name. If the user has none, the error is ErrNoSource.
func ShowJob(ctx context.Context, id string, o JobOptions) (Job, error) {
	return o.ask(ctx, id, (*jobs.Client).Show)
}

// CancelJob ends a job and its credentials. One that has ended already is returned as it is.
func CancelJob(ctx context.Context, id string, o JobOptions) (Job, error) {
	return o.ask(ctx, id, (*jobs.Client).Cancel)
}

// RetryJob queues a job again that has ended without success, with new credentials. Of a partial job it takes only what has failed.
func RetryJob(ctx context.Context, id string, o JobOptions) (Job, error) {
	return o.ask(ctx, id, (*jobs.Client).Retry)
}

// WaitForJob returns when a job has ended, with the job's own Err. If the wait fails or ctx ends first, the job goes on,
// and the error is that of the wait. It calls each, unless that is nil, whenever the job has changed.
func WaitForJob(ctx context.Context, id string, o JobOptions, each func(Job)) (Job, error) {
	c := o.client()
	defer c.Close()
	last, err := c.Wait(ctx, id, o.RetryFor, func(j jobs.Job) {
		if each != nil {
			each(newJob(j))
		}
	})
	if err == nil {
		err = last.Outcome()
	}
	return newJob(last), newError(err)
}

// FetchManifest copies to w the manifest of a job that was detached with Options.Manifest.
func FetchManifest(ctx context.Context, id string, w io.Writer, o JobOptions) error {
	return o.fetch(ctx, id, queue.ManifestFile, w)
}

// FetchFailedList copies to w the list of what a job has left undone.
func FetchFailedList(ctx context.Context, id string, w io.Writer, o JobOptions) error {
	return o.fetch(ctx, id, queue.FailedFile, w)
}

func (o JobOptions) fetch(ctx context.Context, id string, file queue.File, w io.Writer) error {
	c := o.client()
	defer c.Close()
	return newError(c.Fetch(ctx, id, file, w))
}

// RunJobs runs this host's detached jobs in the calling process, under its umask, until none is left. If ctx ends sooner, they are queued again.
// It returns at once if another process runs them. onProblem, unless nil, is told of trouble with their files, perhaps by several goroutines at once.
func RunJobs(ctx context.Context, onProblem func(text string)) error {
	return newError((&jobs.Client{Backends: backends.All(), Notice: onProblem}).RunHere(ctx, false))
}
