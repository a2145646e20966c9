package posix

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

const (
	setIDBits       = unix.S_ISUID | unix.S_ISGID
	keepID          = -1
	privilegeRemedy = "; start the receiving side with --allow-privileged to keep them"
)

// hasACLs is false on macOS, which would store one as an attribute that means nothing.
var hasACLs = runtime.GOOS == "linux"

// metadata sets owners, modes, attributes and times at a destination. What the storage
// refuses, or the job may not set, gets one notice for each kind. It is safe for concurrent use.
type metadata struct {
	tree     *destTree
	syncer   *syncer
	prober   *prober
	preserve *job.Preserve
	omit     *job.Omit
	// privileged allows owners, setuid and setgid files, and privileged attributes.
	privileged bool
	// actsAsRoot is privileged for owners and attributes. It is false if the job is to omit what an ordinary user would be refused.
	actsAsRoot bool
	// user is the one that the job runs as.
	user     int
	accounts accounts
}

func (m *metadata) SetTime(_ context.Context, path string, t job.Time) error {
	m.tree.dirty.Store(true)
	err := m.tree.at(path, func(dir *directory, name string) error { return setModTime(dir.fd, name, t) })
	return m.tree.fail(path, "set its time", err)
}

// isSettled reports whether update would have nothing to look at, to change or to sync, as for most files of a rerun.
func (m *metadata) isSettled(e *job.Entry, old *storage.Info) bool {
	hasMore := e.Extra != nil || m.preserve.Xattrs || m.preserve.ACLs
	hasTime := old.ModTime == e.ModTime || m.omit.Times
	return !hasMore && e.Kind == job.File && old.Mode == m.mode(e) && hasTime && !m.mayNeedSync(old)
}

// mayNeedSync reports whether an earlier job of this user's may have changed a name, and died before it synced it.
func (m *metadata) mayNeedSync(old *storage.Info) bool {
	return int(old.UID) == m.user && old.MayBeUnsyncedAt(m.tree.began)
}

// update gives the metadata of e to a name that exists, and that old describes.
func (m *metadata) update(dir *directory, name string, e *job.Entry, old *storage.Info) error {
	changed, err := m.setOwner(dir, name, e, old)
	if err == nil && e.Kind != job.Symlink {
		var accessChanged bool
		accessChanged, err = m.updateAccess(dir, name, e, old, changed)
		changed = changed || accessChanged
	}
	if err == nil && !m.timeIsRight(dir, e, old) {
		changed, err = true, m.resetTime(dir, name, e, old)
	}
	if err != nil || !changed && !m.mayNeedSync(old) {
		return err
	}
	m.tree.dirty.Store(true)
	if e.Kind == job.File && m.mode(e)&0o400 != 0 {
		return m.syncer.syncSoon(dir, name)
	}
	return nil // What cannot be opened is left to the sync of its directory.
}

func (m *metadata) timeIsRight(dir *directory, e *job.Entry, old *storage.Info) bool {
	if old.ModTime == e.ModTime || m.omit.Time(e.Kind) {
		return true
	}
	return e.Kind != job.Dir && old.ModTime.Std().Sub(e.ModTime.Std()).Abs() < m.prober.resolutionIn(dir)
}

// updateAccess sets the attributes and mode of a name that exists.
func (m *metadata) updateAccess(dir *directory, name string, e *job.Entry, old *storage.Info, newOwner bool) (changed bool, err error) {
	mode, fd := old.Mode, -1
	if (m.preserve.Xattrs || m.preserve.ACLs) && e.Kind != job.Special { // Opening a device or a pipe has effects of its own.
		// Reading and setting attributes takes the same permissions as the data does.
		if mode&0o600 != 0o600 && isMine(old) && os.Geteuid() != 0 {
			if err := chmodAt(dir.fd, name, mode|0o600); err == nil {
				mode |= 0o600
			}
		}
		fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		if err == nil {
			defer closeQuietly(fd)
			changed, err = m.setAttrs(fd, e)
		}
		if err := m.tolerate("extended attributes", e, err); err != nil {
			return changed, err
		}
	}
	// A new owner clears the setuid bit, and a new ACL changes the group's bits.
	want := m.mode(e)
	if m.omit.Modes && newOwner && e.Kind != job.Dir { // The bits were meant for the old owner.
		want &^= setIDBits
	}
	if mode != want || !m.omit.Modes && (changed || newOwner) {
		changed = changed || old.Mode != want
		err = m.tolerate("permissions", e, chmodAt(dir.fd, name, want))
	}
	if err != nil || fd < 0 {
		return changed, err
	}
	newACL, err := m.setNFS4ACL(fd, e)
	return changed || newACL, err
}

// setOnStaged gives a staged file its metadata.
func (m *metadata) setOnStaged(dir *directory, name string, fd int, e *job.Entry) error {
	if _, err := m.setOwner(dir, name, e, nil); err != nil {
		return err
	}
	if e.Kind == job.File && (m.preserve.Xattrs || m.preserve.ACLs) {
		if _, err := m.setAttrs(fd, e); err != nil {
			return err
		}
	}
	if err := m.giveAccess(dir, name, fd, e); err != nil {
		return err
	}
	return m.setTime(dir, name, fd, e)
}

// giveAccess ends the time in which a staged file is private.
func (m *metadata) giveAccess(dir *directory, name string, fd int, e *job.Entry) error {
	switch {
	case e.Kind == job.Symlink:
		return nil
	case m.omit.Modes:
		return m.giveOwnAccess(dir, name, fd, e)
	}
	err := m.setMode(dir, name, fd, e, m.mode(e))
	if err == nil && e.Kind == job.File {
		_, err = m.setNFS4ACL(fd, e)
	}
	return err
}

// setMode takes the descriptor of a file that is open, or else -1.
func (m *metadata) setMode(dir *directory, name string, fd int, e *job.Entry, mode uint32) error {
	if fd < 0 {
		return m.tolerate("permissions", e, chmodAt(dir.fd, name, mode))
	}
	return m.tolerate("permissions", e, ignoringEINTR(func() error { return unix.Fchmod(fd, mode) }))
}

// tolerate turns storage's refusal of a kind of metadata into one notice.
func (m *metadata) tolerate(what string, e *job.Entry, err error) error {
	if !isRefusal(err) {
		return err
	}
	m.tree.noticeOnce(what, e.Path, fmt.Sprintf("the destination refuses to set %s (%v), here and perhaps elsewhere; contents are not affected", what, err))
	return nil
}

// mode is the one that an entry may have. In a job that omits modes, the entry has the destination's own by now.
func (m *metadata) mode(e *job.Entry) uint32 {
	if e.Kind == job.Dir || m.privileged || m.omit.Modes || e.Mode&setIDBits == 0 {
		return e.Mode
	}
	m.tree.noticeOnce("setuid", e.Path, "setuid and setgid bits on files are dropped"+privilegeRemedy)
	return e.Mode &^ setIDBits
}

// isShared reports whether a name is another user's, in a job that omits modes, as one in a shared directory does.
func (m *metadata) isShared(old *storage.Info) bool {
	return m.omit.Modes && m.user != 0 && int(old.UID) != m.user
}

// resetTime is setTime for a name that exists. Only its owner may set its time, which is to be expected in a shared directory.
func (m *metadata) resetTime(dir *directory, name string, e *job.Entry, old *storage.Info) error {
	if m.isShared(old) && !m.omit.Time(e.Kind) {
		err := setModTime(dir.fd, name, e.ModTime) // Storage that maps users may show the job's own files under another number.
		if isRefusal(err) {
			return nil
		}
		return err
	}
	return m.setTime(dir, name, -1, e)
}

// setTime takes the descriptor of a file that is open, or else -1.
func (m *metadata) setTime(dir *directory, name string, fd int, e *job.Entry) error {
	if m.omit.Time(e.Kind) {
		return nil
	}
	if e.Kind == job.File { // For anything else, a probe might disturb the time of a directory that is finished.
		unit := m.prober.resolutionIn(dir)
		switch {
		case unit == storage.TimesNotKept:
			m.tree.noticeOnce("times", e.Path, "the destination does not keep times, so later runs compare contents instead")
		case unit > time.Nanosecond && storage.TimeUnit(e.ModTime) < unit:
			m.tree.noticeOnce("times", e.Path, fmt.Sprintf("the destination rounds times to %v; contents are not affected", unit))
		}
	}
	if fd >= 0 {
		return m.tolerate("times", e, setModTimeOfOpen(dir.fd, name, fd, e.ModTime))
	}
	return m.tolerate("times", e, setModTime(dir.fd, name, e.ModTime))
}

// manages reports whether the job may set and remove an attribute.
func (m *metadata) manages(name string) bool {
	class := attrClass(name)
	return m.preserve.Xattrs && (class == plainAttr || (class == privilegedAttr && m.actsAsRoot))
}

// wantedAttrs are e's attributes that the job may set, with the ACLs last, as
// they can take away the permission to set others.
func (m *metadata) wantedAttrs(e *job.Entry) (want []job.Attr, err error) {
	if e.Extra == nil {
		return nil, nil
	}
	for _, attr := range e.Extra.Attrs {
		if m.manages(attr.Name) {
			want = append(want, attr)
		} else if isRichACL(attr.Name) {
			continue // setNFS4ACL deals with it.
		} else if attrClass(attr.Name) == privilegedAttr {
			m.noticeForbidden("privileged attributes", e, "trusted and security attributes are dropped")
		} else {
			m.tree.noticeOnce("foreign attributes", e.Path, "attributes outside the user namespace, such as "+attr.Name+", are dropped")
		}
	}
	if m.preserve.ACLs && !hasACLs && len(e.Extra.ACL)+len(e.Extra.DefaultACL) > 0 {
		m.tree.noticeOnce("ACLs", e.Path, "ACLs are dropped, as macOS has no POSIX ACLs; contents are not affected")
		return want, nil
	}
	add := func(name string, acl []job.ACLEntry) error {
		if !m.preserve.ACLs || len(acl) == 0 {
			return nil
		}
		value, err := m.encodeACL(e, acl)
		want = append(want, job.Attr{Name: name, Value: value})
		return err
	}
	if err := add(defaultACLAttr, e.Extra.DefaultACL); err != nil {
		return nil, err
	}
	err = add(accessACLAttr, e.Extra.ACL)
	return want, err
}

// tooLargeAsRefusal is for storage that has little room for attributes, and says so as if it were full.
func tooLargeAsRefusal(err error) error {
	if isErrno(err, unix.E2BIG, unix.ERANGE, unix.ENOSPC) {
		return fmt.Errorf("too large: %w", unix.EINVAL)
	}
	return err
}

// setAttrs makes the attributes that the job manages equal to e's.
func (m *metadata) setAttrs(fd int, e *job.Entry) (changed bool, err error) {
	old, err := m.readManaged(fd)
	if err != nil {
		return false, m.tolerate("extended attributes", e, err)
	}
	change := func(name string, call func() error) {
		callErr := ignoringEINTR(call)
		changed = changed || callErr == nil
		what := "extended attributes"
		if isACL(name) {
			what = "ACLs"
		}
		if err == nil {
			err = m.tolerate(what, e, tooLargeAsRefusal(callErr))
		}
	}
	want, err := m.wantedAttrs(e)
	if err != nil {
		return false, err
	}
	toRemove, toSet := compareAttrs(old, want)
	for _, attr := range toRemove {
		change(attr.Name, func() error { return unix.Fremovexattr(fd, attr.Name) })
	}
	for _, attr := range toSet {
		change(attr.Name, func() error { return unix.Fsetxattr(fd, attr.Name, attr.Value, 0) })
	}
	return changed, err
}
