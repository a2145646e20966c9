package queue

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"haul/internal/async"
)

const (
	sweepEvery = time.Hour
	// leftoverAge is the age at which an unfinished submission counts as abandoned. It is far more than clocks differ.
	leftoverAge = 24 * time.Hour
)

// keepSweeping removes old jobs, and what crashes have left, until ctx or repeat ends. Only the end of ctx cuts a sweep short.
func (q *Queue) keepSweeping(ctx, repeat context.Context) {
	for {
		q.problem(q.store.sweep(ctx, q.settings.Load().History))
		if async.Sleep(repeat, min(sweepEvery, max(q.settings.Load().History, time.Second))) != nil {
			return
		}
	}
}

func (st store) sweep(ctx context.Context, keep time.Duration) error {
	heads, err := st.allHeads()
	if err != nil {
		return err
	}
	ids, err := readNames(st.path(jobsDir))
	failures := []error{err}
	for _, id := range ids {
		if ctx.Err() != nil {
			return nil
		}
		switch head, ok := heads[id]; {
		case !ok:
			failures = append(failures, st.sweepHeadless(id))
		case head.isHistory && head.age() > keep:
			failures = append(failures, st.discard(head, st.headPath(head)))
		}
	}
	names, err := readNames(st.path(scratchDir))
	for _, name := range names {
		seconds, _, _ := strings.Cut(name, ".")
		if made, err := strconv.ParseInt(seconds, 10, 64); err == nil && time.Since(time.Unix(made, 0)) > leftoverAge {
			failures = append(failures, os.RemoveAll(st.path(scratchDir, name)))
		}
	}
	return errors.Join(append(failures, err)...)
}

// sweepHeadless removes a job whose submission or removal was cut short.
func (st store) sweepHeadless(id string) error {
	names, revisions, err := st.contents(id)
	switch {
	case err != nil || len(revisions) == 0:
		return nil
	case slices.Contains(names, discardedHead):
		return st.discard(revisions[0], st.path(jobsDir, id, discardedHead))
	case slices.Contains(names, unpublishedHead) && revisions[0].age() > leftoverAge:
		return st.discard(revisions[0], st.path(jobsDir, id, unpublishedHead))
	}
	return nil
}

// discard removes a job, provided that its head is still at headPath and that this haul can read it.
func (st store) discard(r revision, headPath string) error {
	s, err := st.read(r, withoutEvents)
	if err == nil {
		err = os.Rename(headPath, st.path(jobsDir, r.id, discardedHead))
	}
	if err == nil && s.Record.Name != "" {
		err = st.dropName(s.Record, r.id)
	}
	if err == nil {
		err = st.removeDir(st.path(jobsDir, r.id))
	}
	if isGone(err) {
		return nil
	}
	return err
}

// removeDir renames a directory before it empties it, so that nobody sees it half removed.
func (st store) removeDir(path string) error {
	scratch := st.scratchPath()
	if err := renameDir(path, scratch); err != nil {
		return err
	}
	_ = os.RemoveAll(scratch) // The sweep tries again. NFS keeps a file for as long as it is open.
	return nil
}
