package posix

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// inheritAccess gives a staged upload the group, the ACL and the mode of the file that it replaces. The mode's group bits
// have their meaning only with that group and that ACL. If either cannot be had, they grant no more than everyone has.
func (u *upload) inheritAccess() {
	const groupBits, otherBits = 0o070, 0o007
	mode := u.old.Mode & 0o777
	if !u.inheritGroup() || !u.inheritACL() {
		mode = mode&^groupBits | mode&((mode&otherBits)<<3)
	}
	_ = unix.Fchmod(u.fd, mode) // If this fails, the file stays private.
}

func (u *upload) inheritGroup() bool {
	_ = unix.Fchown(u.fd, keepID, int(u.old.GID)) // The file may have the group already, from its directory.
	staged, err := statOpen(u.fd)
	return err == nil && staged.GID == u.old.GID
}

// inheritACL also takes away an ACL that has come from the directory's default, if the old version has none.
func (u *upload) inheritACL() bool {
	if !hasACLs {
		return true
	}
	acl, err := u.oldACL()
	if err == nil {
		return unix.Fsetxattr(u.fd, accessACLAttr, acl, 0) == nil
	}
	if errors.Is(err, errNoAttr) {
		err = unix.Fremovexattr(u.fd, accessACLAttr)
	}
	return err == nil || errors.Is(err, errNoAttr) || isErrno(err, unix.ENOTSUP, unix.ENOSYS)
}

// oldACL opens the old version only where /proc is missing, since that may be forbidden, or recall it from tape.
func (u *upload) oldACL() ([]byte, error) {
	path := fmt.Sprintf("/proc/self/fd/%d/%s", u.dir.fd, u.name)
	acl, err := readSized(func(buf []byte) (int, error) { return unix.Lgetxattr(path, accessACLAttr, buf) })
	if !isErrno(err, unix.ENOENT, unix.EACCES) {
		return acl, err
	}
	fd, _, err := openRegularAt(u.dir.fd, u.name, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer closeQuietly(fd)
	return readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, accessACLAttr, buf) })
}
