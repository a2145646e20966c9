package queue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/wording"
)

// The most bytes that the parts of a Submission may have.
const (
	MaxName    = 255
	MaxTask    = 4 << 20
	MaxSecrets = 64 << 10
	MaxList    = 256 << 20
)

// Submit builds the job's directory aside, gives it its id, claims the job's name, and publishes the head.
// A crash before the last step leaves no job.
func (v view) Submit(ctx context.Context, sub Submission) (Record, bool, error) {
	q := v.queue
	if err := v.check(sub); err != nil {
		return Record{}, false, err
	}
	if sub.List != nil {
		done, err := q.awaitUpload(ctx, v.user)
		if err != nil {
			return Record{}, false, err
		}
		defer done()
	}
	scratch := q.store.scratchPath()
	defer func() { _ = os.RemoveAll(scratch) }()
	s, err := v.build(scratch, sub)
	if err != nil {
		return Record{}, false, storeFailure(err)
	}
	err = renameDir(scratch, q.store.path(jobsDir, sub.ID))
	if err != nil && !errors.Is(err, fs.ErrExist) && !isGone(err) {
		return Record{}, false, storeFailure(err)
	}
	id, isNew, err := q.publish(ctx, s)
	if err != nil {
		return Record{}, false, storeFailure(err)
	}
	if isNew {
		q.announce(s, "")
		return s.Record, true, nil
	}
	return v.repeated(id, s)
}

func (v view) check(sub Submission) error {
	switch {
	case v.isOperator:
		return job.Usage("the operator cannot submit a job", "submit it as a user")
	case !isID(sub.ID):
		return job.Usage("the job's id is malformed", "use up to 32 lower-case letters and digits")
	case len(sub.Name) > MaxName:
		return job.Usage(fmt.Sprintf("the job's name is longer than %d bytes", MaxName), "choose a shorter one")
	case len(sub.Task) > MaxTask:
		return job.Usage("the job's operands and options take more than "+wording.Size(MaxTask), "split it into several jobs")
	case sub.Patience < 0:
		return job.Usage("the time for which the job may wait is negative", "give a positive one")
	case len(sub.Notify) > 0 && !v.queue.options.IsPersonal:
		return job.Usage("a job on a server cannot name a program to run", "ask the server's operator to set one for all jobs")
	}
	return checkSecrets(sub.Secrets)
}

func checkSecrets(secrets []byte) error {
	if len(secrets) > MaxSecrets {
		return job.Usage("the job's credentials take more than "+wording.Size(MaxSecrets), "split it into several jobs")
	}
	return nil
}

// storeFailure explains an error of the file system. Errors that are meant for users pass unchanged.
func storeFailure(err error) error {
	_, isOfPath := errors.AsType[*fs.PathError](err)
	_, isOfRename := errors.AsType[*os.LinkError](err)
	if !isOfPath && !isOfRename {
		return err
	}
	return &job.Error{Code: job.ErrFailed, Cause: "cannot store the job: " + err.Error(), Remedy: "check that the directory for jobs is writable and has room"}
}

// build writes all of a new job into dir, and flushes it.
func (v view) build(dir string, sub Submission) (*stored, error) {
	q := v.queue
	patience := q.settings.Load().Patience
	s := &stored{
		Record: Record{
			ID: sub.ID, Name: sub.Name, User: v.user, Scope: v.scope,
			Command: shorten(sub.Command), Source: shorten(sub.Source), Dest: shorten(sub.Dest),
			IsPinned: sub.IsPinned, Submitted: time.Now(),
		},
		TaskSum: xxh3.Hash(sub.Task), Notify: sub.Notify, Patience: cmp.Or(sub.Patience, patience),
	}
	if sub.IsPinned {
		s.Record.Node = q.Node()
	}
	s.enqueue(sub.Secrets, "submitted")
	if s.Patience > patience && !q.options.IsPersonal {
		s.Patience = patience
		s.note("this server lets a job wait for no more than " + wording.Duration(patience))
	}
	if err := os.Mkdir(dir, dirMode); err != nil {
		return nil, err
	}
	if _, err := writeFlushed(filepath.Join(dir, string(TaskFile)), bytes.NewReader(sub.Task)); err != nil {
		return nil, err
	}
	listSum := sha256.New()
	if sub.List != nil {
		size, err := writeFlushed(filepath.Join(dir, string(ListFile)), io.TeeReader(io.LimitReader(sub.List, MaxList+1), listSum))
		if err != nil {
			return nil, err
		}
		if size > MaxList {
			return nil, job.Usage("the job's list of files is larger than "+wording.Size(MaxList), "split it into several jobs")
		}
		s.ListSize = size
	}
	s.Fingerprint = hashKey(v.user, v.scope, sub.Name, sub.Command, sub.Source, sub.Dest, string(sub.Task), string(listSum.Sum(nil)), s.Record.Node)
	if err := touch(filepath.Join(dir, unpublishedHead)); err != nil {
		return nil, err
	}
	return s, q.store.writeRecord(filepath.Join(dir, newRevision(s, 0).String()), s)
}

// publish makes a job of the directory that has s's id. An earlier submission of the same job may have built that directory.
// If the id or the name belongs to a job already, publish returns that job's id.
func (q *Queue) publish(ctx context.Context, s *stored) (id string, isNew bool, err error) {
	id = s.Record.ID
	names, revisions, err := q.store.contents(id)
	if err != nil || !slices.Contains(names, unpublishedHead) || len(revisions) != 1 {
		return id, false, err
	}
	first := revisions[0]
	built, err := q.store.read(first, withoutEvents)
	if err != nil || built.Fingerprint != s.Fingerprint {
		return id, false, nil
	}
	// This does nothing once the job is published.
	defer q.store.discard(first, q.store.path(jobsDir, id, unpublishedHead)) //nolint:errcheck // The sweep tries again.
	if err := flushDir(q.store.path(jobsDir)); err != nil {
		return id, false, err
	}
	if s.Record.Name != "" {
		if holder, err := q.store.claimName(ctx, s.Record); err != nil || holder != id {
			return holder, false, err
		}
	}
	q.admitting.Lock()
	defer q.admitting.Unlock()
	if isUnpublished, err := exists(q.store.path(jobsDir, id), unpublishedHead); !isUnpublished {
		return id, false, err
	}
	if err := q.checkRoom(first.owner); err != nil {
		return id, false, err
	}
	if err := q.makeSpace(first); err != nil {
		return id, false, err
	}
	err = q.store.moveHead(q.store.path(jobsDir, id, unpublishedHead), first)
	if errors.Is(err, errConflict) {
		return id, false, nil
	}
	return id, err == nil, err
}

// repeated answers a submission whose id or name belongs to the job with this id.
func (v view) repeated(id string, wanted *stored) (Record, bool, error) {
	s, head, err := v.load(id)
	if errors.Is(err, job.ErrNoSource) && wanted.Record.Name != "" { // A rival has taken the name over.
		s, head, err = v.load(wanted.Record.Name)
	}
	switch {
	case errors.Is(err, job.ErrNoSource):
		return Record{}, false, job.Usage("the id "+wanted.Record.ID+" cannot be used", "submit the job again")
	case err != nil:
		return Record{}, false, err
	case s.Fingerprint != wanted.Fingerprint:
		name := job.Printable(cmp.Or(s.Record.Name, id))
		return Record{}, false, job.Usage(
			fmt.Sprintf("you have a job %s already (%s), with other operands or options", name, s.Record.ID), "give this job another name")
	}
	// The first submitter may not have got as far as this flush.
	return v.queue.store.current(s), false, flushDir(v.queue.store.path(head.dir()))
}

// checkRoom refuses one more unfinished job if that would exceed a limit. The caller holds q.admitting.
func (q *Queue) checkRoom(owner string) error {
	heads, err := q.store.heads(activeDir)
	if err != nil {
		return err
	}
	var all, own int
	for _, head := range heads {
		if head.state.HasEnded() {
			continue
		}
		all++
		if head.owner == owner {
			own++
		}
	}
	switch limits := q.settings.Load(); {
	case own >= limits.UnfinishedPerUser:
		cause := fmt.Sprintf("you have %s, and may have no more", wording.Plural(int64(own), "unfinished job"))
		return &job.Error{Code: job.ErrFailed, Cause: cause, Remedy: "wait for one to end, or cancel one"}
	case all >= limits.Unfinished:
		return &job.Error{Code: job.ErrFailed, Cause: "the queue is full", Remedy: "try again when some jobs have ended"}
	}
	return nil
}
