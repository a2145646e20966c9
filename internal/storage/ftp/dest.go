package ftp

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"haul/internal/job"
	"haul/internal/storage"
)

// Dest is a tree on a server that a job writes or compares. It is a storage.WriteFS.
// Its methods but Begin and Close are safe for concurrent use.
type Dest struct {
	*Client
	spec   *job.Spec
	notice func(path, text string)
	// originals may be nil.
	originals storage.Originals

	// top is the directory on the server. renamed, if set, is the name that the job's one file takes there.
	top, renamed       string
	topExists, madeTop bool
	// wholeTop says that most of the top's files will be looked at.
	wholeTop bool

	catalog catalog
	listing singleflight.Group
	// troubles has the directories that could not be listed, and flaws those whose listing may lack names.
	troubles, flaws sync.Map
	// blank has the directories that were listed as empty, as some drop boxes are whatever they hold.
	blank     sync.Map
	leftovers leftovers
	stamps    stamps
	trials    trials
	room      room
	changed   changedDirs
	heartbeat *heartbeat
	// silent maps the heartbeat of another host's job to a function that reports whether it has stopped.
	silent sync.Map
	// toldNoSize says that the server has not answered SIZE for a file that it has just taken.
	toldNoSize atomic.Bool

	// uploads counts the calls of Upload that run.
	uploads atomic.Int32
}

// OpenDest implements storage.Backend. FTP has nothing that only a privileged job may do.
func (c *Client) OpenDest(_ context.Context, spec *job.Spec, _ bool) (storage.WriteFS, error) {
	d := &Dest{Client: c, spec: spec}
	d.heartbeat = newHeartbeat(d)
	return d, nil
}

// UseOriginals implements storage.OriginalsUser. Without it, the roots of sets are read back from the server.
func (d *Dest) UseOriginals(originals storage.Originals) { d.originals = originals }

// Close releases the destination, after its job has ended.
func (d *Dest) Close() {
	d.heartbeat.close()
	d.changed.close()
	d.catalog.close()
}

// TimeResolution is what MFMT and MDTM carry.
func (d *Dest) TimeResolution(context.Context, *storage.Info) time.Duration { return time.Second }

// Caps says that the destination streams.
func (d *Dest) Caps() storage.Caps { return d.caps() }

// Optional has what a server can do without haul.
func (d *Dest) Optional() storage.Optional {
	return storage.Optional{Resumer: d, Prober: d, Refresher: d, TopChecker: d, Marker: d, Swapper: d, Locker: d}
}

// Begin finds or makes the destination directory.
func (d *Dest) Begin(ctx context.Context, origins []job.Origin, notice func(path, text string)) (err error) {
	d.notice = notice
	d.top, d.wholeTop = d.absolute(d.spec.Dest), d.spec.TopName(0, origins[0].Dir) == "." && !d.spec.Selected && d.spec.Sets == nil
	if err := d.checkName(d.top); err != nil {
		return err
	}
	entry, err := d.enter(ctx, d.top)
	last := d.spec.Dest[strings.LastIndexByte(d.spec.Dest, '/')+1:]
	if err == nil && !entry.ok() && len(origins) == 1 && !origins[0].Dir && !slices.Contains([]string{"", ".", ".."}, last) {
		d.top, d.renamed = path.Dir(d.top), path.Base(d.top)
		entry, err = d.enter(ctx, d.top)
	}
	if d.topExists = entry.ok(); err == nil && !d.topExists {
		err = d.makeTop(ctx, entry)
	}
	if err == nil && d.topExists {
		err = d.checkOperand(ctx, d.top)
	}
	if err != nil {
		return d.explain(d.top, "reach the destination", err)
	}
	d.heartbeat.start(ctx)
	return nil
}

func (d *Dest) enter(ctx context.Context, dir string) (reply, error) {
	replies, err := d.ask(ctx, "CWD "+dir)
	if err != nil {
		return reply{}, err
	}
	return replies[0], nil
}

func (d *Dest) makeTop(ctx context.Context, entry reply) error {
	if n, _ := d.lookThrough(ctx, d.top); n != nil && n.Kind == job.File {
		return &job.Error{Code: job.ErrUsage, Path: d.URL + d.top, Cause: "the destination is not a directory", Remedy: "name a directory"}
	} else if !d.spec.Writes() && absent(entry) {
		return nil
	} else if !d.spec.Writes() {
		return entry
	}
	commands := []string{"MKD " + d.top, "CWD " + d.top}
	for dir := path.Dir(d.top); dir != "/"; dir = path.Dir(dir) {
		if entry, err := d.enter(ctx, dir); err != nil {
			return err
		} else if entry.ok() {
			break
		}
		commands = slices.Insert(commands, 0, "MKD "+dir)
	}
	replies, err := d.ask(ctx, commands...)
	if err != nil {
		return err
	}
	if d.topExists = replies[len(replies)-1].ok(); d.topExists {
		d.madeTop = replies[len(replies)-2].ok()
		return nil
	}
	refusal := replies[slices.IndexFunc(replies, func(r reply) bool { return !r.ok() })]
	return &job.Error{Code: job.ErrRefused, Path: d.URL + d.top, Cause: "cannot make the destination: " + refusal.Error(),
		Remedy: "check the path, which begins at the server's top, and what the login may do there"}
}

// split returns the directory of a job's path, and the name that it has there.
func (d *Dest) split(at string) (dir, name string) {
	dir, name = job.Split(at)
	if d.renamed != "" && name != "." && name != asideName(d.renamed) && !isStagingName(name) {
		name = d.renamed
	}
	return dir, name
}

func (d *Dest) locate(at string) string {
	dir, name := d.split(at)
	return path.Join(d.top, dir, name)
}

// load puts a directory into the catalog, once. It never lists through a symlink.
func (d *Dest) load(ctx context.Context, dir string) (exists bool, err error) {
	if d.catalog.isComplete(dir) {
		return true, nil
	}
	if n, err := d.find(ctx, dir); err != nil || n == nil || n.Kind != job.Dir {
		return false, err
	}
	_, err, _ = d.listing.Do(dir, func() (any, error) {
		if trouble, known := d.troubles.Load(dir); known {
			return nil, trouble.(error)
		}
		err := d.read(ctx, dir)
		if err != nil && !errors.Is(err, errInterrupted) {
			d.troubles.Store(dir, err)
		}
		return nil, err
	})
	return true, err
}

func (d *Dest) read(ctx context.Context, dir string) error {
	if d.catalog.isComplete(dir) {
		return nil
	}
	l, err := d.list(ctx, d.locate(dir), "")
	if err != nil {
		return err
	}
	defer l.close()
	if flaw := l.flawError(); flaw != nil {
		d.flaws.Store(dir, flaw)
	}
	if l.nodes.End() == 0 && !d.madeTop {
		d.blank.Store(dir, true)
	}
	err = l.batches(func(batch []*node) error {
		if err := d.markShadowed(ctx, d.locate(dir), l, batch); err != nil {
			return err
		}
		if dir != "." || d.wholeTop {
			if err := d.refine(ctx, d.locate(dir), batch); err != nil {
				return err
			}
		}
		for _, n := range batch {
			if n.Followed && d.spec.Writes() { // Nothing is written or deleted through it.
				n.Kind, n.Size = job.Symlink, 0
			}
			if d.catalog.put(dir, n); d.spec.Writes() && n.Kind != job.Symlink && isStagingName(n.name()) {
				d.leftovers.note(dir, n)
			}
		}
		return nil
	})
	if err == nil {
		d.catalog.markComplete(dir)
	}
	return err
}

// find returns nil if nothing has this path.
func (d *Dest) find(ctx context.Context, at string) (*node, error) {
	if at == "." && d.topExists {
		return &node{Name: []byte("."), Kind: job.Dir, Mode: -1}, nil
	} else if at == "." {
		return nil, nil
	}
	dir, name := d.split(at)
	exists, listErr := d.load(ctx, dir)
	if !exists || storage.IsFatal(listErr) {
		return nil, listErr
	}
	n, err := d.catalog.get(dir, name)
	if flaw, _ := d.flaws.Load(dir); flaw == errTruncated && !strings.HasPrefix(name, ownPrefix) {
		listErr = errTruncated
	}
	switch {
	case n != nil && n.Shadowed:
	case n != nil && (n.Rough || n.Size < 0):
		err = cmp.Or(err, d.refine(ctx, d.locate(dir), []*node{n}))
	case n == nil && err == nil && listErr != nil: // A drop box cannot be listed, nor all of a very large directory.
		if n, err = d.look(ctx, d.locate(at)); n != nil {
			d.catalog.put(dir, n)
		} else if absent(err) {
			err = nil
		}
	}
	if n != nil && n.Shadowed {
		return nil, errShadowed
	}
	return n, d.explain(d.locate(at), "look it up", err)
}

// mayHide reports whether a directory may hold names that no listing has shown.
func (d *Dest) mayHide(dir string) bool {
	_, unlisted := d.troubles.Load(dir)
	_, blank := d.blank.Load(dir)
	flaw, _ := d.flaws.Load(dir)
	return unlisted || blank || flaw == errTruncated
}

// Stat describes what is at a path, or returns nil if nothing is.
func (d *Dest) Stat(ctx context.Context, at string) (*storage.Info, error) {
	n, err := d.find(ctx, at)
	if n == nil || err != nil {
		return nil, err
	}
	if n.Kind == job.Dir && !d.spec.Writes() {
		// The job looks up many directories at once, and then their files in turn. A job that writes has FindLeftovers read them.
		_, _ = d.load(ctx, at) // The lookups of its files meet the same error.
	}
	item := n.item(at)
	if n.Resolved {
		item.Target = relativeWithin(d.top, d.locate(at), item.Target)
	}
	return item, nil
}

// Open sends no command.
func (d *Dest) Open(ctx context.Context, have *storage.Info) (storage.Reader, error) {
	return d.newReader(ctx, d.locate(have.Path), have)
}

// FindLeftovers finds what dead jobs left in a directory.
func (d *Dest) FindLeftovers(ctx context.Context, dir string) { _, _ = d.load(ctx, dir) } // a drop box cannot be listed

// List calls each for the names in a directory, but those of staged files and of old versions set aside, until it fails.
func (d *Dest) List(ctx context.Context, dir string, each func(name string) error) error {
	if _, err := d.load(ctx, dir); err != nil {
		return err
	}
	readErr, eachErr := d.catalog.each(dir, func(n *node) error {
		if isStagingName(n.name()) || strings.HasPrefix(n.name(), asidePrefix) {
			return nil
		}
		return each(n.name())
	})
	if flaw, flawed := d.flaws.Load(dir); flawed && readErr == nil {
		readErr = flaw.(error)
	}
	return cmp.Or(eachErr, readErr)
}

// Mkdir makes e a directory that the job can write to, in place of have, which may be nil.
func (d *Dest) Mkdir(ctx context.Context, e *job.Entry, have *storage.Info) (made bool, err error) {
	file := d.locate(e.Path)
	if have != nil && have.Kind == job.Dir {
		return false, d.reuseDir(ctx, e.Path, have)
	} else if err := d.admitNow(ctx, e.Path, job.Dir); err != nil {
		return false, err
	}
	if have != nil {
		if err := d.Remove(ctx, e.Path, have.Kind); err != nil {
			return false, err
		}
	}
	replies, err := d.ask(ctx, "MKD "+file, "CWD "+file)
	if err == nil && !replies[0].ok() && !replies[1].ok() {
		err = replies[0]
	}
	if err != nil {
		return false, d.explain(file, "make the directory", err)
	}
	if made = replies[0].ok(); made {
		d.catalog.markComplete(e.Path)
	}
	dir, name := d.split(e.Path)
	d.catalog.put(dir, &node{Name: []byte(name), Kind: job.Dir, Mode: -1, Origin: []byte(e.Path)})
	d.changed.note(e.Path)
	return made, nil
}

// reuseDir readies a directory that the server has already.
func (d *Dest) reuseDir(ctx context.Context, at string, have *storage.Info) error {
	if at == "." {
		return d.unlock(ctx, at, have)
	}
	if err := d.checkExisting(ctx, at, job.Dir); err != nil {
		return err
	}
	dir, name := d.split(at)
	n, err := d.catalog.get(dir, name)
	if n == nil || err != nil {
		return err
	}
	n.Origin = []byte(at)
	d.catalog.put(dir, n)
	return d.unlock(ctx, at, have)
}

var errStagingName = errors.New("haul keeps this name for its own unfinished files at the destination; rename it")

// Remove removes a file, or a directory that is empty. What is gone already has been removed.
func (d *Dest) Remove(ctx context.Context, at string, kind job.Kind) error {
	ctx = d.life
	file, command := d.locate(at), "DELE "
	if err := d.checkExisting(ctx, at, kind); err != nil {
		return err
	}
	if kind == job.Dir {
		command = "RMD "
		d.dropLeftovers(ctx, at, func(l leftover) bool { return l.old })
	}
	replies, err := d.ask(ctx, command+file)
	if err == nil && !replies[0].ok() {
		if _, lookErr := d.look(ctx, file); !absent(replies[0]) || !absent(lookErr) {
			err = replies[0]
		}
	}
	if err == nil {
		d.catalog.remove(d.split(at))
	}
	return d.explain(file, "delete it", err)
}

// SameName tries two names in an empty directory, unless the listing shows both.
func (d *Dest) SameName(ctx context.Context, dir, a, b string) (bool, error) {
	first, errA := d.find(ctx, job.Join(dir, a))
	second, errB := d.find(ctx, job.Join(dir, b))
	bothListed := first != nil && second != nil && !d.mayHide(dir)
	if err := cmp.Or(errA, errB); err != nil || bothListed || !d.spec.Writes() || d.checkName(a) != nil || d.checkName(b) != nil {
		return false, err
	}
	probe := path.Join(d.locate(dir), newStagingName(&job.Entry{}))
	replies, err := d.ask(d.life, "MKD "+probe, "MKD "+probe+"/"+a, "CWD "+probe+"/"+b, "CWD "+d.top, "RMD "+probe+"/"+a, "RMD "+probe)
	if err == nil {
		d.reportIfLeft(probe, replies[5])
		err = replies[1].err()
	}
	return err == nil && replies[2].ok(), d.explain(d.locate(dir), "find out how names are compared", err)
}
