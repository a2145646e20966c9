package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"time"

	"haul/internal/async"
	"haul/internal/job"
)

const (
	// followEvery is the time between two looks at a job that is followed or cancelled.
	followEvery = 200 * time.Millisecond
	// listReaders is how many files List reads at once, which hides the round trips of NFS.
	listReaders = 16
	// maxEndings bounds a job's file if the job is retried again and again while its credentials cannot be ended.
	maxEndings = 16
)

// view is a Service for one user, or for the operator.
type view struct {
	queue       *Queue
	user, scope string
	isOperator  bool
}

// sees returns the test for the jobs that the view may know of.
func (v view) sees() func(revision) bool {
	owner, scope := hashKey(v.user), hashKey(v.scope)
	return func(r revision) bool { return v.isOperator || r.owner == owner && (v.scope == "" || r.scope == scope) }
}

func notFound(id string) error {
	return &job.Error{Code: job.ErrNoSource, Path: shorten(id), Cause: "there is no such job", Remedy: "list the jobs to see their ids and names"}
}

// load finds a job by its id, or else by its name.
func (v view) load(idOrName string) (*stored, revision, error) {
	head, err := v.headOf(idOrName)
	if errors.Is(err, errNoJob) {
		var id string
		if id, err = v.named(idOrName); err == nil {
			head, err = v.headOf(id)
		}
	}
	var s *stored
	if err == nil {
		s, head, err = v.queue.store.load(head, withEvents)
	}
	if errors.Is(err, errNoJob) {
		err = notFound(idOrName)
	}
	return s, head, err
}

func (v view) headOf(id string) (revision, error) {
	if !isID(id) {
		return revision{}, errNoJob
	}
	head, err := v.queue.store.head(id)
	if err == nil && !v.sees()(head) {
		return revision{}, errNoJob
	}
	return head, err
}

// named prefers the view's own name to those of the other scopes and users that it sees.
func (v view) named(name string) (string, error) {
	id, err := v.queue.store.named(Record{User: v.user, Scope: v.scope, Name: name})
	if !errors.Is(err, errNoJob) || v.scope != "" {
		return id, err
	}
	records, err := v.records(context.Background())
	records = slices.DeleteFunc(records, func(r *Record) bool { return r.Name != name || name == "" })
	switch {
	case err != nil:
		return "", err
	case len(records) == 0:
		return "", errNoJob
	case len(records) > 1:
		return "", job.Usage(fmt.Sprintf("%d jobs are named %s", len(records), job.Printable(name)), "give the job's id")
	}
	return records[0].ID, nil
}

func (v view) List(ctx context.Context, each func(Record) error) error {
	records, err := v.records(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(records, func(a, b *Record) int { return cmp.Or(a.Submitted.Compare(b.Submitted), cmp.Compare(a.ID, b.ID)) })
	for _, r := range records {
		if err := each(*r); err != nil {
			return err
		}
	}
	return nil
}

// records returns the jobs that the view sees, without their events. It reports and leaves out those that are unreadable.
func (v view) records(ctx context.Context) ([]*Record, error) {
	st := v.queue.store
	all, err := st.allHeads()
	if err != nil {
		return nil, err
	}
	var heads []revision
	sees := v.sees()
	for _, head := range all {
		if sees(head) {
			heads = append(heads, head)
		}
	}
	records := make([]*Record, len(heads))
	async.Each(len(heads), listReaders, func(i int) {
		if ctx.Err() != nil {
			return
		}
		s, _, err := st.load(heads[i], withoutEvents)
		if err == nil {
			r := st.current(s)
			r.Events = nil
			records[i] = &r
		} else if !errors.Is(err, errNoJob) {
			v.queue.problem(err)
		}
	})
	return slices.DeleteFunc(records, func(r *Record) bool { return r == nil }), ctx.Err()
}

func (v view) Show(_ context.Context, id string) (Record, error) {
	s, _, err := v.load(id)
	if err != nil {
		return Record{}, err
	}
	return v.queue.store.current(s), nil
}

func (v view) Follow(ctx context.Context, id string, each func(Record) error) error {
	var last Record
	for {
		r, err := v.Show(ctx, id)
		if err == nil && !reflect.DeepEqual(r, last) {
			err = each(r)
		}
		if err != nil || r.State.HasEnded() {
			return err
		}
		id, last = r.ID, r
		if err := async.Sleep(ctx, followEvery); err != nil {
			return err
		}
	}
}

// Cancel asks the job's runner to stop, and watches that runner's lease, so that it also works if no runner is left.
// If the attempt takes longer to stop than a lease lasts, the job is returned before its end.
func (v view) Cancel(ctx context.Context, id string) (Record, error) {
	q := v.queue
	s, _, err := v.load(id)
	if err != nil {
		return Record{}, err
	}
	id = s.Record.ID
	s, err = q.update(id, func(s *stored) error { return s.cancel(v.isOperator) })
	q.wake.Raise()
	leases := q.newLeaseWatch()
	for began := time.Now(); err == nil || errors.Is(err, errUnchanged); {
		if !s.IsCancelling || time.Since(began) > leaseTime+leaseHeldFor {
			return q.store.current(s), nil
		}
		if leases.isDead(s.Holder) {
			s, err = q.takeFrom(id, s.Holder)
		} else if err = async.Sleep(ctx, followEvery); err == nil {
			s, _, err = v.load(id)
		}
	}
	return Record{}, storeFailure(err)
}

func (v view) Retry(_ context.Context, id string, secrets []byte) (Record, error) {
	q := v.queue
	if err := checkSecrets(secrets); err != nil {
		return Record{}, err
	}
	s, head, err := v.load(id)
	if err != nil {
		return Record{}, err
	}
	q.admitting.Lock()
	defer q.admitting.Unlock()
	s, err = q.update(s.Record.ID, func(s *stored) error {
		switch r := s.Record; {
		case !r.State.HasEnded():
			return job.Usage(fmt.Sprintf("job %s is still %s", r.ID, r.State), "wait for its end, or cancel it")
		case r.State == Succeeded:
			return job.Usage(fmt.Sprintf("job %s has succeeded, so there is nothing to retry", r.ID), "submit a new job to copy again")
		case len(s.Endings) >= maxEndings:
			return job.Usage(fmt.Sprintf("job %s has been retried too often in a short time", r.ID), "try again in an hour")
		}
		hasFailedList, err := exists(q.store.path(jobsDir, head.id), string(FailedFile))
		if err != nil {
			return err
		}
		s.retry(secrets, hasFailedList, v.isOperator)
		return q.checkRoom(head.owner)
	})
	if err != nil {
		return Record{}, storeFailure(err)
	}
	return s.Record, nil
}

func (v view) Fetch(_ context.Context, id string, file File, w io.Writer) error {
	if !slices.Contains([]File{TaskFile, ListFile, FailedFile, ManifestFile}, file) {
		return job.Usage("a job has no file called "+job.Printable(shorten(string(file))), "ask for task, list, failed or manifest")
	}
	s, _, err := v.load(id)
	if err != nil {
		return err
	}
	f, err := os.Open(v.queue.store.path(jobsDir, s.Record.ID, string(file)))
	if isGone(err) {
		return &job.Error{Code: job.ErrNoSource, Path: id, Cause: fmt.Sprintf("the job has no %s file", file)}
	}
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(w, f)
	return err
}
