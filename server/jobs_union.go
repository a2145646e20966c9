package server

import (
	"context"
	"errors"
	"io"
	"slices"

	"haul/internal/job"
	"haul/internal/queue"
)

// queueUnion shows the queues of one or more servers as one. Some of them may share a queue.
type queueUnion []queue.Service

// Submit leaves it to a server to refuse, as the operator has no jobs.
func (u queueUnion) Submit(ctx context.Context, s queue.Submission) (queue.Record, bool, error) {
	return u[0].Submit(ctx, s)
}

func (u queueUnion) List(ctx context.Context, each func(queue.Record) error) error {
	var all []queue.Record
	seen := make(map[string]bool)
	for _, q := range u {
		err := q.List(ctx, func(r queue.Record) error {
			if !seen[r.ID] {
				seen[r.ID] = true
				all = append(all, r)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	slices.SortStableFunc(all, func(a, b queue.Record) int { return a.Submitted.Compare(b.Submitted) })
	for _, r := range all {
		if err := each(r); err != nil {
			return err
		}
	}
	return nil
}

// find returns the queue that has a job, and the job's record.
func (u queueUnion) find(ctx context.Context, id string) (holder queue.Service, found queue.Record, missing error) {
	for _, q := range u {
		r, err := q.Show(ctx, id)
		switch {
		case errors.Is(err, job.ErrNoSource):
			missing = err
		case err != nil:
			return nil, found, err
		case holder == nil:
			holder, found = q, r
		case r.ID != found.ID:
			return nil, queue.Record{}, job.Usage("several servers have a job named "+job.Printable(id), "give the job's id")
		}
	}
	if holder == nil {
		return nil, found, missing
	}
	return holder, found, nil
}

func (u queueUnion) Show(ctx context.Context, id string) (queue.Record, error) {
	_, r, err := u.find(ctx, id)
	return r, err
}

func (u queueUnion) Follow(ctx context.Context, id string, each func(queue.Record) error) error {
	q, r, err := u.find(ctx, id)
	if err != nil {
		return err
	}
	return q.Follow(ctx, r.ID, each)
}

func (u queueUnion) Cancel(ctx context.Context, id string) (queue.Record, error) {
	q, r, err := u.find(ctx, id)
	if err != nil {
		return r, err
	}
	return q.Cancel(ctx, r.ID)
}

func (u queueUnion) Retry(ctx context.Context, id string, secrets []byte) (queue.Record, error) {
	q, r, err := u.find(ctx, id)
	if err != nil {
		return r, err
	}
	return q.Retry(ctx, r.ID, secrets)
}

func (u queueUnion) Fetch(ctx context.Context, id string, file queue.File, w io.Writer) error {
	q, r, err := u.find(ctx, id)
	if err != nil {
		return err
	}
	return q.Fetch(ctx, r.ID, file, w)
}
