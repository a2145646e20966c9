package posix

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// nfs4ACLAttr holds an NFSv4 ACL as the protocol encodes it. It travels among
// an entry's attributes, and a receiver that does not know it gives a notice.
const nfs4ACLAttr = "system.nfs4_acl"

// otherACLAttrs hold ACLs in forms that only their own file systems know. They travel so that the receiver can say that it drops them.
var otherACLAttrs = []string{"system.nfs4_acl_xdr", "system.nfs4acl", "system.gpfs_nfs4_acl", "system.richacl", "system.cifs_acl"}

// isRichACL reports whether an attribute holds an ACL other than a POSIX one.
func isRichACL(name string) bool { return name == nfs4ACLAttr || slices.Contains(otherACLAttrs, name) }

// nfs4ACLOf returns the NFSv4 ACL that an entry is to get, or nil. It gives a notice for what cannot be kept.
func (m *metadata) nfs4ACLOf(e *job.Entry) (acl []byte) {
	if e.Extra == nil || !m.preserve.ACLs {
		return nil
	}
	for _, attr := range e.Extra.Attrs {
		switch {
		case !isRichACL(attr.Name):
		case attr.Name != nfs4ACLAttr || !hasACLs:
			m.tree.noticeOnce("other ACLs", e.Path, "NFSv4 or Windows ACLs that are stored as "+attr.Name+" are dropped; contents are not affected")
		case m.tree.spec.Chmod != "":
			m.tree.noticeOnce("changed ACLs", e.Path, "NFSv4 ACLs are dropped, as they would undo --chmod; contents are not affected")
		case namesNumbers(attr.Value) && !m.preserve.NumericIDs:
			m.tree.noticeOnce("numeric ACLs", e.Path, "NFSv4 ACLs that name users or groups by number are dropped; add --numeric-ids if both ends use the same numbers")
		default:
			acl = attr.Value
		}
	}
	return acl
}

// setNFS4ACL must come after the mode is set, because a change of mode rewrites or discards such an ACL.
func (m *metadata) setNFS4ACL(fd int, e *job.Entry) (changed bool, err error) {
	acl := m.nfs4ACLOf(e)
	if acl == nil {
		return false, nil
	}
	old, err := readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, nfs4ACLAttr, buf) })
	if err == nil && bytes.Equal(old, acl) {
		return false, nil
	}
	err = ignoringEINTR(func() error { return unix.Fsetxattr(fd, nfs4ACLAttr, acl, 0) })
	return err == nil, m.tolerate("NFSv4 ACLs", e, tooLargeAsRefusal(err))
}

// lacksNFS4ACL reports whether setNFS4ACL would change a file.
func (m *metadata) lacksNFS4ACL(fd int, e *job.Entry) bool {
	acl := m.nfs4ACLOf(e)
	if acl == nil {
		return false
	}
	old, err := readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, nfs4ACLAttr, buf) })
	return !isRefusal(err) && !bytes.Equal(old, acl)
}

// namesNumbers reports whether an ACL has an entry for a bare number, which may be another user's at
// another site. The encoding (RFC 8881, 6.2.1) is a count, then for each entry a type, flags, a mask and a padded name.
func namesNumbers(acl []byte) bool {
	const countSize, headerSize = 4, 16
	rest := acl[min(countSize, len(acl)):]
	for len(rest) >= headerSize {
		length := uint64(binary.BigEndian.Uint32(rest[headerSize-4:]))
		rest = rest[headerSize:]
		who := rest[:min(length, uint64(len(rest)))]
		if len(who) > 0 && len(bytes.Trim(who, "0123456789\x00")) == 0 {
			return true
		}
		rest = rest[min((length+3)&^3, uint64(len(rest))):]
	}
	return false
}
