package store

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// backups keeps the versions that a job replaces or deletes, each under its own
// path below a backup directory. Its methods are safe for concurrent use, and those
// of a nil backups keep nothing.
//
// A version gets its name in the backup directory, durably, before it loses the one at the
// destination. An earlier backup of the same name is never overwritten: it gets a suffix.
type backups struct {
	*job.Backup
	// owner is the destination whose files are kept.
	owner *Dest
	// tree has the nearest directory that existed when the job began for its top, and follows no symlink.
	tree *Dest
	// prefix leads from there to the backup directory, which is made when it is first needed.
	prefix string
	// inside says that tree and owner have the same top.
	inside bool
	// lineage has the marks of tree's top and of the directories above it.
	lineage []uint64
	// copying keeps calls of tree.Publish apart, and flushing those of owner.Flush.
	copying, flushing sync.Mutex
}

// openBackups finds the backup directory of a destination whose own directory is the operand top.
func openBackups(d *Dest, top string, origins []job.Origin) (_ *backups, err error) {
	b := &backups{Backup: d.spec.Backup, owner: d, prefix: path.Clean(d.spec.Backup.Dir)}
	b.tree = d.export.NewDest(&job.Spec{Dest: b.Dir, NoFsync: d.spec.NoFsync, Preserve: d.spec.Preserve}, d.privileged)
	b.tree.notice = d.notice
	// Below the destination no symlink is followed, as the sender may have put it there.
	b.inside = job.ValidPath(b.prefix)
	if b.inside {
		b.tree.top, err = openAt(d.top, ".", searchOnly, 0)
	} else {
		err = b.openOutside(top)
	}
	if err == nil {
		b.lineage = lineage(d.spec.ID, b.tree.top)
		err = b.checkApart(origins)
	}
	if err != nil {
		b.close()
		return nil, destError(b.Dir, "use the backup directory", err)
	}
	return b, nil
}

func (b *backups) openOutside(top string) error {
	export := b.owner.export
	operand := b.Dir
	switch {
	case export.confined && path.IsAbs(b.Dir):
		operand = orDot(strings.TrimLeft(b.Dir, "/"))
	case export.confined:
		operand = path.Join(top, b.Dir)
	case !path.IsAbs(b.Dir):
		operand = top + "/" + b.Dir
	}
	if err := export.checkOperand(operand); err != nil {
		return err
	}
	missing, err := b.tree.openNearest(operand)
	b.prefix = orDot(path.Join(missing...))
	if err == nil && !job.ValidPath(b.prefix) {
		return unix.ENOENT
	}
	return err
}

// checkApart refuses a backup directory that is the destination, or lies in the source.
func (b *backups) checkApart(origins []job.Origin) error {
	refusal := &job.Error{Code: job.ErrUsage, Path: b.Dir, Remedy: "give --backup-dir a directory of its own"}
	ownerID, err := identify(b.owner.top)
	if err != nil {
		return err
	}
	if b.prefix == "." && len(b.lineage) > 0 && b.lineage[0] == mark(b.owner.spec.ID, ownerID, "") {
		refusal.Cause = "the backup directory is the destination itself"
		return refusal
	}
	for _, origin := range origins {
		if len(origin.Lineage) > 0 && slices.Contains(b.lineage, origin.Lineage[0]) {
			refusal.Cause = "the backup directory lies in the source"
			return refusal
		}
	}
	return nil
}

func (b *backups) close() {
	if b != nil {
		b.tree.Close()
	}
}

// HoldsBackups reports whether a directory of the destination is the backup directory, or leads to it.
func (d *Dest) HoldsBackups(have *Item) bool {
	b := d.backups
	if b == nil || have.Kind != job.Dir {
		return false
	}
	if b.inside {
		return strings.HasPrefix(b.prefix+"/", have.Path+"/")
	}
	return slices.Contains(b.lineage, mark(d.spec.ID, have.id, ""))
}

// BackUp keeps the file at a path, which is about to lose its name in some other way than by Place or Remove.
func (d *Dest) BackUp(path string) error {
	if d.backups == nil {
		return nil
	}
	err := d.at(path, func(dir *directory, name string) error {
		_, err := d.backups.keep(dir, name, "")
		return err
	})
	if err != nil {
		return d.fail(path, "keep the old version", err)
	}
	return d.Flush()
}

// flushBackups is Flush, for several goroutines that are placing one batch.
func (d *Dest) flushBackups() error {
	d.backups.flushing.Lock()
	defer d.backups.flushing.Unlock()
	return d.Flush()
}

// keep gives what has a name a second name in the backup directory, or else a copy. That is durable after
// the owner's next Flush. Staged, unless empty, is the new version beside it. It returns what it found, or nil.
func (b *backups) keep(dir *directory, name, staged string) (*Item, error) {
	old, err := dir.look(name)
	if isAny(err, unix.ENOENT) {
		return nil, nil
	}
	if err != nil || old.Kind == job.Dir {
		return old, err
	}
	if b.UnlessExtended && staged != "" && extends(dir.fd, staged, name, old) {
		return old, nil
	}
	return old, b.store(dir, name, old, func(into *directory) error {
		return uninterrupted(func() error { return unix.Linkat(dir.fd, name, into.fd, name, 0) })
	})
}

// replace renames a staged file into place. Old is what keep has found there, or nil, and its backup has
// been flushed. If the name has any other version by now, such as another job's, that is kept first.
func (b *backups) replace(dir *directory, staged, name string, old *Item) error {
	if b == nil {
		return replace(dir.fd, staged, name)
	}
	const attempts = 5
	for range attempts {
		now, err := dir.look(name)
		if isAny(err, unix.ENOENT) || err == nil && (now.Kind == job.Dir || old != nil && sameContents(old, now)) {
			return replace(dir.fd, staged, name)
		}
		if err != nil {
			return err
		}
		if old, err = b.keep(dir, name, staged); err != nil {
			return err
		}
		if err := b.owner.flushBackups(); err != nil {
			return err
		}
	}
	return &job.Error{Code: job.ErrFailed, Cause: "the old version keeps changing at the destination, and so cannot be kept", Remedy: "run the same command again once nothing writes to it"}
}

// remove takes a name that is no directory away, into the backup directory if there is one.
func (b *backups) remove(dir *directory, name string) error {
	if b == nil {
		return unlinkAt(dir.fd, name, 0)
	}
	old, err := dir.look(name)
	if err != nil {
		return err
	}
	if old.Kind == job.Dir {
		return unix.EISDIR
	}
	moved := false
	err = b.store(dir, name, old, func(into *directory) error {
		if _, err := lookAt(into.fd, name); err == nil {
			return unix.EEXIST
		}
		err := uninterrupted(func() error { return unix.Renameat(dir.fd, name, into.fd, name) })
		moved = err == nil
		return err
	})
	if err != nil || moved {
		return err
	}
	return unlinkAt(dir.fd, name, 0)
}

// store calls put with the backup's directory, again after making way if that fails with EEXIST,
// and copies the file where put cannot work.
func (b *backups) store(dir *directory, name string, old *Item, put func(into *directory) error) error {
	if err := b.makeDirs(dir.path); err != nil {
		return err
	}
	err := b.tree.dirs.with(job.Join(b.prefix, dir.path), func(into *directory) error {
		if err := into.checkChange(name); err != nil {
			return err
		}
		err := put(into)
		if isAny(err, unix.EEXIST) {
			if err := renameEarlier(into.fd, name); err != nil {
				return err
			}
			err = put(into)
		}
		if refused(err) || isAny(err, unix.EXDEV, unix.EMLINK) {
			return b.copy(dir, name, old, into)
		}
		if err != nil {
			return err
		}
		return b.owner.flushSoon(into, ".")
	})
	if kept := job.Join(dir.path, name); err == nil && b.UnlessExtended {
		b.owner.notice(kept, "the destination had another version, which is kept as "+job.Printable(path.Join(b.Dir, kept)))
	}
	return err
}

// withTimeSuffix returns a name like this one that no other file has.
func withTimeSuffix(name string) string {
	const longestName = 255
	suffix := ".~" + time.Now().UTC().Format("2006-01-02T15-04-05.000000000Z") + "~"
	return name[:min(len(name), longestName-len(suffix))] + suffix
}

// renameEarlier makes way for a backup by giving an earlier one a suffix.
func renameEarlier(dir int, name string) error {
	err := renameAt(dir, name, withTimeSuffix(name))
	if isAny(err, unix.ENOENT) {
		return nil
	}
	return err
}

// copy is for a backup directory on another file system, and for storage without hard links.
func (b *backups) copy(dir *directory, name string, old *Item, into *directory) error {
	if old.Kind == job.Special {
		return nil // It holds no data.
	}
	b.copying.Lock()
	defer b.copying.Unlock()
	open := func() (int, error) { return openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0) }
	item := *old
	item.Path = job.Join(into.path, name)
	if err := b.tree.accounts.addExtra(&item, b.tree.spec.Preserve, open); err != nil {
		return err
	}
	var reader Reader
	if item.Kind == job.File {
		fd, err := open()
		if err != nil {
			return err
		}
		reader = &fileReader{fd: fd, version: old, end: "destination"}
		defer reader.Close()
	}
	staged, err := b.tree.Stage(&item.Entry)
	if err != nil {
		return err
	}
	if err := Fill(context.Background(), staged, reader, item.Size); err != nil {
		return err
	}
	if err := renameEarlier(into.fd, name); err != nil {
		staged.Discard()
		return err
	}
	return b.tree.Publish([]Staged{staged})[0]
}

// makeDirs makes the backup of a directory of the destination, and those above it.
func (b *backups) makeDirs(dir string) error {
	backup := job.Join(b.prefix, dir)
	if b.exists(backup) {
		return nil
	}
	var err error
	if parent, _ := job.Split(dir); dir != "." {
		err = b.makeDirs(parent)
	} else {
		err = b.makeWay(path.Dir(b.prefix))
	}
	if err != nil {
		return err
	}
	return b.owner.dirs.with(dir, func(original *directory) error {
		like, err := statOpen(original.fd)
		if err != nil {
			return err
		}
		return b.makeDir(backup, &like, dir != ".")
	})
}

// makeWay makes the directories that lead to the backup directory.
func (b *backups) makeWay(dir string) error {
	if b.exists(dir) {
		return nil
	}
	if err := b.makeWay(path.Dir(dir)); err != nil {
		return err
	}
	return b.makeDir(dir, nil, false)
}

func (b *backups) exists(dir string) bool {
	return dir == "." || b.tree.dirs.with(dir, func(*directory) error { return nil }) == nil
}

var errNoBackupDir = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the old version cannot be kept, as a file or symlink has the name of the backup directory",
	Remedy: "move that away, or give another --backup-dir; an absolute one may lead through symlinks",
}

// makeDir makes one directory, which admits nobody whom like does not. With
// displace, a backup of a file that had the directory's name makes way.
func (b *backups) makeDir(dir string, like *Item, displace bool) error {
	return b.tree.at(dir, func(parent *directory, name string) error {
		if err := parent.checkChange(name); err != nil {
			return err
		}
		have, err := lookAt(parent.fd, name)
		if err == nil && have.Kind != job.Dir && !displace {
			return errNoBackupDir
		}
		if err == nil && have.Kind != job.Dir {
			if err := renameEarlier(parent.fd, name); err != nil {
				return err
			}
		}
		mode := uint32(0o777)
		if like != nil {
			mode = ownerRWX
		}
		err = makeDir(parent.fd, name, mode)
		if err == nil && like != nil {
			shareLike(parent.fd, name, like)
		}
		if err != nil && !isAny(err, unix.EEXIST) {
			return err
		}
		return b.owner.flushSoon(parent, ".")
	})
}

// shareLike opens a private directory to those whom another admits. If it cannot have that group, it stays private.
func shareLike(dir int, name string, like *Item) {
	if unix.Fchownat(dir, name, keepID, int(like.gid), unix.AT_SYMLINK_NOFOLLOW) == nil {
		_ = chmodAt(dir, name, like.Mode|ownerRWX)
	}
}

// extends reports whether a staged file begins with all of an old one. In doubt it does not.
func extends(dir int, staged, name string, old *Item) bool {
	next, err := lookAt(dir, staged)
	if err != nil || old.Kind != job.File || next.Kind != job.File || next.Size < old.Size || old.Offline() {
		return false
	}
	var fds [2]int
	for i, file := range []string{name, staged} {
		if fds[i], err = openAt(dir, file, forReading|unix.O_NOFOLLOW, 0); err != nil {
			return false
		}
		defer closeQuietly(fds[i])
	}
	was, is := streamBuffers.Get().(*[streamBufferSize]byte), streamBuffers.Get().(*[streamBufferSize]byte)
	defer streamBuffers.Put(was)
	defer streamBuffers.Put(is)
	for offset := int64(0); offset < old.Size; offset += streamBufferSize {
		n := min(streamBufferSize, old.Size-offset)
		if readFull(fds[0], was[:n], offset) != nil || readFull(fds[1], is[:n], offset) != nil || !bytes.Equal(was[:n], is[:n]) {
			return false
		}
	}
	return true
}
