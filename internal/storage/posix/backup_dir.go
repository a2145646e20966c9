package posix

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file finds the backup directory, keeps it apart from the rest of the job, and makes the directories in it.

// open finds the backup directory, once the destination has its top.
func (b *backups) open(origins []job.Origin, privileged bool) (err error) {
	spec := b.tree.spec
	b.spec, b.prefix = spec.Backup, path.Clean(spec.Backup.Dir)
	b.dest = b.tree.export.NewDest(&job.Spec{Dest: b.spec.Dir, NoFsync: spec.NoFsync, Preserve: spec.Kept(), Omit: job.Omit{Forbidden: spec.Omit.Forbidden}}, privileged)
	b.dest.tree.notice = b.tree.notice
	// Below the destination no symlink is followed, as the sender may have put it there.
	b.inside = job.ValidPath(b.prefix)
	if b.inside {
		b.dest.tree.top, err = openAt(b.tree.top, ".", searchOnly, 0)
	} else {
		err = b.openOutside()
	}
	if err == nil {
		b.lineage = lineage(spec.ID, b.dest.tree.top)
		err = b.checkApart(origins)
	}
	if err != nil {
		return destError(b.spec.Dir, "use the backup directory", err)
	}
	return nil
}

func (b *backups) openOutside() error {
	operand, err := b.tree.operandFromTop(b.spec.Dir)
	if err != nil {
		return err
	}
	missing, err := b.dest.tree.openNearest(operand)
	b.prefix = orDot(path.Join(missing...))
	b.dest.tree.topPath = withoutLastNames(operand, len(missing))
	if err != nil {
		return err
	}
	if !job.ValidPath(b.prefix) {
		return unix.ENOENT
	}
	treeID, treeErr := identify(b.dest.tree.top)
	ownerID, ownerErr := identify(b.tree.top)
	b.inside = treeID == ownerID
	return cmp.Or(treeErr, ownerErr)
}

// checkApart refuses a backup directory that is the destination, or lies in the source. It goes by
// inode numbers. Other routes to the source are found with the marker of MarkBackups.
func (b *backups) checkApart(origins []job.Origin) error {
	if b.inside && b.prefix == "." {
		return storage.BadBackupDir(b.spec.Dir, "the backup directory is the destination itself")
	}
	if b.inside { // The destination has been checked.
		return nil
	}
	reader, err := b.tree.readerOf(writtenDir{fd: b.dest.tree.top, path: b.dest.tree.topPath}, origins)
	if err == nil && reader >= 0 {
		err = storage.BackupsInSource(b.spec.Dir)
	}
	return err
}

func (b *backups) MarkBackups(ctx context.Context) *storage.BackupMarker {
	if b.dest == nil || b.inside {
		return nil
	}
	marker, err := b.dest.optional.Marker.Mark(ctx, ".")
	if err != nil {
		return nil
	}
	return &storage.BackupMarker{Name: marker.Name, Above: b.prefix != ".", Remove: func() { b.dest.optional.Marker.Unmark(ctx, ".", marker.Name) }}
}

// noteEntered is told of each directory that the job is about to fill.
func (b *backups) noteEntered(path string, id storage.FileID) {
	if b.dest == nil || len(b.lineage) == 0 {
		return
	}
	if b.inside && path == b.prefix || !b.inside && placeHash(b.tree.spec.ID, id, "") == b.lineage[0] {
		b.sharing.Lock()
		defer b.sharing.Unlock()
		b.shared = true
	}
}

func (b *backups) close() {
	if b.dest != nil {
		b.dest.Close()
	}
}

func (b *backups) HoldsBackups(info *storage.Info) bool {
	if b.dest == nil || info.Kind != job.Dir {
		return false
	}
	if b.inside {
		return strings.HasPrefix(b.prefix+"/", info.Path+"/")
	}
	return slices.Contains(b.lineage, placeHash(b.tree.spec.ID, info.ID, ""))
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
		err = b.makeParents(path.Dir(b.prefix))
	}
	if err != nil {
		return err
	}
	return b.tree.dirs.with(dir, func(original *directory) error {
		like, err := statOpen(original.fd)
		if err != nil {
			return err
		}
		return b.makeDir(backup, &like, dir != "." && !b.shared)
	})
}

// makeParents makes the directories that lead to the backup directory.
func (b *backups) makeParents(dir string) error {
	if b.exists(dir) {
		return nil
	}
	if err := b.makeParents(path.Dir(dir)); err != nil {
		return err
	}
	return b.makeDir(dir, nil, false)
}

func (b *backups) exists(dir string) bool {
	return dir == "." || b.dest.tree.dirs.with(dir, func(*directory) error { return nil }) == nil
}

var errNoBackupDir = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "the old version cannot be kept, as a file or symlink has the name of the backup directory, or of a directory in it",
	Remedy: "move that away, or give another --backup-dir; an absolute one may lead through symlinks",
}

// makeDir makes one directory. Unless like is nil, it admits only those whom the directory like admits.
// With displace, the backup of a file that has the directory's name is renamed.
func (b *backups) makeDir(dir string, like *storage.Info, displace bool) error {
	return b.dest.tree.at(dir, func(parent *directory, name string) error {
		if err := parent.checkChange(name); err != nil {
			return err
		}
		info, err := lookAt(parent.fd, name)
		if err == nil && info.Kind != job.Dir && !displace {
			return errNoBackupDir
		}
		if err == nil && info.Kind != job.Dir {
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
			copyAccess(parent.fd, name, like)
		}
		if err != nil && !isErrno(err, unix.EEXIST) {
			return err
		}
		return b.syncer.syncSoon(parent, ".")
	})
}

// copyAccess gives a private directory the group and mode of another. If it cannot have that group, it stays private.
func copyAccess(dir int, name string, like *storage.Info) {
	if err := chownAt(dir, name, keepID, int(like.GID)); err == nil {
		_ = chmodAt(dir, name, like.Mode|ownerRWX)
	}
}
