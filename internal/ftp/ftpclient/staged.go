package ftpclient

import (
	"errors"
	"slices"
	"sync"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
)

const (
	// resumable is the least that is worth leaving on the server for a rerun.
	resumable = 1 << 20
	// maxLeftovers bounds those that a job keeps in mind.
	maxLeftovers = 100_000
)

// staged is a file under its temporary name on the server. One goroutine at a time has it.
type staged struct {
	dest  *Dest
	entry *job.Entry
	name  store.ForeignName
	// begun says that the server may have some of it, and whole that it has been checked.
	begun, whole bool
}

var errSymlink = &job.Error{Code: job.ErrFailed, Cause: "FTP cannot make a symlink", Remedy: "copy what it points to with -L, or exclude it"}

// Stage begins a new version of e, without a word to the server yet.
func (d *Dest) Stage(e *job.Entry) (store.Staged, error) {
	if e.Kind != job.File {
		return nil, errSymlink
	} else if err := d.checkWritable(e.Path); err != nil {
		return nil, err
	}
	return &staged{dest: d, entry: e, name: store.NewForeignName(d.stagedAs(e))}, nil
}

// stagedAs keeps what was sent in blocks, and may have gaps, from passing for the first part of a stream.
func (d *Dest) stagedAs(e *job.Entry) *job.Entry {
	_, name := d.split(e.Path)
	as := &job.Entry{Path: name, Size: e.Size, ModTime: e.ModTime}
	if d.server.takesBlocks() {
		as.Size = ^as.Size
	}
	return as
}

func (f *staged) parked() store.Parked { return store.Parked{Path: f.entry.Path, Name: string(f.name)} }
func (f *staged) file() string         { return f.dest.locate(f.parked().Where()) }

var errCarried = errors.New("a file on an FTP server is written only by its carrier")

func (*staged) WriteAt([]byte, int64) error                { return errCarried }
func (*staged) Zero(ranges.Range) error                    { return errCarried }
func (*staged) CopyFrom(store.Reader, []byte, int64) error { return errCarried }
func (*staged) Open() (store.Reader, error)                { return nil, errCarried }
func (*staged) Checkpoint() error                          { return nil }

// Contents lends the source's file, which is what has been sent.
func (f *staged) Contents(use func(fileset.Contents)) {
	if file := f.dest.openOrigin(f.entry.Path, f.entry.Size, f.entry.ModTime); file != nil {
		defer file.Close()
		use(file)
	}
}

// Seal sends an empty file, which the carrier is not given.
func (f *staged) Seal() error {
	if f.whole {
		return nil
	} else if f.entry.Size > 0 {
		return errCarried
	}
	return (&upload{staged: f, step: blockSize}).run(f.dest.job)
}

func (f *staged) Discard() {
	if f.begun {
		f.begun = false
		f.dest.Drop(f.parked())
	}
}

func (f *staged) Leave() {
	if f.begun {
		f.dest.Leave(f.parked(), f.entry.Size)
	}
}

// Drop removes a staged file. What cannot be removed now is swept by the next job.
func (d *Dest) Drop(p store.Parked) {
	if _, err := d.ask(d.life, "DELE "+d.locate(p.Where())); err != nil {
		store.ForeignName(p.Name).Forsake()
	}
	d.catalog.remove(d.split(p.Where()))
}

// Leave is Drop, unless the file is large enough for a rerun to take it up.
func (d *Dest) Leave(p store.Parked, size int64) {
	if size < resumable {
		d.Drop(p)
	} else {
		store.ForeignName(p.Name).Forsake()
	}
}

// leftovers are the staged files of dead jobs, by directory.
type leftovers struct {
	mu    sync.Mutex
	count int
	byDir map[string][]leftover
}

type leftover struct {
	name store.ForeignName
	// removable is false for one from another host that may only be resting.
	removable bool
	isDir     bool
}

func (l *leftovers) note(dir string, n *node) {
	name := store.ForeignName(n.Name)
	adoptable, removable := name.Abandoned(n.Time)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byDir == nil {
		l.byDir = make(map[string][]leftover)
	}
	if adoptable && l.count < maxLeftovers {
		l.count, l.byDir[dir] = l.count+1, append(l.byDir[dir], leftover{name, removable, n.Kind == job.Dir})
	}
}

func (l *leftovers) take(dir string, chosen func(leftover) bool) (taken []leftover) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byDir[dir]) > 0 {
		l.byDir[dir] = slices.DeleteFunc(l.byDir[dir], func(one leftover) bool {
			if !chosen(one) {
				return false
			}
			taken = append(taken, one)
			return true
		})
	}
	return taken
}

func (d *Dest) dropLeftovers(dir string, chosen func(leftover) bool) {
	for _, l := range d.leftovers.take(dir, chosen) {
		at := job.Join(dir, string(l.name))
		if !l.isDir {
			d.Drop(store.Parked{Path: at, Name: string(l.name)})
			continue
		}
		// It was for trying names, and is as good as empty. The next job tries again.
		_, _ = d.Names(at, func(name string) error { return d.Remove(job.Join(at, name), job.Dir) })
		_ = d.Remove(at, job.Dir)
	}
}

// Forget removes what dead jobs have staged for an entry.
func (d *Dest) Forget(e *job.Entry) {
	dir, _ := job.Split(e.Path)
	d.dropLeftovers(dir, func(l leftover) bool {
		file, _ := l.name.IsFor(d.stagedAs(e))
		return file
	})
}

// Resume adopts what a dead job has staged of this version of a file. The carrier finds out how much that is.
func (d *Dest) Resume(e *job.Entry) (store.Staged, ranges.Set) {
	dir, _ := job.Split(e.Path)
	defer d.Forget(e)
	found := false
	for _, l := range d.leftovers.take(dir, func(l leftover) bool {
		_, version := l.name.IsFor(d.stagedAs(e))
		version, found = version && !found, found || version
		return version
	}) {
		// Of two jobs that try at once, the rename chooses one.
		f := &staged{dest: d, entry: e, name: store.NewForeignName(d.stagedAs(e)), begun: true}
		if d.rename(job.Join(dir, string(l.name)), f.parked().Where()) == nil {
			return f, nil
		}
	}
	return nil, nil
}

// DropLeftovers removes those that no file has claimed, in the directories that the job covers whole.
func (d *Dest) DropLeftovers(covers func(dir string) bool) {
	var dirs []string
	d.leftovers.mu.Lock()
	for dir := range d.leftovers.byDir {
		dirs = append(dirs, dir)
	}
	d.leftovers.mu.Unlock()
	for _, dir := range dirs {
		if covers(dir) {
			d.dropLeftovers(dir, func(l leftover) bool { return l.removable })
		}
	}
}
