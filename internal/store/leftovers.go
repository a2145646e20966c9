package store

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/ranges"
)

const (
	// resumable is the least that is worth checking instead of sending again.
	resumable = 1 << 20
	// maxLeftovers bounds those that a job keeps in mind. It removes any more.
	maxLeftovers = 100_000
)

// leftovers are the staged files of dead jobs that this one may carry on.
type leftovers struct {
	mu sync.Mutex
	// byName is keyed by a directory and the hash of a final name.
	byName map[leftoverKey][]string
	// closed says that none will be adopted any more.
	closed bool
}

type leftoverKey struct{ dir, nameHash string }

// sweep removes a staged file of a dead job, or notes it if it may be resumed.
func (d *Dest) sweep(dir *directory, name string, owner stagingOwner) {
	if !d.spec.Writes() {
		return
	}
	item, err := lookAt(dir.fd, name)
	if err != nil || d.noteLeftover(dir, name, owner, item) || !abandoned(name, owner, item, foreignPatience) {
		return
	}
	if strings.HasSuffix(name, journalSuffix) {
		if _, err := lookAt(dir.fd, name[:len(name)-len(journalSuffix)]+dataSuffix); err == nil {
			return // it goes with its file
		}
	}
	_ = removeStaged(dir.fd, name, item) // it is tried again by the next job
}

func removeStaged(dir int, name string, item *Item) error {
	if item.Kind == job.Dir {
		removeProbeDir(dir, name)
		return nil
	}
	if strings.HasSuffix(name, dataSuffix) {
		_ = removeUnnoticed(dir, journalName(name)) // most have none
	}
	return removeUnnoticed(dir, name)
}

func (d *Dest) noteLeftover(dir *directory, name string, owner stagingOwner, item *Item) bool {
	if !strings.HasSuffix(name, dataSuffix) || item.Size < resumable || !abandoned(name, owner, item, adoptionPatience) {
		return false
	}
	l, key := &d.leftovers, leftoverKey{dir.path, nameHashIn(name)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.byName[key], name) {
		return true
	} else if l.closed || len(l.byName) == maxLeftovers {
		return false
	} else if l.byName == nil {
		l.byName = make(map[leftoverKey][]string)
	}
	l.byName[key] = append(l.byName[key], name)
	return true
}

func (d *Dest) takeLeftovers(e *job.Entry) []string {
	l := &d.leftovers
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byName) == 0 {
		return nil
	}
	dir, _ := job.Split(e.Path)
	key := leftoverKey{dir, nameHashIn(stagingName(fileID{}, d.stagedAs(e), dataSuffix))}
	defer delete(l.byName, key)
	return l.byName[key]
}

// stagedAs is an entry under the name that it takes at the destination.
func (d *Dest) stagedAs(e *job.Entry) *job.Entry {
	if d.renamed == "" {
		return e
	}
	return &job.Entry{Path: d.renamed, Size: e.Size, ModTime: e.ModTime}
}

// Forget removes what dead jobs have staged for an entry.
func (d *Dest) Forget(e *job.Entry) {
	for _, name := range d.takeLeftovers(e) {
		d.dropLeftover(e.Path, name)
	}
}

func (d *Dest) dropLeftover(beside, name string) {
	d.Drop(Parked{beside, journalName(name)})
	d.Drop(Parked{beside, name})
}

// Resume adopts what a dead job has staged of this version of a file, and removes
// its other attempts. It returns nil, or the file and the ranges that may be
// right already. Nothing in them is to be trusted unchecked.
func (d *Dest) Resume(e *job.Entry) (staged Staged, kept ranges.Set) {
	for _, name := range d.takeLeftovers(e) {
		var f *stagedFile
		if staged == nil && e.Kind == job.File && sameVersion(name, d.stagedAs(e)) {
			f = d.adopt(e, name)
		}
		if f != nil {
			staged, kept = f, f.writtenRanges()
		} else {
			d.dropLeftover(e.Path, name)
		}
	}
	return staged, kept
}

func (d *Dest) adopt(e *job.Entry, name string) *stagedFile {
	f := &stagedFile{dest: d, entry: e, fd: -1, resumed: true}
	d.changed.Store(true)
	err := d.change(e.Path, func(dir *directory, _ string) error {
		// Of two jobs that try at once, the rename chooses one.
		own := stagingName(dir.id, d.stagedAs(e), dataSuffix)
		if err := renameAt(dir.fd, name, own); err != nil {
			return err
		}
		f.name, f.volume, f.hasJournal = own, d.volumeOf(dir), renameAt(dir.fd, journalName(name), journalName(own)) == nil
		if item, err := lookAt(dir.fd, own); err != nil || item.Kind != job.File || item.Names != 1 {
			return errDiscarded
		}
		_ = chmodAt(dir.fd, own, 0o600) // it may have been sealed
		if err := f.reopen(); err != nil {
			return err
		}
		// Unless its process alone died, only what was flushed is there. Storage knows best what that is.
		have, err := statOpen(f.fd)
		kept := dataIn(f.fd, ranges.Range{End: min(have.Size, e.Size)}, keptGap)
		if flushed := readJournal(dir.fd, own, e.Size); flushed != nil && kept.Len() == e.Size {
			kept = flushed
		}
		f.unwritten = kept.Complement(e.Size)
		return errors.Join(err, unix.Ftruncate(f.fd, e.Size))
	})
	if err == nil && !f.held {
		err = f.close()
	}
	if err != nil {
		if f.name != "" {
			f.Discard()
		}
		return nil
	}
	return f
}

// DropLeftovers removes those that no file has claimed, in the directories that
// the job covers whole. Later listings remove any that they find.
func (d *Dest) DropLeftovers(covers func(dir string) bool) {
	l := &d.leftovers
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for key, names := range l.byName {
		if covers(key.dir) {
			for _, name := range names {
				d.dropLeftover(job.Join(key.dir, name), name)
			}
			delete(l.byName, key)
		}
	}
}

// Leave is Discard, unless enough has been written for a rerun to carry on.
func (f *stagedFile) Leave() {
	if f.writtenRanges().Len() < resumable || f.Checkpoint() != nil {
		f.Discard()
		return
	}
	f.endJournal(false)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.discarded {
		f.discarded = true
		_ = f.close() // a rerun checks what is there
		f.dest.Leave(Parked{f.entry.Path, f.name}, f.entry.Size)
	}
}

// Leave is Drop, unless the file is large enough for a rerun to take it up. It
// then belongs to no process, so that a rerun need not wait for this one to end.
func (d *Dest) Leave(p Parked, size int64) {
	if size < resumable {
		d.Drop(p)
		return
	}
	_ = d.change(p.Path, func(dir *directory, _ string) error { // or else it is taken up once this process has ended
		ownerless := disowned(dir.id, p.Name)
		_ = renameAt(dir.fd, journalName(p.Name), journalName(ownerless))
		return renameAt(dir.fd, p.Name, ownerless)
	})
}

// leftover describes a staged file for `haul clean`, and removes it if its job is dead.
func (s *scanner) leftover(dir *directory, name string, owner stagingOwner) *Item {
	path := job.Join(dir.path, name)
	item, err := lookAt(dir.fd, name)
	if err != nil {
		return nil // its job has just published it
	}
	item.Path, item.Leftover = path, job.InUse
	if abandoned(name, owner, item, foreignPatience) {
		item.Leftover = job.Abandoned
		if !s.spec.DryRun && item.Kind == job.Dir {
			removeProbeDir(dir.fd, name)
		} else if !s.spec.DryRun {
			err = removeUnnoticed(dir.fd, name)
		}
	}
	if err != nil && !isAny(err, unix.ENOENT) {
		return unreadable(path, "remove it", err)
	}
	return item
}

// These are how long a file staged on another host, whose owner cannot be asked,
// must lie untouched before it is removed, and before a job for the same version takes it up.
const (
	foreignPatience  = 24 * time.Hour
	adoptionPatience = 5 * time.Minute
)
