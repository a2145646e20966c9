package door

import (
	"bytes"
	"context"
	"log/slog"

	"haul/internal/queue"
)

// guardedJobs is a queue as one login sees it. It has each new job checked, and records who has asked for each change.
type guardedJobs struct {
	queue.Service
	door *door
	// scope is that of the jobs which the login submits. It may see others too.
	scope string
	// asker has the audit record's fields for the login.
	asker []slog.Attr
}

func (g *guardedJobs) Submit(ctx context.Context, s queue.Submission) (queue.Record, bool, error) {
	if err := g.door.takesJobs(); err != nil {
		return queue.Record{}, false, err
	}
	// A job that is submitted again may have ended, and with it its credentials or its sources.
	if err := g.door.queue.executor.Accept(ctx, &s); err != nil && !g.has(ctx, s) {
		return queue.Record{}, false, err
	}
	r, isNew, err := g.Service.Submit(ctx, s)
	if err == nil && isNew {
		g.door.auditJob("submit", r, g.asker...)
	}
	return r, isNew, err
}

// has reports whether there is a job with a submission's id or name. Each scope has names of its own.
func (g *guardedJobs) has(ctx context.Context, s queue.Submission) bool {
	if r, err := g.Show(ctx, s.ID); err == nil && r.ID == s.ID {
		return true
	}
	r, err := g.Show(ctx, s.Name)
	return err == nil && r.Name == s.Name && r.Scope == g.scope
}

// Cancel writes its audit record first, since the job is cancelled even if the client does not wait for that.
func (g *guardedJobs) Cancel(ctx context.Context, id string) (queue.Record, error) {
	r, err := g.Show(ctx, id)
	if err != nil || r.State.HasEnded() {
		return r, err
	}
	g.door.auditJob("cancel", r, g.asker...)
	return g.Service.Cancel(ctx, r.ID)
}

func (g *guardedJobs) Retry(ctx context.Context, id string, secrets []byte) (queue.Record, error) {
	r, err := g.Show(ctx, id)
	if err == nil {
		err = g.door.takesJobs()
	}
	if err != nil {
		return queue.Record{}, err
	}
	var task bytes.Buffer
	if err := g.Fetch(ctx, r.ID, queue.TaskFile, &task); err != nil {
		return queue.Record{}, err
	}
	if err := g.door.queue.executor.Accept(ctx, &queue.Submission{ID: r.ID, Task: task.Bytes(), Secrets: secrets}); err != nil {
		return queue.Record{}, err
	}
	r, err = g.Service.Retry(ctx, r.ID, secrets)
	if err == nil {
		g.door.auditJob("retry", r, g.asker...)
	}
	return r, err
}
