package posix

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

type attrKind int

const (
	plainAttr attrKind = iota
	privilegedAttr
	// systemAttr is the file system's own, such as an ACL or a Lustre layout.
	systemAttr
)

// Linux keeps a POSIX ACL in an attribute: a version, then a tag, permissions
// and an id for each line, little-endian.
const (
	accessACLAttr  = "system.posix_acl_access"
	defaultACLAttr = "system.posix_acl_default"
	aclVersion     = 2
	aclHeaderSize  = 4
	aclLineSize    = 8
	aclNamedUser   = 0x02
	aclNamedGroup  = 0x08
	aclNoID        = ^uint32(0)
)

// maxAttrBytes keeps an entry well inside one frame.
const maxAttrBytes = 512 << 10

var errTooManyAttrs = &job.Error{
	Code:   job.ErrFailed,
	Cause:  "its extended attributes take more than 512 KiB",
	Remedy: "copy it without --xattrs",
}

// addMetadata reads the optional metadata that the job asks for. It calls open only
// for a file or directory, and only if attributes are wanted.
func (a *accounts) addMetadata(info *storage.Info, want job.Preserve, open func() (int, error)) error {
	if !want.Owner && !want.Group && !want.Xattrs && !want.ACLs {
		return nil
	}
	info.Extra = new(job.Extra)
	if want.Owner {
		owner, err := a.named(userAccount, info.UID, want)
		if err != nil {
			return err
		}
		info.Extra.Owner = &owner
	}
	if want.Group {
		group, err := a.named(groupAccount, info.GID, want)
		if err != nil {
			return err
		}
		info.Extra.Group = &group
	}
	if info.Kind > job.Dir || (!want.Xattrs && !want.ACLs) {
		return nil
	}
	fd, err := open()
	if err != nil {
		return err
	}
	defer closeQuietly(fd)
	attrs, err := readAttrs(fd, func(name string) bool {
		return (want.Xattrs && attrClass(name) != systemAttr) || (want.ACLs && (isACL(name) || isRichACL(name)))
	})
	for _, attr := range attrs {
		switch attr.Name {
		case accessACLAttr:
			info.Extra.ACL, err = a.decodeACL(attr.Value, want)
		case defaultACLAttr:
			info.Extra.DefaultACL, err = a.decodeACL(attr.Value, want)
		default:
			info.Extra.Attrs = append(info.Extra.Attrs, attr)
		}
		if err != nil {
			break
		}
	}
	return err
}

func isACL(name string) bool { return name == accessACLAttr || name == defaultACLAttr }

// readAttrs returns the wanted attributes, and none where storage has no such thing.
func readAttrs(fd int, wanted func(name string) bool) (attrs []job.Attr, err error) {
	names, err := readSized(func(buf []byte) (int, error) { return unix.Flistxattr(fd, buf) })
	if isErrno(err, unix.ENOTSUP, unix.EOPNOTSUPP, unix.ENOSYS) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	size := 0
	for name := range strings.SplitSeq(string(names), "\x00") {
		if name == "" || !wanted(name) {
			continue
		}
		value, err := readSized(func(buf []byte) (int, error) { return unix.Fgetxattr(fd, name, buf) })
		if errors.Is(err, errNoAttr) {
			continue
		} else if err != nil {
			return nil, err
		}
		size += len(name) + len(value)
		if size > maxAttrBytes {
			return nil, errTooManyAttrs
		}
		attrs = append(attrs, job.Attr{Name: name, Value: value})
	}
	return attrs, nil
}

// readSized asks for a value's size and then for the value, again if it grew between.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	for {
		size, err := read(nil)
		if err == nil && size == 0 {
			return nil, nil
		} else if err == nil {
			buf := make([]byte, size)
			size, err = read(buf)
			if err == nil {
				return buf[:size], nil
			}
		}
		if !isErrno(err, unix.ERANGE, unix.EINTR) {
			return nil, err
		}
	}
}

func (a *accounts) decodeACL(value []byte, want job.Preserve) (acl []job.ACLEntry, err error) {
	for b := value[min(aclHeaderSize, len(value)):]; len(b) >= aclLineSize; b = b[aclLineSize:] {
		line := job.ACLEntry{Tag: binary.LittleEndian.Uint16(b), Perm: binary.LittleEndian.Uint16(b[2:])}
		if line.Tag == aclNamedUser || line.Tag == aclNamedGroup {
			line.Who, err = a.named(line.Tag == aclNamedGroup, binary.LittleEndian.Uint32(b[4:]), want)
			if err != nil {
				return nil, err
			}
		}
		acl = append(acl, line)
	}
	return acl, nil
}

// encodeACL leaves out the lines for those who have no id here.
func (m *metadata) encodeACL(e *job.Entry, theirs []job.ACLEntry) ([]byte, error) {
	var acl []job.ACLEntry
	for _, line := range theirs {
		id := aclNoID
		if line.Tag == aclNamedUser || line.Tag == aclNamedGroup {
			local, err := m.localID(e, line.Tag == aclNamedGroup, line.Who)
			if err != nil {
				return nil, err
			} else if local == keepID {
				continue
			}
			id = uint32(local)
		}
		line.Who.ID = id
		acl = append(acl, line)
	}
	// Mapping names may have changed the order, which the kernel is particular about.
	slices.SortFunc(acl, func(a, b job.ACLEntry) int {
		return cmp.Or(cmp.Compare(a.Tag, b.Tag), cmp.Compare(a.Who.ID, b.Who.ID))
	})
	value := binary.LittleEndian.AppendUint32(nil, aclVersion)
	for _, line := range acl {
		value = binary.LittleEndian.AppendUint16(value, line.Tag)
		value = binary.LittleEndian.AppendUint16(value, line.Perm)
		value = binary.LittleEndian.AppendUint32(value, line.Who.ID)
	}
	return value, nil
}
