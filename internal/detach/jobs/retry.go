package jobs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"io"

	"haul/internal/detach"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/run"
)

// Retry queues a job again that has ended without success, with new credentials. Of a partial job it takes only what has failed.
func (c *Client) Retry(ctx context.Context, idOrName string) (retried Job, err error) {
	p, id, err := c.find(ctx, idOrName)
	if err != nil {
		return retried, err
	}
	if p.isOperator {
		return retried, run.Usage("a retry needs new credentials, which only the job's user can get", "have that user retry it, with {At}")
	}
	retried.At = p.at
	err = c.use(ctx, p, func(s queue.Service) (err error) {
		retried.Record, err = c.retryIn(ctx, p, s, id)
		return err
	})
	if err != nil || p.service == nil {
		c.wakeOrTell(ctx)
		return retried, err
	}
	return retried, c.wake(ctx)
}

func (c *Client) retryIn(ctx context.Context, p place, s queue.Service, id string) (queue.Record, error) {
	r, err := s.Show(ctx, id)
	switch {
	case err != nil:
		return r, err
	case r.State == queue.Succeeded:
		return r, job.Usage("job "+r.ID+" has succeeded, so there is nothing to retry", "submit a new job to copy again")
	case !r.State.HasEnded():
		return r, job.Usage("job "+r.ID+" is still "+string(r.State), "wait for its end, or cancel it")
	}
	var stored bytes.Buffer
	if err := s.Fetch(ctx, r.ID, queue.TaskFile, &limitedWriter{&stored, queue.MaxTask}); err != nil {
		return r, err
	}
	t, err := detach.DecodeTask(stored.Bytes())
	if err != nil {
		return r, err
	}
	i := &issuer{Client: c, id: r.ID, life: leastLife, login: c.Caller}
	if t.Job != nil && t.Job.Selected {
		i.list, err = captureList(func(w io.Writer) error { return s.Fetch(ctx, r.ID, queue.ListFile, w) })
		if err != nil {
			return r, err
		}
		defer i.list.close()
	}
	switch {
	case (p.service == nil) != (t.OnServer != nil), i.list != nil && !bytes.Equal(i.list.sum, t.ListSum):
		err = job.Violation("it has changed the job")
	case t.OnServer != nil:
		i.login.Credentials = p.login
		err = i.issueForServer(ctx, t, p, stored.Bytes())
	default:
		i.login.Credentials = withFiles(i.login.Credentials, t.OnHost.Logins)
		err = i.issue(ctx, t)
	}
	secrets, encodeErr := i.secrets.Encode()
	if err = cmp.Or(err, encodeErr); err == nil {
		r, err = s.Retry(ctx, r.ID, secrets)
	}
	if err != nil {
		i.release(ctx)
	}
	return r, err
}

// issueForServer gets the credentials for a task that the server at p has kept. It logs in at the other end
// only if the task is known to be the one that the user submitted.
func (i *issuer) issueForServer(ctx context.Context, t *detach.Task, p place, stored []byte) error {
	j, own := *t.Job, run.Side(t.OnServer.IsDest)
	isOneServer := j.Dest.Host == j.Sources[0].Host
	// This host may know the server by another name than the task does.
	if own == run.AtSource || isOneServer {
		j.Sources = make([]run.Location, len(t.Job.Sources))
		for k, source := range t.Job.Sources {
			j.Sources[k] = p.at.At(source.Path)
		}
	}
	if own == run.AtDest || isOneServer {
		j.Dest = p.at.At(j.Dest.Path)
	}
	if err := i.issueAt(ctx, &j, own); err != nil {
		return err
	}
	keeper, _ := i.serverKey(own)
	sum := sha256.Sum256(stored)
	receipt := cmp.Or(p.receipt, readReceipt(i.id), new(receipt))
	if !isOneServer && !bytes.Equal(receipt.TaskSum, sum[:]) && !i.isSealed(t, keeper) && !i.TrustsServer {
		command, source, dest := t.Describe()
		return &job.SettingError{
			Code: job.ErrRefused, Cause: "this host cannot tell that the server has kept the job unchanged; the server says that it is a {0} from {1} to {2}",
			Remedy: "if that is right, add {TrustServer}; or retry it where it was submitted, or with the token for the other end that it was submitted with",
			Args:   []string{command, source, dest},
		}
	}
	if err := i.issueAt(ctx, &j, !own); err != nil {
		return err
	}
	for k := range i.secrets { // The server knows the two ends by the names in the task.
		i.secrets[k].At = endOf(t.Job, run.Side(i.secrets[k].IsDest)).At("")
	}
	return nil
}
