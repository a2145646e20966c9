package detach

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"

	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/replicate"
	"haul/internal/run"
)

// runJob makes one attempt at a copy or a sync. Like a user who runs the command again, it sends only what is missing.
func (o *opened) runJob(ctx context.Context, a queue.Attempt, w *watcher) queue.Outcome {
	j, caller := *o.Job, o.secrets.callerFor(o.Task)
	j.Continues, j.RetryFor, j.Itemize = true, run.DefaultRetryFor, false
	if j.Sources[0].IsForeign() || j.Dest.IsForeign() {
		j.RetryFor = briefRetry // The FTP back end does not say that it waits, so the queue does the waiting.
	}
	// An earlier attempt may have removed whole operands, which must not keep the others from being finished.
	j.MissingFailsAlone = j.MissingFailsAlone || j.RemoveSourceFiles && a.Record.Summary.Files > 0

	named := caller.Records
	caller.Records.FailedList = cmp.Or(named.FailedList, a.Path(queue.FailedFile))
	if o.KeepsManifest {
		caller.Records.Manifest = cmp.Or(named.Manifest, a.Path(queue.ManifestFile))
	}
	list, err := o.openList(a)
	if err != nil {
		return queue.Outcome{Err: err}
	}
	if list != nil {
		defer list.Close()
		j.Selected, caller.List = true, list
	}
	caller.OnEvent, caller.WasFull = w.onEvent, a.Record.Summary.LacksRoom
	summary, err := o.runner.Run(ctx, j, caller)
	err = o.runner.Names.Apply(err)
	for file, name := range map[queue.File]string{queue.FailedFile: named.FailedList, queue.ManifestFile: named.Manifest} {
		if keepErr := keepCopy(name, a.Path(file)); keepErr != nil && job.RanToEnd(err) {
			err = keepErr
		}
	}
	return queue.Outcome{Summary: summary, Err: err, WaitFor: w.jobWaitsFor(summary, err)}
}

// openList returns the paths that an attempt is to take, or nil for all.
func (o *opened) openList(a queue.Attempt) (*os.File, error) {
	if a.OnlyFailed && !o.Job.Watch && !o.Job.IsHeldToList() {
		// A job that never began has no failed list, and one whose failures need no other try has an empty one.
		if info, err := os.Stat(a.Path(queue.FailedFile)); err == nil && info.Size() > 0 {
			return os.Open(a.Path(queue.FailedFile))
		}
	}
	if o.Job.Selected {
		return os.Open(a.Path(queue.ListFile))
	}
	return nil, nil
}

// keepCopy copies a record that the user has named, if there is one, to the queue's file of that kind.
func keepCopy(named, kept string) error {
	if named == "" {
		return nil
	}
	from, err := os.Open(named)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(kept+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err := cmp.Or(err, to.Sync(), to.Close()); err != nil {
		return err
	}
	return os.Rename(to.Name(), kept)
}

// runPlan makes one attempt at a plan. Each attempt, also after a retry, goes through all copies, and skips what they hold.
func (o *opened) runPlan(ctx context.Context, a queue.Attempt, w *watcher) queue.Outcome {
	failed, err := os.OpenFile(a.Path(queue.FailedFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return queue.Outcome{Err: err}
	}
	defer failed.Close()
	failures := bufio.NewWriter(failed)
	options := o.planOptions()
	options.OnEvent = func(e job.Event) {
		// A watch meets a failure again in each pass, so its list would grow without end.
		if (e.Type == job.Failed || e.Type == job.NoRoom) && !o.Plan.Watch {
			_, _ = failures.WriteString(job.Printable(e.Path) + "\n") // Flush returns its error.
		}
		w.onEvent(e)
	}
	options.OnCopy, options.WasFull = w.onCopy, a.Record.Summary.LacksRoom
	reports, err := replicate.Run(ctx, o.Plan.File, options)
	if flushErr := failures.Flush(); job.RanToEnd(err) {
		err = cmp.Or(flushErr, err)
	}
	outcome := queue.Outcome{Summary: sumUp(reports), Err: err, WaitFor: waitFor(err, "a destination")}
	for _, report := range reports {
		outcome.WaitFor = cmp.Or(copyWaitsFor(report), outcome.WaitFor)
	}
	return outcome
}

// planTransport is the Transport in the summary of a plan, whose jobs may each use another.
const planTransport = "plan"

// sumUp returns the counts of all copies of a plan.
func sumUp(reports []job.CopyReport) (s job.Summary) {
	removed := make(map[string]int64)
	s.Verified, s.Durable = true, true
	for _, r := range reports {
		s.Transport = planTransport
		s.Files += r.Files
		s.Bytes += r.Bytes
		s.BytesSent += r.BytesSent + r.BytesRelayed
		s.Deleted += r.Deleted
		s.Failed += r.Failed
		s.Waiting += r.Waiting
		s.Verified, s.Durable = s.Verified && !r.Unverified, s.Durable && !r.Unflushed
		s.LacksRoom = s.LacksRoom || r.LacksRoom
		removed[r.Source] = r.Removed
	}
	for _, files := range removed {
		s.Removed += files
	}
	return s
}
