package posix

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Dest is the tree that a job writes or compares. It follows no symlink below
// its top. Its methods but Begin and Close are safe for concurrent use.
type Dest struct {
	export *Export
	spec   *job.Spec
	// privileged allows owners, setuid and setgid files, and privileged attributes.
	privileged bool
	notice     func(path, text string)

	top int // -1 while it does not exist, in a job that does not write
	// renamed, if set, is the name that the job's one file takes.
	renamed string
	// topPath is the operand that top was reached by.
	topPath   string
	entered   enteredDirs
	backups   *backups // nil in a job that keeps none
	class     storageClass
	dirs      dirCache
	accounts  accounts
	leftovers leftovers
	owners    owners
	lease     ownLease
	room      room
	refusal   refusal
	shards    *Shards // nil in a job without

	// changed says that this job, or a dead one just before it, may have left directories unflushed.
	changed    atomic.Bool
	notDurable atomic.Bool
	written    atomic.Int64
	noticed    sync.Map
	confirmed  sync.Map
	// stagedIn maps a directory to a function that returns what stagedNames has found there.
	stagedIn sync.Map
	flushErr error

	mu      sync.Mutex
	volumes map[uint64]*volume
}

// NewDest returns a job's destination, which is untouched until Begin.
func (e *Export) NewDest(spec *job.Spec, privileged bool) *Dest {
	d := &Dest{export: e, spec: spec, privileged: privileged, top: -1, volumes: make(map[uint64]*volume)}
	d.dirs.export = e
	d.dirs.open = func(path string) (int, error) {
		if path != "." {
			return d.dirs.openChild(job.Split(path))
		} else if d.top < 0 {
			return -1, unix.ENOENT
		}
		return openAt(d.top, ".", searchOnly, 0)
	}
	return d
}

// Close releases the destination. Nothing may be staged in it any more.
func (d *Dest) Close() {
	d.EndStaging(context.TODO())
	d.leftovers.close()
	d.backups.close()
	d.entered.ids.Close()
	d.dirs.close()
	for _, v := range d.volumes {
		if v.fd >= 0 {
			closeQuietly(v.fd)
		}
	}
	if d.top >= 0 {
		closeQuietly(d.top)
	}
}

// Caps follows the kind of file system, once Begin has found that.
func (d *Dest) Caps() storage.Caps {
	caps := d.class.caps()
	caps.Durable = d.spec.Writes() && !d.spec.NoFsync && !d.notDurable.Load()
	return caps
}

// Optional has all that a file system needs.
func (d *Dest) Optional() storage.Optional {
	return storage.Optional{
		Resumer: d, Linker: d, Prober: d, TimeSetter: d, TopChecker: d, Space: d,
		Backups: d, Marker: d, Confirmer: d, Swapper: d, Locker: d, Sharder: d,
	}
}

// Begin finds or makes the destination directory, now that it is known what the
// operands are. Notice is told, once for each kind, of what storage cannot keep.
func (d *Dest) Begin(ctx context.Context, origins []job.Origin, notice func(path, text string)) error {
	d.notice = notice
	path := orDot(d.spec.Dest)
	if err := d.export.checkOperand(path); err != nil {
		return err
	}
	if _, last := splitOperand(path); len(origins) == 1 && !origins[0].Dir && !strings.HasSuffix(path, "/") && last != "." && last != ".." {
		switch have, err := d.export.stat(d.export.fd, path); {
		case errors.Is(err, errEscapes):
			return destError(path, "write", err)
		case err == nil && (have.Kind == job.Special || (have.Kind == job.File && d.namesDescriptor(path))):
			return &job.Error{Code: job.ErrUsage, Path: path, Cause: "the destination is a device, socket, pipe or open descriptor", Remedy: "name a file or a directory"}
		case err != nil || have.Kind != job.Dir:
			path, d.renamed = splitOperand(path)
		}
	}
	d.topPath = path
	missing, err := d.openNearest(path)
	if err == nil {
		err = d.checkOverlap(origins, len(missing) == 0)
	}
	if err == nil {
		d.class = classify(d.top)
		err = d.flushTopName()
	}
	if err == nil {
		err = d.makeTop(missing)
	}
	if err == nil && d.spec.Writes() {
		err = d.checkWritable(origins)
	}
	if isAny(err, unix.ENOTDIR) {
		return &job.Error{Code: job.ErrUsage, Path: path, Cause: "the destination, or a name above it, is not a directory", Remedy: "name a directory"}
	} else if err != nil {
		return destError(path, "write", err)
	}
	if d.spec.Backup != nil && d.top >= 0 {
		d.backups, err = openBackups(d, path, origins)
	}
	return err
}

// namesDescriptor reports whether path is a link such as /dev/stdout, which a rename would destroy.
func (d *Dest) namesDescriptor(path string) bool {
	target, _ := readLink(d.export.fd, path)
	return strings.HasPrefix(target, "/proc/") || strings.HasPrefix(target, "/dev/fd/")
}

// openNearest opens as much of path as exists, and returns the names that do not.
func (d *Dest) openNearest(path string) (missing []string, err error) {
	for {
		fd, err := d.export.open(d.export.fd, path, searchOnly)
		if err == nil {
			d.top = fd
			slices.Reverse(missing)
			return missing, nil
		}
		if !isAny(err, unix.ENOENT) || path == "." {
			return nil, err
		}
		var name string
		path, name = splitOperand(path)
		missing = append(missing, name)
	}
}

// flushTopName is for a job that died between making the top and flushing its parent.
func (d *Dest) flushTopName() error {
	top, err := statOpen(d.top)
	if err != nil || !d.spec.Writes() || d.spec.NoFsync || !top.MayBeUnsynced() || d.export.confined && top.ID == d.export.id {
		return err
	}
	parent, err := openAt(d.top, "..", forReading, 0)
	if err != nil {
		return nil // making the top there would have earned a notice
	}
	defer closeQuietly(parent)
	if id, err := identify(parent); err != nil || id.Device != top.ID.Device {
		return err
	}
	if err := flushFile(parent); !refused(err) {
		return err
	}
	return nil
}

func (d *Dest) makeTop(missing []string) error {
	if len(missing) > 0 && !d.spec.Writes() {
		closeQuietly(d.top)
		d.top = -1
		return nil
	}
	for _, name := range missing {
		id, err := identify(d.top)
		if err != nil {
			return err
		}
		parent := d.export.directory(d.top, id, ".")
		if err := parent.checkChange(name); err != nil {
			return err
		}
		if err := makeDir(d.top, name, 0o777); err != nil && !isAny(err, unix.EEXIST) {
			return err
		}
		d.changed.Store(true)
		if err := d.flushSoon(parent, "."); err != nil {
			return err
		}
		fd, err := openAt(d.top, name, searchOnly|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		closeQuietly(d.top)
		d.top = fd
	}
	return nil
}

// checkOverlap refuses an operand that is, holds or lies in the place that it goes to.
func (d *Dest) checkOverlap(origins []job.Origin, topExists bool) error {
	topID, err := identify(d.top)
	if err != nil {
		return err
	}
	above := lineage(d.spec.ID, d.top)
	for i, origin := range origins {
		overlap := len(origin.Lineage) > 0 && slices.Contains(above, origin.Lineage[0])
		if name := d.localName(d.spec.TopName(i, origin.Dir)); topExists && !overlap {
			places := slices.Concat(origin.Lineage, origin.Self)
			target, err := lookAt(d.top, name)
			overlap = err == nil && (slices.Contains(places, mark(d.spec.ID, target.ID, "")) || slices.Contains(places, mark(d.spec.ID, topID, name)))
		}
		if overlap {
			return storage.Overlapping(d.spec.Dest, orDot(d.spec.Operands[i].Path))
		}
	}
	return nil
}

// checkWritable refuses the job at once if no operand can be put in its place.
func (d *Dest) checkWritable(origins []job.Origin) error {
	for i, origin := range origins {
		if name := d.spec.TopName(i, origin.Dir); origin.Dir {
			if have, err := lookAt(d.top, name); err == nil && have.Kind == job.Dir && (name != "." || isMine(have)) {
				return nil
			}
		}
	}
	return uninterrupted(func() error { return unix.Faccessat(d.top, ".", unix.W_OK|unix.X_OK, 0) })
}

func (d *Dest) localName(name string) string {
	if d.renamed != "" {
		return d.renamed
	}
	return name
}

// at calls use with an entry's name and the directory that holds it.
func (d *Dest) at(path string, use func(dir *directory, name string) error) error {
	parent, name := job.Split(path)
	return d.dirs.with(parent, func(dir *directory) error {
		name := d.localName(name)
		if err := dir.checkUse(name); err != nil {
			return err
		}
		return use(dir, name)
	})
}

// fail words an error about an entry, under the name that the user knows it by.
func (d *Dest) fail(path, doing string, err error) error {
	if err == nil || storage.IsFatal(err) {
		return err
	}
	if d.renamed != "" {
		path = "."
	}
	return destError(job.Join(orDot(strings.TrimSuffix(d.spec.Dest, "/")), path), doing, err)
}

func (d *Dest) noticeOnce(topic, path, text string) {
	if _, told := d.noticed.LoadOrStore(topic, true); !told {
		d.notice(path, text)
	}
}

// Stat describes what is at path, or returns nil if nothing is.
func (d *Dest) Stat(ctx context.Context, path string) (have *storage.Info, err error) {
	err = d.at(path, func(dir *directory, name string) (err error) {
		have, err = dir.lookToWrite(name)
		return err
	})
	if isAny(err, unix.ENOENT) || errors.Is(err, storage.ErrReserved) && d.spec.Mode == job.Verify {
		return nil, nil
	} else if err != nil {
		return nil, d.fail(path, "look it up", err)
	}
	if have.Path = path; have.MayBeUnsynced() {
		d.changed.Store(true)
	}
	return have, nil
}

// Open opens the version of a file that Stat found.
func (d *Dest) Open(ctx context.Context, have *storage.Info) (storage.Reader, error) {
	r := &fileReader{version: have, end: "destination"}
	err := d.at(have.Path, func(dir *directory, name string) (err error) {
		r.fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if err != nil {
		return nil, d.fail(have.Path, "read", err)
	}
	if d.class != memoryStorage {
		r.cold = watchCache(r.fd, have.Size)
	}
	return r, nil
}
