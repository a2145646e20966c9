package posix

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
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

// SetMeta gives an entry whose contents are right the metadata of e. With
// restamp it sets the time even if that is right, which renews the change time.
func (d *Dest) SetMeta(ctx context.Context, e *job.Entry, have *storage.Info, restamp bool) error {
	return d.fail(e.Path, "set its metadata", d.at(e.Path, func(dir *directory, name string) error {
		if restamp {
			if err := d.setTime(dir, name, e); err != nil {
				return err
			}
		}
		return d.adjust(dir, name, e, have)
	}))
}

func (d *Dest) adjust(dir *directory, name string, e *job.Entry, have *storage.Info) error {
	changed, err := d.setOwner(dir, name, e, have)
	if err == nil && e.Kind != job.Symlink {
		var reprotected bool
		reprotected, err = d.reprotect(dir, name, e, have, changed)
		changed = changed || reprotected
	}
	if err == nil && !d.timeIsRight(dir, e, have) {
		changed, err = true, d.setTime(dir, name, e)
	}
	if err != nil || !changed && (!have.MayBeUnsynced() || !isMine(have)) {
		return err
	}
	d.changed.Store(true)
	if e.Kind == job.File && d.mode(e)&0o400 != 0 {
		return d.flushSoon(dir, name)
	}
	return nil // it goes with its directory's flush
}

func (d *Dest) timeIsRight(dir *directory, e *job.Entry, have *storage.Info) bool {
	if have.ModTime == e.ModTime {
		return true
	}
	return e.Kind != job.Dir && have.ModTime.Std().Sub(e.ModTime.Std()).Abs() < d.probeResolution(dir)
}

// reprotect sets the attributes and mode of a name that exists.
func (d *Dest) reprotect(dir *directory, name string, e *job.Entry, have *storage.Info, newOwner bool) (changed bool, err error) {
	mode, fd := have.Mode, -1
	if d.spec.Preserve.Xattrs || d.spec.Preserve.ACLs {
		if mode&0o600 != 0o600 && isMine(have) && os.Geteuid() != 0 && chmodAt(dir.fd, name, mode|0o600) == nil {
			mode |= 0o600 // attributes follow the permissions of the data
		}
		fd, err = openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
		if err == nil {
			defer closeQuietly(fd)
			changed, err = d.setAttrs(fd, e)
		}
		if err = d.tolerate("extended attributes", e, err); err != nil {
			return changed, err
		}
	}
	// A new owner clears the setuid bit, and a new ACL changes the group's bits.
	if want := d.mode(e); mode != want || changed || newOwner {
		changed = changed || have.Mode != want
		err = d.tolerate("permissions", e, chmodAt(dir.fd, name, want))
	}
	if err != nil || fd < 0 {
		return changed, err
	}
	newACL, err := d.setNFS4ACL(fd, e)
	return changed || newACL, err
}

// stamp gives a staged file its metadata.
func (d *Dest) stamp(dir *directory, name string, fd int, e *job.Entry) error {
	if _, err := d.setOwner(dir, name, e, nil); err != nil {
		return err
	}
	if e.Kind == job.File {
		if d.spec.Preserve.Xattrs || d.spec.Preserve.ACLs {
			if _, err := d.setAttrs(fd, e); err != nil {
				return err
			}
		}
		if err := d.tolerate("permissions", e, uninterrupted(func() error { return unix.Fchmod(fd, d.mode(e)) })); err != nil {
			return err
		}
		if _, err := d.setNFS4ACL(fd, e); err != nil {
			return err
		}
	}
	return d.setTime(dir, name, e)
}

// tolerate turns storage's refusal of a kind of metadata into one notice.
func (d *Dest) tolerate(what string, e *job.Entry, err error) error {
	if !refused(err) {
		return err
	}
	d.noticeOnce(what, e.Path, fmt.Sprintf("the destination refuses to set %s (%v), here and perhaps elsewhere; contents are not affected", what, err))
	return nil
}

func (d *Dest) mode(e *job.Entry) uint32 {
	if e.Kind == job.Dir || d.privileged || e.Mode&setIDBits == 0 {
		return e.Mode
	}
	d.noticeOnce("setuid", e.Path, "setuid and setgid bits on files are dropped"+privilegeRemedy)
	return e.Mode &^ setIDBits
}

func setModTime(dir int, name string, t job.Time) error {
	times := []unix.Timespec{{Nsec: keepTime}, {Sec: t.Sec, Nsec: t.Nsec}}
	return uninterrupted(func() error { return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW) })
}

func (d *Dest) setTime(dir *directory, name string, e *job.Entry) error {
	if e.Kind == job.File { // a probe would disturb the time of a directory that is finished
		switch unit := d.probeResolution(dir); {
		case unit == storage.TimesNotKept:
			d.noticeOnce("times", e.Path, "the destination does not keep times, so later runs compare contents instead")
		case unit > time.Nanosecond && storage.TimeUnit(e.ModTime) < unit:
			d.noticeOnce("times", e.Path, fmt.Sprintf("the destination rounds times to %v; contents are not affected", unit))
		}
	}
	return d.tolerate("times", e, setModTime(dir.fd, name, e.ModTime))
}

// setOwner changes the owner and group where asked, allowed and different. Have is nil for a new file.
func (d *Dest) setOwner(dir *directory, name string, e *job.Entry, have *storage.Info) (changed bool, err error) {
	if e.Extra == nil {
		return false, nil
	}
	uid, gid := keepID, keepID
	if who := e.Extra.Owner; who != nil && d.spec.Preserve.Owner {
		uid, err = d.localID(e, userAccount, *who)
		if err != nil && d.privileged { // otherwise the owner is dropped in any case
			return false, err
		}
		if have != nil && uid == int(have.UID) {
			uid = keepID
		} else if !d.privileged {
			if uid != os.Geteuid() {
				d.noticeOnce("privileged owners", e.Path, "owners are dropped"+privilegeRemedy)
			}
			uid = keepID
		}
	}
	if who := e.Extra.Group; who != nil && d.spec.Preserve.Group {
		gid, err = d.localID(e, groupAccount, *who)
		if err != nil {
			return false, err
		}
		if gid == keepID || have != nil && gid == int(have.GID) {
			gid = keepID
		} else if !d.privileged && !inGroup(gid) {
			d.noticeOnce("privileged groups", e.Path, "groups that the receiving user is not in are dropped"+privilegeRemedy)
			gid = keepID
		}
	}
	if uid == keepID && gid == keepID {
		return false, nil
	}
	err = uninterrupted(func() error { return unix.Fchownat(dir.fd, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) })
	return err == nil, d.tolerate("owners", e, err)
}

// localID returns the id for one of the peer's users or groups, or keepID if there is none.
func (d *Dest) localID(e *job.Entry, kind accountKind, who job.Principal) (int, error) {
	id, err := d.accounts.localID(kind, who)
	if errors.Is(err, errNumberTaken) {
		d.noticeOnce("unknown "+kind.String(), e.Path, fmt.Sprintf("the %v %q is dropped, here and wherever a name is unknown at the destination "+
			"and its number is another account's; create the account there, or add --numeric-ids", kind, who.Name))
		return keepID, nil
	} else if err != nil {
		return keepID, err
	}
	return int(id), nil
}

func inGroup(gid int) bool {
	groups, _ := os.Getgroups()
	return gid == os.Getegid() || slices.Contains(groups, gid)
}

// manages reports whether the job may set and remove an attribute.
func (d *Dest) manages(name string) bool {
	class := attrClass(name)
	return d.spec.Preserve.Xattrs && (class == plainAttr || (class == privilegedAttr && d.privileged))
}

// wantedAttrs are e's attributes that the job may set, with the ACLs last, as
// they can take away the permission to set others.
func (d *Dest) wantedAttrs(e *job.Entry) (want []job.Attr, err error) {
	if e.Extra == nil {
		return nil, nil
	}
	for _, attr := range e.Extra.Attrs {
		if d.manages(attr.Name) {
			want = append(want, attr)
		} else if isRichACL(attr.Name) {
			continue // setNFS4ACL deals with it
		} else if attrClass(attr.Name) == privilegedAttr {
			d.noticeOnce("privileged attributes", e.Path, "trusted and security attributes are dropped"+privilegeRemedy)
		} else {
			d.noticeOnce("foreign attributes", e.Path, "attributes outside the user namespace, such as "+attr.Name+", are dropped")
		}
	}
	if d.spec.Preserve.ACLs && !hasACLs && len(e.Extra.ACL)+len(e.Extra.DefaultACL) > 0 {
		d.noticeOnce("ACLs", e.Path, "ACLs are dropped, as macOS has no POSIX ACLs; contents are not affected")
		return want, nil
	}
	add := func(name string, acl []job.ACLEntry) error {
		if !d.spec.Preserve.ACLs || len(acl) == 0 {
			return nil
		}
		value, err := d.encodeACL(e, acl)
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
	if isAny(err, unix.E2BIG, unix.ERANGE, unix.ENOSPC) {
		return fmt.Errorf("too large: %w", unix.EINVAL)
	}
	return err
}

// setAttrs makes the attributes that the job manages equal to e's.
func (d *Dest) setAttrs(fd int, e *job.Entry) (changed bool, err error) {
	have, err := readAttrs(fd, func(name string) bool { return d.manages(name) || (d.spec.Preserve.ACLs && isACL(name)) })
	if err != nil {
		return false, d.tolerate("extended attributes", e, err)
	}
	change := func(name string, call func() error) {
		callErr := uninterrupted(call)
		changed = changed || callErr == nil
		what := "extended attributes"
		if isACL(name) {
			what = "ACLs"
		}
		if err == nil {
			err = d.tolerate(what, e, tooLargeAsRefusal(callErr))
		}
	}
	want, err := d.wantedAttrs(e)
	if err != nil {
		return false, err
	}
	for _, old := range have {
		if !slices.ContainsFunc(want, func(a job.Attr) bool { return a.Name == old.Name }) {
			change(old.Name, func() error { return unix.Fremovexattr(fd, old.Name) })
		}
	}
	for _, attr := range want {
		if !slices.ContainsFunc(have, func(a job.Attr) bool { return a.Name == attr.Name && bytes.Equal(a.Value, attr.Value) }) {
			change(attr.Name, func() error { return unix.Fsetxattr(fd, attr.Name, attr.Value, 0) })
		}
	}
	return changed, err
}
