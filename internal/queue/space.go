package queue

import (
	"cmp"
	"context"
	"os"
	"slices"

	"haul/internal/job"
	"haul/internal/wording"
)

// This file keeps one user's tasks and lists from filling a directory that all users share.

const (
	// maxUserBytes bounds the tasks and lists of one user's jobs, with those in the history.
	maxUserBytes = 1 << 30
	// smallJob is the size up to which a job is taken without a look at the user's others.
	smallJob = 16 << 10
)

// awaitUpload lets a user send one list at a time, since a list is counted only once it is whole. The caller must call done.
func (q *Queue) awaitUpload(ctx context.Context, user string) (done func(), err error) {
	known, _ := q.uploads.LoadOrStore(user, make(chan struct{}, 1))
	turn := known.(chan struct{})
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// sizeOf is 0 for a file that is missing.
func (st store) sizeOf(id string, file File) int64 {
	info, err := os.Stat(st.path(jobsDir, id, string(file)))
	if err != nil {
		return 0
	}
	return info.Size()
}

// makeSpace removes the oldest lists in a user's history until a new job fits. If that would not be enough,
// it removes nothing and refuses the job. The caller holds q.admitting.
func (q *Queue) makeSpace(wanted revision) error {
	st := q.store
	used := st.sizeOf(wanted.id, TaskFile) + st.sizeOf(wanted.id, ListFile)
	if used <= smallJob || q.options.IsPersonal {
		return nil
	}
	heads, err := st.allHeads()
	if err != nil {
		return err
	}
	var ended []revision
	var removable int64
	for _, head := range heads {
		if head.owner != wanted.owner {
			continue
		}
		listSize := st.sizeOf(head.id, ListFile)
		used += st.sizeOf(head.id, TaskFile) + listSize
		if head.isHistory && listSize > 0 {
			ended = append(ended, head)
			removable += listSize
		}
	}
	if used-removable > maxUserBytes {
		return &job.Error{
			Code: job.ErrFailed, Cause: "the lists and operands of your jobs would take more than " + wording.Size(maxUserBytes),
			Remedy: "wait for one with a long list to end, or cancel one",
		}
	}
	slices.SortFunc(ended, func(a, b revision) int { return cmp.Compare(a.written, b.written) })
	for i := 0; used > maxUserBytes && i < len(ended); i++ {
		used -= st.sizeOf(ended[i].id, ListFile)
		if err := os.Remove(st.path(jobsDir, ended[i].id, string(ListFile))); err != nil && !isGone(err) {
			return err
		}
	}
	return nil
}
