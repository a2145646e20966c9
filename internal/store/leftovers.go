package store

import (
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
	// taken holds those that have left byName and are yet to be adopted or removed.
	taken sync.Map
}

type leftoverKey struct{ dir, nameHash string }

// Sweep finds what dead jobs left in a directory, and removes what cannot be resumed.
func (d *Dest) Sweep(path string) {
	_, _ = d.names(path, true, func(string) error { return nil }) // a drop box cannot be listed
}

// sweep removes a staged file of a dead job, unless it is noted for resuming, or with note can be.
func (d *Dest) sweep(dir *directory, name string, owner stagingOwner, note bool) {
	if !d.spec.Writes() {
		return
	}
	item, err := lookAt(dir.fd, name)
	if err != nil || d.sweepForShards(dir, name, owner, item, note) {
		return
	}
	note = note && strings.HasSuffix(name, dataSuffix) && item.Size >= resumable && abandoned(name, owner, item, adoptionPatience)
	if d.leftovers.keeps(dir.path, name, note) || !abandoned(name, owner, item, foreignPatience) {
		return
	}
	if strings.HasSuffix(name, journalSuffix) {
		if _, err := lookAt(dir.fd, name[:len(name)-len(journalSuffix)]+dataSuffix); err == nil {
			return // it goes with its file
		}
	}
	if item.Kind == job.Dir {
		removeProbeDir(dir.fd, name)
	} else if !d.leftovers.isTaken(name) {
		d.dropLeftover(job.Join(dir.path, name), name)
	}
}

// keeps reports whether a name is among the leftovers, after adding it if asked to.
func (l *leftovers) keeps(dir, name string, add bool) bool {
	key := leftoverKey{dir, nameHashIn(name)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Contains(l.byName[key], name) {
		return true
	} else if !add || len(l.byName) == maxLeftovers {
		return false
	} else if l.byName == nil {
		l.byName = make(map[leftoverKey][]string)
	}
	l.byName[key] = append(l.byName[key], name)
	return true
}

// isTaken is true for such a file's journal too.
func (l *leftovers) isTaken(name string) bool {
	_, taken := l.taken.Load(name[:len(name)-len(dataSuffix)] + dataSuffix)
	return taken
}

// eachLeftover takes an entry's leftovers, and keeps each from sweeps until use has dealt with it.
func (d *Dest) eachLeftover(e *job.Entry, use func(name string)) {
	for _, name := range d.takeLeftovers(e) {
		use(name)
		d.leftovers.taken.Delete(name)
	}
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
	for _, name := range l.byName[key] {
		l.taken.Store(name, true)
	}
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
	d.eachLeftover(e, func(name string) { d.dropLeftover(e.Path, name) })
}

func (d *Dest) dropLeftover(beside, name string) {
	d.changed.Store(true)
	if strings.HasSuffix(name, dataSuffix) {
		d.Drop(Parked{beside, journalName(name)})
	}
	d.Drop(Parked{beside, name})
}

// Resume adopts what a dead job has staged of this version of a file, and removes
// its other attempts. It returns nil, or the file and the ranges that may be
// right already. Nothing in them is to be trusted unchecked.
func (d *Dest) Resume(e *job.Entry) (staged Staged, kept ranges.Set) {
	d.eachLeftover(e, func(name string) {
		var f *stagedFile
		if staged == nil && e.Kind == job.File && sameVersion(name, d.stagedAs(e)) {
			f = d.adopt(e, name)
		}
		if f != nil {
			staged, kept = f, f.writtenRanges()
		} else {
			d.dropLeftover(e.Path, name)
		}
	})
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
		forsaken.Delete(name)
		f.name, f.volume, f.hasJournal = own, d.volumeOf(dir), renameAt(dir.fd, journalName(name), journalName(own)) == nil
		d.Drop(Parked{e.Path, journalName(name)})
		if item, err := lookAt(dir.fd, own); err != nil || !adoptable(item) {
			return errDiscarded
		}
		_ = chmodAt(dir.fd, own, 0o600) // it may have been sealed
		return f.takeStock(dir)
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

// adoptable is false for another user's file, even for root: that user could change it after its check.
func adoptable(item *Item) bool { return item.Kind == job.File && item.Names == 1 && item.mine() }

// takeStock opens an adopted file, and finds the ranges that are worth checking.
func (f *stagedFile) takeStock(dir *directory) error {
	if err := f.reopen(); err != nil {
		return err
	}
	have, err := statOpen(f.fd)
	if err != nil || !adoptable(&have) {
		return errDiscarded
	}
	// The cache may hold pages that failed to reach storage, and that no flush would write again.
	if f.dest.needsFlush(f.volume) {
		if err := f.flush(); err != nil {
			return err
		}
		dropCached(f.fd)
	}
	// Storage knows best what is there, if it can tell holes at all.
	size := f.entry.Size
	kept := dataIn(f.fd, ranges.Range{End: min(have.Size, size)}, keptGap)
	if flushed := readJournal(dir.fd, f.name, size); flushed != nil && kept.Len() == size {
		kept = coarsen(flushed, keptGap)
	}
	f.unwritten = kept.Complement(size)
	return uninterrupted(func() error { return unix.Ftruncate(f.fd, size) })
}

// DropLeftovers sweeps away those that no file has claimed, in the directories that the job covers whole.
func (d *Dest) DropLeftovers(covers func(dir string) bool) {
	l := &d.leftovers
	l.mu.Lock()
	unclaimed := l.byName
	l.byName = nil
	l.mu.Unlock()
	for key, names := range unclaimed {
		if !covers(key.dir) {
			continue
		}
		_ = d.dirs.with(key.dir, func(dir *directory) error {
			for _, name := range names {
				owner, _ := parseStagingName(dir.id, name)
				d.sweep(dir, name, owner, false)
			}
			return nil
		})
	}
}

// Leave is Discard, unless enough has been written for a rerun to carry on.
func (f *stagedFile) Leave() {
	if f.writtenRanges().Len() < resumable || f.Checkpoint() != nil {
		f.Discard()
		return
	}
	_ = f.endJournal(false)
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
	noteForsaken(p.Name, d.change(p.Path, func(dir *directory, _ string) error {
		ownerless := disowned(dir.id, p.Name)
		noteForsaken(journalName(p.Name), renameAt(dir.fd, journalName(p.Name), journalName(ownerless)))
		return renameAt(dir.fd, p.Name, ownerless)
	}))
}

// leftover describes a staged file for `haul clean`, and removes it if its job is dead.
func (s *scanner) leftover(dir *directory, name string, owner stagingOwner) *Item {
	path := job.Join(dir.path, name)
	item, err := lookAt(dir.fd, name)
	if err != nil {
		return nil // its job has just published it
	}
	item.Path, item.Leftover = path, job.InUse
	if owner.ofShards() && item.mine() {
		err = s.shardLeftover(dir, name, item)
	} else if abandoned(name, owner, item, foreignPatience) {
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
