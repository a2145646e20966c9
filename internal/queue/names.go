package queue

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"haul/internal/async"
)

// A job's name is claimed by a directory that holds one empty file, which is named by the job's id.
// Only one of two renames to that directory's name succeeds, and removing a claim cannot remove a later job's.

// rivalGrace is how long a submission waits for another one, which has claimed the same name, before it takes that one for dead.
const rivalGrace = 5 * time.Second

func (st store) namePath(r Record) string { return st.path(namesDir, hashKey(r.User, r.Scope, r.Name)) }

// named returns the id that has claimed r's name among the jobs of its user and scope.
func (st store) named(r Record) (string, error) {
	ids, err := readNames(st.namePath(r))
	if err != nil && !isGone(err) {
		return "", err
	}
	if i := slices.IndexFunc(ids, isID); i >= 0 {
		return ids[i], nil
	}
	return "", errNoJob
}

// claimName returns r's id if the name is now r's, and else the id of the job that has it.
func (st store) claimName(ctx context.Context, r Record) (string, error) {
	claim := st.scratchPath()
	defer func() { _ = os.RemoveAll(claim) }()
	if err := os.Mkdir(claim, dirMode); err != nil {
		return "", err
	}
	if err := errors.Join(touch(filepath.Join(claim, r.ID)), flushDir(claim)); err != nil {
		return "", err
	}
	for began := time.Now(); ; {
		renameErr := renameDir(claim, st.namePath(r))
		if renameErr != nil && !errors.Is(renameErr, fs.ErrExist) && !isGone(renameErr) {
			return "", renameErr
		}
		holder, err := st.named(r)
		if holder == r.ID {
			return holder, flushDir(st.path(namesDir))
		}
		if err == nil {
			if _, err = st.head(holder); err == nil {
				return holder, nil
			}
		}
		if !errors.Is(err, errNoJob) {
			return "", err
		}
		if time.Since(began) > 3*rivalGrace {
			return "", renameErr
		}
		if holder != "" {
			if err := st.freeName(r, holder, time.Since(began) > rivalGrace); err != nil {
				return "", err
			}
		}
		if err := async.Sleep(ctx, 10*time.Millisecond); err != nil {
			return "", err
		}
	}
}

// freeName takes r's name from a holder that is not a published job. If the holder may still be published, that needs force.
func (st store) freeName(r Record, holder string, force bool) error {
	names, revisions, err := st.contents(holder)
	switch {
	case isGone(err) || slices.Contains(names, discardedHead):
		return st.dropName(r, holder)
	case force && slices.Contains(names, unpublishedHead) && len(revisions) > 0:
		return st.discard(revisions[0], st.path(jobsDir, holder, unpublishedHead))
	}
	return err
}

func (st store) dropName(r Record, id string) error {
	dir := st.namePath(r)
	if err := os.Remove(filepath.Join(dir, id)); err != nil && !isGone(err) {
		return err
	}
	_ = os.Remove(dir) // This fails if another job has claimed the name since.
	return nil
}
