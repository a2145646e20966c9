package posix

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// replacement is a staged file that is to admit those whom the file that it replaces admits.
type replacement struct {
	// fd is the staged file. The old version has a name in dir, and old describes it.
	fd   int
	dir  int
	name string
	old  *storage.Info
}

// inheritAccess gives a staged upload the group, the ACL and the mode of the file that it replaces.
func (u *upload) inheritAccess() {
	r := replacement{fd: u.fd, dir: u.dir.fd, name: u.name, old: u.old}
	_ = r.inheritRights(r.inheritGroup()) // If this fails, the file stays private.
}

// inheritGroup reports whether the staged file has the old version's group.
func (r replacement) inheritGroup() bool {
	_ = unix.Fchown(r.fd, keepID, int(r.old.GID)) // The file may have the group already, from its directory.
	staged, err := statOpen(r.fd)
	return err == nil && staged.GID == r.old.GID
}

// inheritRights copies the ACL and the mode. The mode's group bits have their meaning only with the
// right group and that ACL. If either cannot be had, they grant no more than everyone has.
func (r replacement) inheritRights(hasRightGroup bool) error {
	mode := r.old.Mode & (unix.S_ISVTX | 0o777)
	exact := hasRightGroup && r.inheritACL()
	if !exact {
		mode = mode&^storage.GroupBits | mode&((mode&storage.OtherBits)<<3)
	}
	if err := ignoringEINTR(func() error { return unix.Fchmod(r.fd, mode) }); err != nil || !exact || !hasACLs {
		return err
	}
	// This comes last, because a change of mode rewrites such an ACL. Most storage has none.
	if acl, err := r.oldAttr(nfs4ACLAttr); err == nil && len(acl) > 0 {
		return unix.Fsetxattr(r.fd, nfs4ACLAttr, acl, 0)
	}
	return nil
}

// inheritACL also takes away an ACL that has come from the directory's default, if the old version has none.
func (r replacement) inheritACL() bool {
	if !hasACLs {
		return true
	}
	acl, err := r.oldAttr(accessACLAttr)
	if err == nil {
		return unix.Fsetxattr(r.fd, accessACLAttr, acl, 0) == nil
	}
	if errors.Is(err, errNoAttr) {
		err = unix.Fremovexattr(r.fd, accessACLAttr)
	}
	return err == nil || errors.Is(err, errNoAttr) || isErrno(err, unix.ENOTSUP, unix.ENOSYS)
}

// oldAttr opens the old version only where /proc is missing, since that may be forbidden, or recall it from tape.
func (r replacement) oldAttr(attr string) ([]byte, error) {
	path := fmt.Sprintf("/proc/self/fd/%d/%s", r.dir, r.name)
	value, err := readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(path, attr, buf) })
	if !isErrno(err, unix.ENOENT, unix.EACCES) {
		return value, err
	}
	fd, _, err := openRegularAt(r.dir, r.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(fd)
	return readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, attr, buf) })
}
