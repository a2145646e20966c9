package jobs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/replicate"
	"haul/internal/run"
)

// Request is a job as its user gives it.
type Request struct {
	// Exactly one of Job and Plan is set. The plan's Captured is left empty.
	Job  *run.Job
	Plan *detach.Plan
	// Name, unless empty, makes a submission that is repeated the same job.
	Name string
	// Patience is as in queue.Submission.
	Patience time.Duration
}

// Submitted is a job that has been handed over.
type Submitted struct {
	Job
	// IsNew is false if the job had been submitted before.
	IsNew bool
	// WhyHere says, of a new job between two servers that runs on this host, why neither server runs it.
	WhyHere []string
}

// submission is a request on its way to a queue.
type submission struct {
	issuer
	Request
	task *detach.Task
}

// Submit checks a job as far as it can without changing anything, and returns once a queue has it on stable storage.
func (c *Client) Submit(ctx context.Context, r Request) (Submitted, error) {
	if err := r.check(); err != nil {
		return Submitted{}, err
	}
	s := &submission{Request: r, issuer: issuer{Client: c, id: queue.NewID(), life: leastLife + r.Patience, login: c.Caller}}
	s.login.OnEvent = nil
	defer func() { s.list.close() }()
	if err := s.capture(); err != nil {
		return Submitted{}, err
	}
	if r.Name != "" {
		if earlier, err := s.findRepeated(ctx); !isNotFound(err) {
			return Submitted{Job: earlier}, err
		}
	}
	if err := s.rehearse(ctx); err != nil {
		return Submitted{}, err
	}
	if err := s.issue(ctx, s.task); err != nil {
		return Submitted{}, err
	}
	submitted, err := s.handOver(ctx)
	if err != nil || submitted.ID != s.id {
		s.release(ctx)
	}
	return submitted, err
}

func (r Request) check() error {
	switch j := cmp.Or(r.Job, new(run.Job)); {
	case j.DryRun:
		return run.Usage("a dry run is for you to read now, so it cannot be detached", "leave out {DryRun} or {Detach}")
	case j.Shard != nil:
		return run.Usage("shards must run together, so they cannot be detached", "leave out {Shard}, or run them as a batch job")
	case r.Patience < 0:
		return run.Usage("a detached job always tries again, for as long as {RetryFor} says", "give a time such as 24h, or leave it out")
	case len(r.Name) > queue.MaxName || job.Printable(r.Name) != r.Name || strings.TrimSpace(r.Name) != r.Name:
		return run.Usage("the job's name is too long, or has a control character or a blank at either end", "give {Name} one such as run42")
	}
	return nil
}

// capture makes the task, with all that it needs of this process.
func (s *submission) capture() (err error) {
	s.task, err = s.newTask(s.Request)
	if err != nil {
		return err
	}
	t := s.task
	if t.Plan != nil {
		options := s.planOptions(t)
		options.Captured = nil
		captured, _, err := replicate.Inspect(t.Plan.File, options)
		if err != nil {
			return err
		}
		t.Plan.Captured = *captured
	} else if len(t.Job.Sources) == 0 {
		return t.Job.Check()
	} else if t.Job.Selected {
		s.list, err = captureList(func(w io.Writer) error {
			_, err := io.Copy(w, s.Caller.List)
			return err
		})
		if err != nil {
			return err
		}
		t.ListSum = s.list.sum
	}
	t.CommandSum, err = commandSum(t)
	return err
}

// findRepeated returns the job that has the submission's name, wherever it may have gone. It comes before all
// checks, since that job may have removed its sources by now. If there is none, the error is job.ErrNoSource.
func (s *submission) findRepeated(ctx context.Context) (earlier Job, err error) {
	var places []place
	if here, _, err := s.find(ctx, s.Name); err == nil {
		places = append(places, here)
	} else if !isNotFound(err) {
		return earlier, err
	}
	if j := s.task.Job; j != nil && j.Sources[0].IsHaulURL() && j.Dest.IsHaulURL() {
		places = append(places, place{at: j.Sources[0].At(""), login: s.login.Credentials}, place{at: j.Dest.At(""), login: s.login.Credentials})
	}
	for _, p := range places {
		var task bytes.Buffer
		err := s.use(ctx, p, func(service queue.Service) (err error) {
			earlier.Record, err = service.Show(ctx, s.Name)
			if err != nil {
				return err
			}
			return service.Fetch(ctx, earlier.ID, queue.TaskFile, &limitedWriter{&task, queue.MaxTask})
		})
		// A server that keeps no jobs for this user has none of that name. One that cannot be reached may have.
		if err != nil && p.service == nil && !errors.Is(err, job.ErrConnection) && ctx.Err() == nil || isNotFound(err) {
			continue
		} else if err != nil {
			return earlier, err
		}
		earlier.At = p.at
		t, err := detach.DecodeTask(task.Bytes())
		if err != nil || !bytes.Equal(t.CommandSum, s.task.CommandSum) || !bytes.Equal(t.ListSum, s.task.ListSum) {
			return Job{}, run.Usage("you have a job {0} already ({1}), with other operands or options", "give this one another {Name}", s.Name, earlier.ID)
		}
		if p.service == nil && p.receipt == nil {
			s.remember(earlier, nil)
		}
		s.wakeOrTell(ctx)
		return earlier, nil
	}
	return Job{}, job.ErrNoSource
}

// limitedWriter bounds what a server can make this process keep.
type limitedWriter struct {
	to   io.Writer
	left int
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.left -= len(p); w.left < 0 {
		return 0, job.Violation("it sent a task that is too long")
	}
	return w.to.Write(p)
}

// rehearse fails as the job would at its start, and expands its wildcards.
func (s *submission) rehearse(ctx context.Context) (err error) {
	t := s.task
	var newDir string // The job makes its destination for a record that is to lie there.
	if t.Job != nil && t.Job.Dest.IsLocal() {
		newDir = t.Job.Dest.Path
	}
	if err := t.Caller().Records.CheckWritable(newDir); err != nil {
		return err
	}
	if t.Plan != nil {
		return explainShell(replicate.Rehearse(ctx, t.Plan.File, s.planOptions(t)))
	}
	caller, j := s.login, *t.Job
	caller.List, j.RetryFor = s.list.reader(), time.Minute
	j, err = s.run().Rehearse(ctx, j, caller)
	t.Job.Sources = j.Sources
	return explainShell(err)
}

// explainShell adds to the failure of an ssh login what a detached job has to do without.
func explainShell(err error) error {
	failure, ok := errors.AsType[*job.Error](err)
	if !ok || failure.Topic != job.ShellFailed {
		return err
	}
	explained := *failure
	explained.Remedy = "a detached job logs in with no prompt, no agent of this session and no shared connection, " +
		"so check that `SSH_AUTH_SOCK= ssh -o BatchMode=yes -o ControlPath=none HOST true` works, or use a haul:// location"
	return &explained
}
