package posix

import (
	"context"
	"sync"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// This file chooses modes in a job with job.Omit.Modes, where the destination has the last word on them.

// giveOwnAccess takes the place of the source's mode for a staged file that is complete. Its fd is -1 for a special file.
// A new file gets what creating it with the source's mode would have given. A replacement admits those whom the old version admits.
func (m *metadata) giveOwnAccess(dir *directory, staged string, fd int, e *job.Entry) error {
	_, name := job.Split(e.Path)
	name = m.tree.localName(name)
	old, err := lookAt(dir.fd, name)
	if err != nil && !isErrno(err, unix.ENOENT) {
		return err
	}
	switch {
	case err != nil || old.Kind != e.Kind:
		allowed, err := dir.allowedRights()
		if err != nil {
			return err
		}
		// The file has inherited the lines of the default ACL, and this sets their mask.
		return m.setMode(dir, staged, fd, e, e.Mode&allowed)
	case fd < 0:
		return m.setMode(dir, staged, fd, e, old.Mode&0o777)
	}
	r := replacement{fd: fd, dir: dir.fd, name: name, old: old}
	gid, err := m.wantedGroup(e, nil)
	if err != nil {
		return err
	}
	if err := m.tolerate("permissions", e, r.inheritRights(gid != keepID || r.inheritGroup())); err != nil {
		return err
	}
	if old.Mode&setIDBits == 0 || !m.privileged {
		return nil
	}
	// These bits lend the rights of the owner and the group, and so must not pass to others.
	now, err := statOpen(fd)
	if err != nil || now.UID != old.UID || now.GID != old.GID {
		return err
	}
	return m.setMode(dir, staged, fd, e, now.Mode|old.Mode&setIDBits)
}

// rightsKnown marks a directory's allowed rights as found.
const rightsKnown = 1 << 31

// allowedRights returns the permission bits that a new file in the directory can have. It makes an empty file to find them out,
// since only the storage knows whether the umask counts there, a default ACL, or an ACL of its own kind.
func (dir *directory) allowedRights() (uint32, error) {
	if known := dir.allowed.Load(); known != 0 {
		return known &^ rightsKnown, nil
	}
	name := staging.NewName(dir.id, &job.Entry{}, staging.DataSuffix)
	fd, err := openAt(dir.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o777)
	if err != nil {
		return 0, err
	}
	probe, err := statOpen(fd)
	closeQuietly(fd)
	staging.NoteRemoval(name, unlinkAt(dir.fd, name, 0))
	if err != nil {
		return 0, err
	}
	dir.allowed.Store(probe.Mode&0o777 | rightsKnown)
	return probe.Mode & 0o777, nil
}

// openedDirs remembers the rights that a job has added to directories in order to write in them. It is safe for concurrent use.
type openedDirs struct {
	mu sync.Mutex
	// added maps a path to those bits, and order has the paths as they came.
	added spill.Table
	order spill.Log
}

// take returns the bits that were added to a directory, and forgets them.
func (o *openedDirs) take(path string) (uint32, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	value, found, err := o.added.Get(path)
	if !found || err != nil {
		return 0, err
	}
	return uint32(value[0]), o.added.Put(path, spill.Value{})
}

// noteOpened is told of a directory that has all its owner's rights for the time of the job, and should end with those of mode.
func (t *destTree) noteOpened(path string, mode uint32) error {
	added := ownerRWX &^ mode
	if added == 0 || !t.spec.Omit.Modes { // Any other job sets the whole mode at its end.
		return nil
	}
	o := &t.opened
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, err := o.order.Append([]byte(path)); err != nil {
		return err
	}
	return o.added.Put(path, spill.Value{uint64(added)})
}

// restoreOpened takes back the rights that FinishDir has not, as in a job that was cut. No rerun could know which they were.
func (t *destTree) restoreOpened() {
	defer t.opened.added.Close()
	defer t.opened.order.Close()
	_ = t.opened.order.EachBackward(context.Background(), func(path []byte) error {
		added, err := t.opened.take(string(path))
		if added == 0 {
			return err
		}
		_ = t.at(string(path), func(dir *directory, name string) error { // A failure leaves the directory open to its owner alone.
			now, err := lookAt(dir.fd, name)
			if err != nil || now.Kind != job.Dir {
				return err
			}
			return chmodAt(dir.fd, name, now.Mode&^added)
		})
		return nil
	})
}

// narrowNewTop gives a top that the job has made the mode that any other new directory gets. Top describes it.
func (t *destTree) narrowNewTop(dir *directory, e *job.Entry, top *storage.Info) error {
	if e.Path != "." || e.Partial || !t.topIsNew || !t.spec.Omit.Modes {
		return nil
	}
	if mode := top.Mode & (e.Mode | ownerRWX | unix.S_ISGID); mode != top.Mode {
		if err := chmodAt(dir.fd, ".", mode); err != nil && !isRefusal(err) {
			return err
		}
	}
	return t.noteOpened(e.Path, e.Mode)
}
