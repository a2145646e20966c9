package swap

import (
	"cmp"
	"errors"
	"io/fs"
	"sync"

	"haul/fileset"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// notYetError is the path of a file that has not arrived, or may yet be listed.
type notYetError string

func (n notYetError) Error() string { return "not yet arrived: " + string(n) }

// errNotBeforeEnd means that the answer is known only at the end of the job.
const errNotBeforeEnd notYetError = ""

// failedMemberError is a path that will not have the source's version.
type failedMemberError string

func (f failedMemberError) Error() string { return "failed: " + string(f) }

var errUnsettled = errors.New("a file of the set has not settled")

// isPendingError reports whether opening a member has failed because the job has not copied it yet, or will not.
func isPendingError(err error) bool {
	_, notYet := errors.AsType[notYetError](err)
	_, memberFailed := errors.AsType[failedMemberError](err)
	return notYet || memberFailed || isSkipped(err) || errors.Is(err, errUnsettled)
}

// pendingTree is the destination as it will be once all held files are committed, and all deletions and
// links are made. It is a fileset.Tree, whose calls fail with the errors above where that cannot be told.
type pendingTree struct {
	env *engine.Receiving
	// atEnd says that no file is under way, and that nothing more will be listed.
	atEnd   bool
	current storage.Tree
	listed  *listedFiles

	// mu lets the goroutines of one walk share roots, held and the engine's Listing.
	mu    sync.Mutex
	roots *rootTable
	held  *heldFiles
}

func (t *pendingTree) Locate(path string) (string, error) { return t.current.Locate(path) }

// Open follows symlinks as the job will leave them. Each of them must have arrived.
func (t *pendingTree) Open(path string) (fileset.File, error) {
	hops, err := t.listed.resolve(path)
	for i := 0; i < len(hops) && err == nil; i++ {
		path, err = t.currentPath(hops[i])
	}
	if err != nil {
		return nil, err
	}
	return t.current.Open(path)
}

func (t *pendingTree) List(dir string, each func(name string, isDir bool) error) error {
	if !t.atEnd {
		return errNotBeforeEnd
	}
	if anyFailed, err := t.env.Ledger.AnyFailedIn(dir); anyFailed || err != nil {
		return cmp.Or[error](err, failedMemberError(dir))
	}
	if anySkipped, err := t.env.Ledger.AnySkippedIn(dir); anySkipped || err != nil {
		return cmp.Or[error](err, skippedError("a file in "+dir))
	}
	return t.current.List(dir, func(name string, isDir bool) error {
		if fileState, _, err := t.env.Ledger.Get(job.Join(dir, name)); fileState == listing.StateToDelete || err != nil {
			return err
		}
		return each(name, isDir)
	})
}

// currentPath returns the path under which the contents that a path will have can be read now.
func (t *pendingTree) currentPath(path string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fileState, detail, err := t.env.Ledger.Get(path)
	switch {
	case err != nil:
		return "", err
	case fileState == listing.StateFailed || fileState == listing.StateRefused:
		return "", failedMemberError(path)
	case fileState == listing.StateWaiting:
		return "", errUnsettled
	case fileState == listing.StateSkipped:
		return "", skippedError(path)
	case fileState == listing.StateToDelete:
		return "", fs.ErrNotExist
	case fileState == listing.StateUnderWay:
		return "", notYetError(path)
	case fileState == listing.StateLate && !t.atEnd:
		return "", errNotBeforeEnd
	case fileState == listing.StateLate:
		return t.currentPathOfLate(path, detail)
	case fileState == listing.StateHeld:
		return t.held.hiddenPathAt(detail)
	case t.roots.isWithdrawn(path):
		return t.roots.byPath[path].withdrawn.HiddenPath(), nil
	}
	if name, err := t.env.Listing.Name(path); err != nil || !name.IsListed() && !t.env.Listing.Complete {
		return "", cmp.Or[error](err, notYetError(path))
	}
	return path, nil
}

// firstNameOf returns the file that a path will be linked to at the end of the job, or else the path itself.
func (t *pendingTree) firstNameOf(path string) (string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fileState, detail, err := t.env.Ledger.Get(path)
	if fileState != listing.StateLate || err != nil {
		return path, err
	}
	first, err := t.env.Listing.FirstName(detail)
	return cmp.Or(first, path), err
}

// currentPathOfLate is currentPath for a file that gets its name at the end of the job, as the further name of a hard link does.
func (t *pendingTree) currentPathOfLate(path string, detail int64) (string, error) {
	first, err := t.env.Listing.FirstName(detail)
	if first == "" || err != nil {
		return path, err
	}
	fileState, offset, err := t.env.Ledger.Get(first)
	switch {
	case err != nil || fileState == listing.StateFailed:
		return "", cmp.Or[error](err, failedMemberError(path))
	case fileState == listing.StateWaiting:
		return "", errUnsettled
	case fileState == listing.StateHeld:
		return t.held.hiddenPathAt(offset)
	}
	return first, nil
}
