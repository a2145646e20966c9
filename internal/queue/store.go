package queue

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"haul/internal/job"
)

// The directories of a store.
const (
	jobsDir    = "jobs"
	activeDir  = "active"
	historyDir = "history"
	namesDir   = "names"
	runnersDir = "runners"
	scratchDir = "scratch"
)

// A job's head lies in the job's own directory, under one of these names, before and after the job's life.
const (
	unpublishedHead = "unpublished"
	discardedHead   = "discarded"
)

var (
	errNoJob = errors.New("no such job")
	// errConflict says that another writer has changed the job first.
	errConflict = errors.New("the job has changed meanwhile")
	// errUnchanged is how a change declines to be made.
	errUnchanged = errors.New("the job needs no change")
)

// store keeps the jobs in a directory, without locks.
//
// A job's file is never changed. Each change writes a new revision, and an empty file, the head, names the current one.
// A writer commits by renaming the head from the revision that it has read to the one that it has written. That fails if another
// writer came first. The file server decides this, so it holds whatever a node has cached, and however long a writer was stopped.
type store struct{ dir string }

func (st store) path(parts ...string) string { return filepath.Join(st.dir, filepath.Join(parts...)) }

func (st store) headPath(r revision) string   { return st.path(r.dir(), r.String()) }
func (st store) recordPath(r revision) string { return st.path(jobsDir, r.id, r.String()) }

// scratchPath returns a new name for something that is being built or removed. The name begins with the time.
func (st store) scratchPath() string {
	return st.path(scratchDir, fmt.Sprintf("%d.%s", time.Now().Unix(), NewID()))
}

func (st store) prepare() error {
	// The last directory shows that all are there and flushed.
	if _, err := os.Stat(st.path(scratchDir)); err == nil {
		return nil
	}
	for _, name := range []string{jobsDir, activeDir, historyDir, namesDir, runnersDir} {
		if err := os.MkdirAll(st.path(name), dirMode); err != nil {
			return err
		}
	}
	if err := flushDir(st.dir); err != nil {
		return err
	}
	// The directories above may be new too. Those that this account cannot open are not.
	for dir := st.dir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		_ = flushDir(filepath.Dir(dir))
	}
	return os.MkdirAll(st.path(scratchDir), dirMode)
}

// heads returns the current revision of each job in these directories, by id. A job that is changed meanwhile may be missing.
func (st store) heads(dirs ...string) (map[string]revision, error) {
	heads := map[string]revision{}
	for _, dir := range dirs {
		names, err := readNames(st.path(dir))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if r, ok := parseRevision(name); ok && r.serial >= heads[r.id].serial {
				heads[r.id] = r
			}
		}
	}
	return heads, nil
}

// allHeads reads the active jobs twice, so that a job is not missed because it was changed during one reading.
func (st store) allHeads() (map[string]revision, error) {
	return st.heads(activeDir, historyDir, activeDir)
}

// contents returns the names in a job's directory, and the revisions among them.
func (st store) contents(id string) (names []string, revisions []revision, err error) {
	names, err = readNames(st.path(jobsDir, id))
	for _, name := range names {
		if r, ok := parseRevision(name); ok && r.id == id {
			revisions = append(revisions, r)
		}
	}
	return names, revisions, err
}

// head returns a job's current revision.
func (st store) head(id string) (revision, error) {
	var before []string
	for unchanged := 0; unchanged < 3; unchanged++ {
		names, revisions, err := st.contents(id)
		if isGone(err) || slices.Contains(names, unpublishedHead) || slices.Contains(names, discardedHead) {
			return revision{}, errNoJob
		}
		if err != nil {
			return revision{}, err
		}
		for _, r := range revisions {
			if isHead, err := exists(st.path(r.dir()), r.String()); isHead || err != nil {
				return r, err
			}
		}
		// The head has moved on since the listing, unless the listing stays the same.
		if !slices.Equal(names, before) {
			before, unchanged = names, 0
		}
	}
	return st.searchHead(id)
}

// searchHead finds the head of a job that has lost its file.
func (st store) searchHead(id string) (revision, error) {
	heads, err := st.allHeads()
	r, ok := heads[id]
	if err == nil && !ok {
		err = errNoJob
	}
	return r, err
}

// read returns one revision. If that has been replaced meanwhile, the error is one for isGone.
func (st store) read(r revision, d detail) (*stored, error) {
	data, err := os.ReadFile(st.recordPath(r))
	if err != nil {
		return nil, err
	}
	s, err := decodeJob(data, d)
	if err == nil && (s.Record.ID != r.id || hashKey(s.Record.User) != r.owner) {
		err = errDamaged
	}
	if err != nil {
		return nil, &unreadableError{r.id, err}
	}
	return s, nil
}

// load returns the current revision of a job, beginning its search at r.
func (st store) load(r revision, d detail) (*stored, revision, error) {
	for {
		s, err := st.read(r, d)
		if !isGone(err) {
			return s, r, err
		}
		next, err := st.head(r.id)
		if err != nil {
			return nil, r, err
		}
		if next == r {
			return nil, r, &unreadableError{r.id, errors.New("its file is missing")}
		}
		r = next
	}
}

// update applies a change to a job and stores the result. It calls change again if another writer came first.
// If change fails, update returns its error together with the job.
func (st store) update(id string, change func(*stored) error) (*stored, error) {
	for {
		head, err := st.head(id)
		if err != nil {
			return nil, err
		}
		s, head, err := st.load(head, withEvents)
		if err != nil {
			return nil, err
		}
		if err := change(s); err != nil {
			return s, err
		}
		if err := st.commit(head, s); !errors.Is(err, errConflict) {
			return s, err
		}
	}
}

func (st store) writeRecord(path string, s *stored) error {
	data, err := encodeJob(*s)
	if err == nil {
		_, err = writeFlushed(path, bytes.NewReader(data))
	}
	if err != nil {
		return err
	}
	return flushDir(filepath.Dir(path))
}

func (st store) commit(old revision, s *stored) error {
	next := newRevision(s, old.serial+1)
	if err := st.writeRecord(st.recordPath(next), s); err != nil {
		if isGone(err) { // A writer that came first has removed the file.
			return errConflict
		}
		return err
	}
	err := st.moveHead(st.headPath(old), next)
	if errors.Is(err, errConflict) {
		_ = os.Remove(st.recordPath(next))
	}
	if err != nil {
		return err
	}
	// This also removes what killed writers have left. A revision with a higher serial is another writer's work in progress.
	_, revisions, _ := st.contents(next.id)
	for _, r := range revisions {
		if r.serial <= next.serial && r != next {
			_ = os.Remove(st.recordPath(r))
		}
	}
	return nil
}

// moveHead makes a revision the current one, on stable storage, provided that the head is still at from.
func (st store) moveHead(from string, to revision) error {
	err := os.Rename(from, st.headPath(to))
	if isGone(err) {
		// NFS repeats a request whose answer was lost, and the repeat fails although the first has worked.
		var hasMoved bool
		hasMoved, err = exists(st.path(to.dir()), to.String())
		if err == nil && !hasMoved {
			return errConflict
		}
	}
	if err != nil {
		return err
	}
	return flushDir(st.path(to.dir()))
}

// unreadableError is that of a job whose file is damaged, or of an unknown version.
type unreadableError struct {
	id    string
	cause error
}

func (e *unreadableError) Error() string { return e.Unwrap().Error() }

func (e *unreadableError) Unwrap() error {
	return &job.Error{
		Code:   job.ErrFailed,
		Cause:  fmt.Sprintf("job %s is left alone, because %v", e.id, e.cause),
		Remedy: "use the haul that wrote it, or submit the job again under another name",
	}
}
