// Package staging makes and reads the hidden names that haul gives at a destination: those of
// staged files, journals, markers, locks and leases. A name says which process owns it, so that
// one job can tell whether another job's file is in use. All back ends share the format.
//
// A name is .haul-HEX and a suffix. HEX stands for these fields, big-endian:
//
//	4 bytes  a hash of the final name, by which a rerun finds the file
//	4        a hash of the file's size and time
//	10       the Owner
//	4        a serial number, so that no two jobs ever share a staged file
//	4        a checksum of all the above and the inode number of the directory
//
// The checksum tells haul's own files from a user's that only look like them, such as a copy in
// another directory. A back end that has no inode numbers passes the zero FileID for each directory.
package staging

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
	"haul/internal/storage"
)

// These are the parts of a name around its digits.
const (
	Prefix = ".haul-"
	// DataSuffix ends the name of a staged file.
	DataSuffix = ".part"
	// JournalSuffix ends the name of a record of what a staged file holds.
	JournalSuffix = ".jrnl"
	// LinkSuffix ends the name of what holds no data to resume, such as a staged link or a marker.
	LinkSuffix = ".link"
)

// These are the offsets of the fields, in bytes.
const (
	versionAt  = 4
	ownerAt    = 8
	serialAt   = 18
	checksumAt = 22
	fieldsEnd  = 26

	suffixAt = len(Prefix) + 2*fieldsEnd
	nameLen  = suffixAt + len(DataSuffix)
)

// fields are the bytes that a name's digits stand for.
type fields [fieldsEnd]byte

var lastSerial atomic.Uint32

// fieldsOf fills in what depends only on the file.
func fieldsOf(e *job.Entry) (f fields) {
	_, name := job.Split(e.Path)
	version := uint64(e.Size) ^ uint64(e.ModTime.Sec)<<30 ^ uint64(e.ModTime.Nsec)
	binary.BigEndian.PutUint32(f[:], uint32(xxh3.HashString(name)))
	binary.BigEndian.PutUint32(f[versionAt:], uint32(xxh3.HashStringSeed(name, version)))
	return f
}

// AnyState returns a stand-in for an entry, whose names have the same version whatever the size and the time.
// It is for a growing file, which never has one size and time twice. Whoever resumes such a file must check its contents.
func AnyState(e *job.Entry) *job.Entry {
	return &job.Entry{Path: e.Path, Size: e.Size, ModTime: job.Time{Nsec: ^e.Size}} // In fieldsOf the two cancel out.
}

// decode reports whether a name has the prefix, the digits and the length of a staging name.
func decode(name string) (f fields, ok bool) {
	if len(name) != nameLen || !strings.HasPrefix(name, Prefix) {
		return f, false
	}
	_, err := hex.Decode(f[:], []byte(name[len(Prefix):suffixAt]))
	return f, err == nil
}

func (f fields) checksum(dir storage.FileID) uint32 {
	return uint32(xxh3.HashSeed(f[:checksumAt], dir.Inode))
}

func (f fields) encode(dir storage.FileID, suffix string) string {
	binary.BigEndian.PutUint32(f[checksumAt:], f.checksum(dir))
	return Prefix + hex.EncodeToString(f[:]) + suffix
}

func (f fields) owner() Owner { return Owner(f[ownerAt:serialAt]) }

// NewName returns a name of this process's, which no other job has, for a version of a file.
func NewName(dir storage.FileID, e *job.Entry, suffix string) string {
	return nameFor(dir, e, Self(), lastSerial.Add(1), suffix)
}

func nameFor(dir storage.FileID, e *job.Entry, owner Owner, serial uint32, suffix string) string {
	f := fieldsOf(e)
	copy(f[ownerAt:], owner[:])
	binary.BigEndian.PutUint32(f[serialAt:], serial)
	return f.encode(dir, suffix)
}

// IsName reports whether haul gave this name in this directory. The functions
// that read a part of a name may be given only names that have passed this test.
func IsName(dir storage.FileID, name string) bool {
	f, ok := decode(name)
	if !ok {
		return false
	}
	switch name[suffixAt:] {
	case DataSuffix, JournalSuffix, LinkSuffix:
		return binary.BigEndian.Uint32(f[checksumAt:]) == f.checksum(dir)
	default:
		return false
	}
}

// OwnerOf returns the owner that a name states.
func OwnerOf(name string) Owner {
	f, _ := decode(name) // What is malformed belongs to no host.
	return f.owner()
}

// IsData reports whether a name is that of a staged file, as opposed to a link or a journal.
func IsData(name string) bool { return strings.HasSuffix(name, DataSuffix) }

// JournalName returns the name of a staged file's journal.
func JournalName(name string) string { return name[:suffixAt] + JournalSuffix }

// FileHash returns the hash of the final name that a staging name is for.
func FileHash(name string) string { return name[len(Prefix):][:2*versionAt] }

// FileHashOf returns the FileHash of all names that stage an entry.
func FileHashOf(e *job.Entry) string {
	f := fieldsOf(e)
	return hex.EncodeToString(f[:versionAt])
}

// SameVersion reports whether a name stages a file with the name, the size and the time of e.
func SameVersion(name string, e *job.Entry) bool {
	f := fieldsOf(e)
	return strings.HasPrefix(name[len(Prefix):], hex.EncodeToString(f[:ownerAt]))
}

// WithoutOwner returns a name for the same file that belongs to no process.
// Its serial number is random, so that it differs from all other such names.
func WithoutOwner(dir storage.FileID, name string) string {
	f, _ := decode(name)
	clear(f[ownerAt+pidAt : serialAt])
	_, _ = rand.Read(f[serialAt:checksumAt]) // It never fails.
	return f.encode(dir, name[suffixAt:])
}
