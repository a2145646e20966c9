package posix

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// Dest is a storage.WriteFS for the tree that one job writes or compares. It follows no symlink below
// its top. It holds no state but that of its parts, each of which uses only those that come before it.
type Dest struct {
	tree      *destTree
	syncer    *syncer
	prober    *prober
	metadata  *metadata
	lister    *lister
	leftovers *leftovers
	stager    *stager
	backups   *backups
	earlier   *earlierCopies
	optional  storage.Optional
}

// NewDest returns a job's destination, which is untouched until Begin.
// Only a privileged one sets owners, setuid and setgid bits on files, and privileged attributes.
func (e *Export) NewDest(spec *job.Spec, privileged bool) *Dest {
	tree := newDestTree(e, spec)
	d := &Dest{tree: tree}
	d.syncer = &syncer{tree: tree, volumes: make(map[uint64]*volume)}
	d.prober = &prober{tree: tree, resolutions: make(map[uint64]time.Duration)}
	d.metadata = &metadata{
		tree: tree, syncer: d.syncer, prober: d.prober, preserve: new(spec.Kept()), omit: &spec.Omit, user: os.Geteuid(),
		privileged: privileged, actsAsRoot: privileged && (os.Geteuid() == 0 || !spec.Omit.Forbidden),
	}
	d.lister = &lister{tree: tree, shelf: &shelf{tree: tree, shelved: make(map[string]bool)}, syncer: d.syncer}
	d.leftovers = &leftovers{tree: tree, lister: d.lister}
	d.stager = &stager{tree: tree, syncer: d.syncer, metadata: d.metadata, leftovers: d.leftovers}
	d.backups = &backups{tree: tree, syncer: d.syncer}
	d.earlier = &earlierCopies{stager: d.stager}
	d.optional = storage.Optional{
		Resumer:    resumer{d.leftovers, d.stager},
		Prober:     d.prober,
		TimeSetter: d.metadata,
		TopChecker: tree,
		TopRemover: tree,
		Space:      &spaceChecker{stager: d.stager},
		Backups:    d.backups,
		Snapshots:  d.earlier,
		Marker:     markers{tree},
		Locker:     locks{tree},
		Confirmer:  &confirmer{tree: tree, leftovers: d.leftovers},
		Cloner:     &cloner{stager: d.stager},
		Itemizer:   d.metadata,
		Linker:     d,
		Swapper:    d,
		Shelf:      d.lister.shelf,
		Grouper:    d,
		Owners:     d.metadata,
		Specials:   d.metadata,
	}
	return d
}

// Begin finds or makes the top, now that it is known whether the operands are files or directories.
func (d *Dest) Begin(_ context.Context, origins []job.Origin, notice func(path, text string)) error {
	t := d.tree
	t.notice = notice
	if err := t.chooseTop(origins); err != nil {
		return err
	}
	if t.spec.FromStream && t.renamed == "" {
		return storage.StreamNeedsName(t.topPath)
	}
	err := t.openTop(origins, d.syncer)
	switch {
	case isErrno(err, unix.ENOTDIR):
		return &job.Error{
			Code: job.ErrUsage, Topic: job.CannotUseDest, Path: t.topPath,
			Cause: "the destination, or a name above it, is not a directory", Remedy: "name a directory",
		}
	case err != nil:
		return destError(t.topPath, "write", err)
	case t.spec.Backup != nil && t.top >= 0:
		err = d.backups.open(origins, d.metadata.privileged)
	}
	if err != nil {
		return err
	}
	return d.earlier.open()
}

// Close releases the destination. Nothing may be staged in it any more.
func (d *Dest) Close() {
	d.stager.end()
	d.leftovers.table.close()
	d.lister.close()
	d.backups.close()
	d.earlier.close()
	d.syncer.close()
	d.tree.close()
}

// Caps follows the kind of file system, once Begin has found that.
func (d *Dest) Caps() storage.Caps {
	caps := d.tree.class.caps(d.tree.request)
	caps.Durable = d.syncer.durable()
	return caps
}

// Optional has all that a file system needs.
func (d *Dest) Optional() storage.Optional { return d.optional }

// Stat describes what is at path, or returns nil if nothing is.
func (d *Dest) Stat(_ context.Context, path string) (info *storage.Info, err error) {
	t := d.tree
	err = t.at(path, func(dir *directory, name string) (err error) {
		info, err = dir.lookToWrite(name)
		return err
	})
	if isErrno(err, unix.ENOENT) || errors.Is(err, storage.ErrReserved) && t.spec.Mode == job.Verify {
		return nil, nil
	} else if err != nil {
		return nil, t.fail(path, "look it up", err)
	}
	info.Path = path
	if !t.dirty.Load() && info.MayBeUnsyncedAt(t.began) {
		t.dirty.Store(true)
	}
	return info, nil
}

// Open opens the version of a file that Stat found.
func (d *Dest) Open(ctx context.Context, file *storage.Info) (storage.Reader, error) {
	var fd int
	err := d.tree.at(file.Path, func(dir *directory, name string) (err error) {
		fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		return err
	})
	if err != nil {
		return nil, d.tree.fail(file.Path, "read", err)
	}
	return newFileReader(ctx, fd, file, d.tree.class, "destination"), nil
}

// List leaves out staged files. In a job that writes, it removes those that dead jobs have abandoned.
func (d *Dest) List(_ context.Context, path string, each func(name string) error) error {
	return d.lister.list(path, each, func(dir *directory, name string) { d.leftovers.sweep(dir, name, false) })
}

// Mkdir makes e a directory that the job can write to, and reports whether the directory is new.
func (d *Dest) Mkdir(_ context.Context, e *job.Entry, old *storage.Info) (made bool, err error) {
	t := d.tree
	err = t.at(e.Path, func(dir *directory, name string) error {
		if old != nil && old.Kind == job.Dir && e.Path == "." && e.Partial { // Nothing would give it its mode back, so it is not opened up.
			return cmp.Or(t.narrowNewTop(dir, e, old), d.enter(e.Path, old.ID))
		}
		if old != nil && old.Kind == job.Dir {
			return cmp.Or(t.narrowNewTop(dir, e, old), t.openUp(e.Path, dir, name, old), d.enter(e.Path, old.ID))
		}
		if err := refuseStagingName(dir, name); err != nil {
			return err
		}
		t.dirty.Store(true)
		if old != nil {
			if err := dir.checkChange(name); err != nil {
				return err
			}
			// Another job may have been quicker to remove the file, and to make the directory.
			if err := d.backups.remove(dir, name); err != nil && !isErrno(err, unix.ENOENT, unix.EISDIR, unix.EPERM) {
				return err
			}
		}
		create := func() error { return makeDir(dir.fd, name, e.Mode&0o777|ownerRWX) }
		err := t.space.retryIfFull(nil, create(), create)
		err = t.space.retryWithHeldRoom(e.Path, nameSpace, err, create)
		made = err == nil
		if made {
			err = t.noteOpened(e.Path, e.Mode)
		}
		now, _ := lookAt(dir.fd, name)
		if now != nil && now.Kind == job.Dir && (err == nil || isErrno(err, unix.EEXIST)) {
			return d.enter(e.Path, now.ID)
		}
		return err
	})
	return made, t.fail(e.Path, "make the directory", err)
}

// enter notes a directory that the job is about to fill.
func (d *Dest) enter(path string, id storage.FileID) error {
	d.backups.noteEntered(path, id)
	return d.tree.entered.add(path, id)
}

// FinishDir gives a directory its metadata, once nothing more will change in it.
func (d *Dest) FinishDir(_ context.Context, e *job.Entry) error {
	added, err := d.tree.opened.take(e.Path)
	if err != nil {
		return err
	}
	// A directory has to be readable to be synced, so it is synced first if its final mode forbids that.
	staysReadable := e.Mode&^added&0o500 == 0o500
	if !staysReadable {
		if err := d.syncer.syncDir(e.Path); err != nil {
			return err
		}
	}
	err = d.tree.at(e.Path, func(dir *directory, name string) error {
		old, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		}
		if err := d.tree.checkEntered(e.Path, dir, old.ID); err != nil {
			return err
		}
		want := wantedDir(dir, e, old)
		if d.metadata.omit.Modes {
			want.Mode = old.Mode &^ added
		}
		return d.metadata.update(dir, name, want, old)
	})
	if err != nil || !staysReadable {
		return d.tree.fail(e.Path, "set its metadata", err)
	}
	return d.syncer.syncDir(e.Path)
}

// wantedDir returns e with the setgid bit that old may have inherited from its parent. Project quotas depend on that bit.
func wantedDir(parent *directory, e *job.Entry, old *storage.Info) *job.Entry {
	want := *e
	if old.Mode&unix.S_ISGID != 0 {
		if above, err := statOpen(parent.fd); err != nil || above.Mode&unix.S_ISGID != 0 {
			want.Mode |= unix.S_ISGID
		}
	}
	return &want
}

// SetMeta gives the metadata of e to a file or symlink whose contents are right already.
func (d *Dest) SetMeta(_ context.Context, e *job.Entry, old *storage.Info, touch bool) error {
	if d.metadata.omit.Modes {
		want := *e
		want.Mode = old.Mode
		e = &want
	}
	if !touch && d.metadata.isSettled(e, old) {
		return nil
	}
	err := d.tree.at(e.Path, func(dir *directory, name string) error {
		if touch {
			if err := d.metadata.resetTime(dir, name, e, old); err != nil {
				return err
			}
		}
		return d.metadata.update(dir, name, e, old)
	})
	return d.tree.fail(e.Path, "set its metadata", err)
}

// Remove removes a directory that is empty, or a file. In a job that keeps backups, the file becomes one.
func (d *Dest) Remove(_ context.Context, path string, kind job.Kind) error {
	err := d.tree.change(path, func(dir *directory, name string) error {
		if kind == job.Dir && d.tree.spec.NamesOnly {
			return d.leftovers.removeWithLeftovers(dir, name)
		} else if kind == job.Dir {
			return unlinkAt(dir.fd, name, unix.AT_REMOVEDIR)
		}
		return d.backups.remove(dir, name)
	})
	if isErrno(err, unix.ENOENT) {
		return nil
	}
	return d.tree.fail(path, "delete it", err)
}

// Create begins a new version of e, which must not change meanwhile.
func (d *Dest) Create(_ context.Context, e *job.Entry) (storage.Writer, error) {
	if err := d.tree.checkNewLink(e); err != nil {
		return nil, err
	}
	f, err := d.stager.create(e)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Discard removes a staged file, or else leaves that to the next job.
func (d *Dest) Discard(_ context.Context, file storage.Staged) { d.tree.discard(file) }

// SyncDir makes the names in a directory durable, at the latest when Sync next returns.
func (d *Dest) SyncDir(_ context.Context, path string) error { return d.syncer.syncDir(path) }

// Sync makes durable what has been left to a sync of its whole volume.
func (d *Dest) Sync(context.Context) error { return d.syncer.syncVolumes() }

// Tree reads the destination, after Begin. The caller must close it before the destination.
func (d *Dest) Tree(ctx context.Context) storage.Tree {
	t := d.tree
	warn := func(inside string) {
		t.noticeOnce("offline", inside, "offline files at the destination, such as this one, are not recalled to see whether they are roots of sets, "+
			"so one that the source lacks, or that lies apart from its members, may stand while they are replaced; to prevent that, recall the roots first")
	}
	id, _ := identify(t.top)
	return t.export.below(t.top, id, orDot(t.spec.Dest)).OpenTree(ctx, storage.TreeOptions{Offline: &storage.OfflineRules{Unread: warn}})
}
