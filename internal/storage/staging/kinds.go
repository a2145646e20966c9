package staging

import (
	"encoding/binary"
	"os"
	"strings"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/storage"
)

// The names in this file are not those of files on their way. They have the
// same format, so that they are hidden, and removed once their job is dead.

// NewMarker returns the name for a storage.Marker's marker.
func NewMarker(dir storage.FileID) string { return NewName(dir, &job.Entry{}, LinkSuffix) }

// IsMarker reports whether a name has the shape of a marker's. A peer may have no other name looked up.
func IsMarker(name string) bool {
	_, ok := decode(name)
	return ok && strings.HasSuffix(name, LinkSuffix)
}

// HeartbeatName returns the name by which a process shows that it is alive, on storage that has no inode numbers.
func HeartbeatName(owner Owner) string {
	return nameFor(storage.FileID{}, &job.Entry{Path: "heartbeat"}, owner, 0, LinkSuffix)
}

// NewLock returns a name for a storage.Locker.
func NewLock(dir storage.FileID, kind storage.LockKind, suffix string) string {
	return NewName(dir, &job.Entry{Path: string(kind)}, suffix)
}

var lockKinds = map[string]storage.LockKind{
	FileHashOf(&job.Entry{Path: string(storage.LockHeld)}):   storage.LockHeld,
	FileHashOf(&job.Entry{Path: string(storage.LockTicket)}): storage.LockTicket,
}

// ParseLock describes a name if it is a lock's. It takes any name, and ignores the
// checksum, since jobs must see each other's locks through any mount or protocol.
func ParseLock(name string) (_ storage.Lock, ok bool) {
	if len(name) != nameLen || !strings.HasPrefix(name, Prefix) {
		return storage.Lock{}, false
	}
	kind, ok := lockKinds[FileHash(name)]
	if !ok {
		return storage.Lock{}, false
	}
	owner := OwnerOf(name)
	return storage.Lock{
		Name:  name,
		Kind:  kind,
		Owner: name[len(Prefix):][2*ownerAt : 2*serialAt],
		Local: owner.Local(),
		Dead:  isOrphan(name) || owner.Dead(),
	}, true
}

// Lease is what the name of a lease says beside its owner. That name has these fields:
//
//	4 bytes  leaseMagic, whose last byte is the version
//	2        Target
//	2        a serial number
//	10       the Owner
//	4        Scope
//	4        the checksum
type Lease struct {
	// Target is a hash of the names that the job writes in the top of the destination.
	Target uint16
	// Scope says who can see the lock on the lease.
	Scope uint32
}

const leaseMagic = "lse\x01"

// NewLease returns the name for a lease of this process's.
func NewLease(dir storage.FileID, lease Lease) string {
	var f fields
	owner := Self()
	copy(f[:], leaseMagic)
	binary.BigEndian.PutUint16(f[versionAt:], lease.Target)
	binary.BigEndian.PutUint16(f[versionAt+2:], uint16(lastSerial.Add(1)))
	copy(f[ownerAt:], owner[:])
	binary.BigEndian.PutUint32(f[serialAt:], lease.Scope)
	return f.encode(dir, LinkSuffix)
}

// ParseLease reads a name if it is a lease's.
func ParseLease(name string) (_ Lease, ok bool) {
	f, ok := decode(name)
	if !ok || !strings.HasSuffix(name, LinkSuffix) || string(f[:versionAt]) != leaseMagic {
		return Lease{}, false
	}
	return Lease{Target: binary.BigEndian.Uint16(f[versionAt:]), Scope: binary.BigEndian.Uint32(f[serialAt:])}, true
}

// IsLease reports whether a name is a lease's.
func IsLease(name string) bool {
	_, ok := ParseLease(name)
	return ok
}

// UploadNoteName returns the name of the note about this user's unfinished upload to a
// final name. It is the same in every process. Its process id is 0, so it counts as released.
func UploadNoteName(dir storage.FileID, final string) string {
	hash := xxh3.HashString128Seed(final, uint64(os.Geteuid())).Bytes()
	var f fields
	n := copy(f[:ownerAt+pidAt], hash[:])
	copy(f[serialAt:checksumAt], hash[n:])
	return f.encode(dir, JournalSuffix)
}

// GroupKind is a kind of name that the members of a storage.Group leave for each other. No process owns such a name. In place
// of the owner it has groupMagic, the kind, and five bytes of a hash of the source's version.
type GroupKind byte

// No kind is 0, since the name could then read as released.
const (
	// HeldFile is a file that is complete and synced.
	HeldFile GroupKind = 'h'
	// SplitFile is a file that several members write. It is complete once their records cover it.
	SplitFile GroupKind = 's'
	// GroupsDir is the directory that holds the records of one user's groups.
	GroupsDir GroupKind = 'j'
)

const groupMagic = "shrd"

// GroupName returns the name that all members of a group compute from the same arguments.
func GroupName(dir storage.FileID, e *job.Entry, kind GroupKind, version uint64, serial uint32) string {
	var owner Owner
	binary.BigEndian.PutUint64(owner[2:], version)
	copy(owner[:], groupMagic+string(kind))
	if kind == GroupsDir {
		return nameFor(dir, e, owner, serial, LinkSuffix)
	}
	return nameFor(dir, e, owner, serial, DataSuffix)
}

// IsGroup reports whether the owner is that of a GroupName.
func (o Owner) IsGroup() bool { return string(o[:len(groupMagic)]) == groupMagic }

// IsSplitFile reports whether a name has the shape of a SplitFile's. It takes any name, and ignores the checksum.
func IsSplitFile(name string) bool {
	f, ok := decode(name)
	return ok && IsData(name) && f.owner().IsGroup() && GroupKind(f[ownerAt+len(groupMagic)]) == SplitFile
}

// WithoutSerial returns the part of a name that is the same for all split files of one name and version.
func WithoutSerial(name string) string { return name[:len(Prefix)+2*serialAt] }
