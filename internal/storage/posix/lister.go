package posix

import (
	"cmp"
	"encoding/binary"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// lister lists a destination's directories. A job asks for one up to three times: for leftovers, for old roots and
// for extras. So the first listing is kept, and answers again for as long as the directory's change time proves it right.
// A change by this job ends that too, as it could hide one by somebody else. A lister is safe for concurrent use.
type lister struct {
	tree   *destTree
	syncer *syncer
	// shelf learns from listFirst which files are shelved, and list leaves those out.
	shelf *shelf

	// mu guards the rest.
	mu sync.Mutex
	// kept has, for a directory's path, the Version that was listed and the batchRef of its last batch.
	kept spill.LazyTable
	// A record of batches has the batchRef of its directory's previous batch, and then names that each follow a slash.
	batches spill.Log
	// record is the buffer in which a batch is encoded.
	record []byte
}

// batchRef is one more than the offset of a record in lister.batches.
type batchRef uint64

const noBatch batchRef = 0

const batchRefSize = 8

func (l *lister) close() {
	l.kept.Close()
	l.batches.Close()
}

// listFirst calls hidden for the staging names in a directory, and keeps all its names for list if it can.
func (l *lister) listFirst(path string, hidden func(dir *directory, name string)) error {
	return l.tree.dirs.with(path, func(dir *directory) error {
		keeps := l.showsChanges(dir)
		listing, err := l.open(dir)
		if err != nil {
			return err
		}
		defer listing.Close()
		last := noBatch
		for names := range listing.batches {
			if keeps {
				last, keeps = l.keepBatch(last, names)
			}
			for _, name := range names {
				if staging.IsName(dir.id, name) {
					hidden(dir, name)
				}
				l.shelf.notice(path, name)
			}
		}
		if keeps && listing.err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			_ = l.kept.Put(path, spill.Value{dir.version, uint64(last)}) // Without it the directory is read again.
		}
		return listing.err
	})
}

// list calls hidden for the staging names that a directory has now, and each for
// the other names. It returns the first error of each as it is.
func (l *lister) list(path string, each func(name string) error, hidden func(dir *directory, name string)) error {
	var eachErr error
	err := l.tree.dirs.with(path, func(dir *directory) error {
		visit := func(name string) bool {
			if staging.IsName(dir.id, name) {
				hidden(dir, name)
			} else if !l.shelf.has(path, name) {
				eachErr = each(name)
			}
			return eachErr == nil
		}
		if last, isCurrent := l.current(dir); isCurrent {
			return l.replay(last, visit)
		}
		listing, err := l.open(dir)
		if err != nil {
			return err
		}
		defer listing.Close()
		listing.names(visit)
		return listing.err
	})
	return cmp.Or(l.tree.fail(path, "read the directory", err), eachErr)
}

func (l *lister) open(dir *directory) (*listing, error) {
	opened, err := openListing(dir.fd, ".")
	if isErrno(err, unix.EACCES) && l.tree.spec.Delete && l.tree.spec.Writes() {
		l.tree.makeWritable(dir.path)
		return openListing(dir.fd, ".")
	}
	return opened, err
}

// showsChanges reports whether any change to a directory's names from now on is sure to leave it with another
// Version than it was opened with. If it has another one already, current finds that they differ.
func (l *lister) showsChanges(dir *directory) bool {
	fs, opened := l.syncer.volumeOf(dir), storage.Info{ChangeTime: dir.changed}
	if fs.class == sharedStorage { // Another host's clock may have set the time, so only a long wait shows that its tick is over.
		return fs.datesNames && !opened.MayBeUnsynced()
	}
	return fs.datesNames && opened.Final()
}

// keepBatch reports false if there is no room for the names.
func (l *lister) keepBatch(previous batchRef, names []string) (batchRef, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record = binary.BigEndian.AppendUint64(l.record[:0], uint64(previous))
	for _, name := range names {
		l.record = append(append(l.record, '/'), name...)
	}
	offset, err := l.batches.Append(l.record)
	return batchRef(offset + 1), err == nil
}

// current returns the last batch of a directory's kept listing, unless there is none or the directory has changed since.
func (l *lister) current(dir *directory) (last batchRef, isCurrent bool) {
	l.mu.Lock()
	kept, found, err := l.kept.Get(dir.path)
	l.mu.Unlock()
	if !found || err != nil {
		return noBatch, false
	}
	now, err := statOpen(dir.fd)
	return batchRef(kept[1]), err == nil && now.Version() == kept[0]
}

// replay visits the names of a kept listing until visit returns false.
func (l *lister) replay(last batchRef, visit func(name string) bool) error {
	for last != noBatch {
		names, previous, err := l.batchAt(last)
		if err != nil { // It is fatal, so that no caller takes the directory for one that nobody can list.
			return storage.Fatal(job.AsError(err))
		}
		for name := range strings.SplitSeq(names, "/") {
			if !visit(name) {
				return nil
			}
		}
		last = previous
	}
	return nil
}

// batchAt returns the names of a batch, with slashes between them.
func (l *lister) batchAt(ref batchRef) (names string, previous batchRef, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record, _, err := l.batches.At(int64(ref - 1))
	if err != nil {
		return "", noBatch, err
	}
	return string(record[batchRefSize+len("/"):]), batchRef(binary.BigEndian.Uint64(record)), nil
}
