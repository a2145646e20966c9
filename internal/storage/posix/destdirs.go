package posix

import (
	"cmp"
	"context"
	"os"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

const ownerRWX = 0o700

func isMine(i *storage.Info) bool { return int(i.UID) == os.Geteuid() }

func makeDir(dir int, name string, mode uint32) error {
	return uninterrupted(func() error { return unix.Mkdirat(dir, name, mode) })
}

// Mkdir makes e a directory that the job can write to, in place of have,
// which may be nil. It reports whether the directory is new.
func (d *Dest) Mkdir(ctx context.Context, e *job.Entry, have *storage.Info) (made bool, err error) {
	err = d.at(e.Path, func(dir *directory, name string) error {
		if have != nil && have.Kind == job.Dir {
			unlock(dir.fd, name, have)
			return d.enter(e.Path, have.ID)
		}
		if err := cmp.Or(refuseStagingName(dir, name), dir.checkChange(name)); err != nil {
			return err
		}
		d.changed.Store(true)
		if have != nil {
			// Another job may have been quicker at this step, and at the next.
			if err := d.backups.remove(dir, name); err != nil && !isAny(err, unix.ENOENT, unix.EISDIR, unix.EPERM) {
				return err
			}
		}
		create := func() error { return makeDir(dir.fd, name, e.Mode&0o777|ownerRWX) }
		err := d.room.persevere(nil, create(), create)
		made = err == nil
		now, _ := lookAt(dir.fd, name)
		if now != nil && now.Kind == job.Dir && (made || isAny(err, unix.EEXIST)) {
			return d.enter(e.Path, now.ID)
		}
		return err
	})
	return made, d.fail(e.Path, "make the directory", err)
}

// enter notes a directory that the job is about to fill.
func (d *Dest) enter(path string, id storage.FileID) error {
	d.backups.noteEntered(path, id)
	return d.entered.add(path, id)
}

// unlock opens a read-only directory to its owner until its mode is set again.
// If that fails, so does each change inside it, with the cause.
func unlock(dir int, name string, have *storage.Info) {
	if have.Mode&ownerRWX != ownerRWX && isMine(have) {
		_ = chmodAt(dir, name, have.Mode|ownerRWX)
	}
}

func (d *Dest) unlockAt(path string) {
	_ = d.at(path, func(dir *directory, name string) error {
		have, err := lookAt(dir.fd, name)
		if err == nil {
			unlock(dir.fd, name, have)
		}
		return err
	})
}

// change is at for a change to a directory that may be read-only: because the
// job has not entered it, or because another job has finished it meanwhile.
func (d *Dest) change(path string, do func(dir *directory, name string) error) error {
	return d.at(path, func(dir *directory, name string) error {
		if err := dir.checkChange(name); err != nil {
			return err
		}
		err := do(dir, name)
		if isAny(err, unix.EACCES) && (dir.path != "." || d.spec.Mode == job.Sync) {
			d.unlockAt(dir.path)
			err = do(dir, name)
		}
		return d.room.persevere(nil, err, func() error { return do(dir, name) })
	})
}

// FinishDir gives a directory its metadata, once nothing more will change in it.
func (d *Dest) FinishDir(ctx context.Context, e *job.Entry) error {
	// Flushing comes first as well, since the final mode may forbid it.
	if e.Mode&0o500 != 0o500 {
		if err := d.SyncDir(ctx, e.Path); err != nil {
			return err
		}
	}
	err := d.at(e.Path, func(dir *directory, name string) error {
		have, err := lookAt(dir.fd, name)
		if err != nil {
			return err
		}
		if err := d.checkEntered(e.Path, dir, have); err != nil {
			return err
		}
		want := *e
		// Project quotas depend on the setgid bit that a directory inherits.
		if have.Mode&unix.S_ISGID != 0 {
			if parent, err := statOpen(dir.fd); err != nil || parent.Mode&unix.S_ISGID != 0 {
				want.Mode |= unix.S_ISGID
			}
		}
		return d.adjust(dir, name, &want, have)
	})
	if err != nil || e.Mode&0o500 != 0o500 {
		return d.fail(e.Path, "set its metadata", err)
	}
	return d.SyncDir(ctx, e.Path)
}

// SyncDir makes a directory's entries durable by the next Flush, if anything may have changed.
func (d *Dest) SyncDir(ctx context.Context, path string) error {
	if !d.changed.Load() {
		return nil
	}
	return endsJob(d.fail(path, "flush the directory", d.dirs.with(path, func(dir *directory) error { return d.flushSoon(dir, ".") })))
}

// List calls each for the names in a directory, until it fails. Staged files
// are left out, and a job that writes removes those that dead jobs abandoned.
func (d *Dest) List(ctx context.Context, path string, each func(name string) error) error {
	return cmp.Or(d.names(path, false, each))
}

func (d *Dest) names(path string, noteLeftovers bool, each func(name string) error) (readErr, eachErr error) {
	readErr = d.dirs.with(path, func(dir *directory) error {
		listing, err := openListing(dir.fd)
		if isAny(err, unix.EACCES) && d.spec.Delete && d.spec.Writes() {
			d.unlockAt(path)
			listing, err = openListing(dir.fd)
		}
		if err != nil {
			return err
		}
		defer listing.Close()
		for {
			names, err := readNames(listing)
			if len(names) == 0 || err != nil {
				return err
			}
			for _, name := range names {
				if owner, staged := parseStagingName(dir.id, name); staged {
					d.sweep(dir, name, owner, noteLeftovers)
				} else if eachErr = each(name); eachErr != nil {
					return nil
				}
			}
		}
	})
	return d.fail(path, "read the directory", readErr), eachErr
}

// Remove removes a directory that is empty, or a file. In a job that keeps backups, the file becomes one.
func (d *Dest) Remove(ctx context.Context, path string, kind job.Kind) error {
	d.changed.Store(true)
	err := d.change(path, func(dir *directory, name string) error {
		if kind == job.Dir {
			return unlinkAt(dir.fd, name, unix.AT_REMOVEDIR)
		}
		return d.backups.remove(dir, name)
	})
	if isAny(err, unix.ENOENT) {
		return nil
	}
	return d.fail(path, "delete it", err)
}

// SameName reports whether storage takes two names in one directory for the
// same, as it may if it folds case or normalises Unicode.
func (d *Dest) SameName(ctx context.Context, dirPath, a, b string) (same bool, err error) {
	err = d.dirs.with(dirPath, func(dir *directory) error {
		first, errA := lookAt(dir.fd, a)
		second, errB := lookAt(dir.fd, b)
		oneFile := errA == nil && errB == nil && first.ID == second.ID
		if !d.spec.Writes() || (errA == nil && errB == nil && !oneFile && d.class != sharedStorage) {
			same = oneFile && (first.Kind == job.Dir || first.Links == 1)
			return nil
		}
		// Either may be on its way still, so try them in an empty directory,
		// which inherits how names are compared.
		probe := stagingName(dir.id, &job.Entry{}, linkSuffix)
		if err := makeDir(dir.fd, probe, ownerRWX); err != nil {
			return err
		}
		defer removeProbeDir(dir.fd, probe)
		fd, err := openAt(dir.fd, probe, searchOnly|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer closeQuietly(fd)
		if err := touch(fd, a); err != nil {
			return err
		}
		_, err = lookAt(fd, b)
		same = err == nil
		return nil
	})
	if isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP) && !d.spec.Writes() { // a real run would have made it
		return false, nil
	}
	return same, d.fail(job.Join(dirPath, b), "find out how names are compared", err)
}

func removeProbeDir(dir int, name string) {
	if fd, err := openAt(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
		listing := os.NewFile(uintptr(fd), name)
		names, _ := listing.Readdirnames(1)
		for _, tried := range names {
			_ = unlinkAt(fd, tried, 0)
		}
		listing.Close()
	}
	_ = unlinkAt(dir, name, unix.AT_REMOVEDIR)
}
