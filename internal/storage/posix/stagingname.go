package posix

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// A staged file is called .haul-HEX.part, its journal .haul-HEX.jrnl, and a staged link .haul-HEX.link.
// HEX stands for these fields, big-endian:
//
//	4 bytes  a hash of the final name, by which a rerun finds it
//	4        a hash of its size and time
//	4        a hash of the host
//	4        the id of the process that owns it, or 0 once that has let go
//	2        a hash of when that process started
//	4        a serial number, so that no two jobs ever share a staged file
//	4        a hash of all the above and the inode number of the directory
//
// The last field tells haul's own files from a user's that only look like them,
// such as a copy in another directory.
const (
	stagingPrefix = ".haul-"
	dataSuffix    = ".part"
	linkSuffix    = ".link"
	journalSuffix = ".jrnl"

	ownerStart, ownerEnd = 8, 18
	checkStart           = 22
	stagingBytes         = 26
	stagingNameLen       = len(stagingPrefix) + 2*stagingBytes + len(dataSuffix)
)

type stagingOwner [ownerEnd - ownerStart]byte

var (
	thisProcess   = sync.OnceValue(func() stagingOwner { return ownerOf(os.Getpid()) })
	stagingSerial atomic.Uint32
)

func ownerOf(pid int) stagingOwner { return ownerBorn(pid, processBirth(pid)) }

func ownerBorn(pid int, birth string) (owner stagingOwner) {
	binary.BigEndian.PutUint32(owner[:], uint32(xxh3.HashString(processSpace())))
	binary.BigEndian.PutUint32(owner[4:], uint32(pid))
	binary.BigEndian.PutUint16(owner[8:], uint16(xxh3.HashString(birth)))
	return owner
}

func (o stagingOwner) local() bool {
	here := thisProcess()
	return [4]byte(o[:]) == [4]byte(here[:])
}

// dead is false for a process on another host, which cannot be seen.
func (o stagingOwner) dead() bool {
	if !o.local() {
		return false
	}
	pid := int(binary.BigEndian.Uint32(o[4:]))
	if birth := processBirth(pid); birth != "" {
		return ownerBorn(pid, birth) != o
	}
	return unix.Kill(pid, 0) != nil // it may only be hidden, as one worker is from another under hidepid
}

func stagingName(dir storage.FileID, e *job.Entry, suffix string) string {
	return ownedName(dir, e, thisProcess(), stagingSerial.Add(1), suffix)
}

func ownedName(dir storage.FileID, e *job.Entry, owner stagingOwner, serial uint32, suffix string) string {
	_, name := job.Split(e.Path)
	fields := make([]byte, 0, stagingBytes)
	version := uint64(e.Size) ^ uint64(e.ModTime.Sec)<<30 ^ uint64(e.ModTime.Nsec)
	fields = binary.BigEndian.AppendUint32(fields, uint32(xxh3.HashString(name)))
	fields = binary.BigEndian.AppendUint32(fields, uint32(xxh3.HashStringSeed(name, version)))
	fields = append(fields, owner[:]...)
	fields = binary.BigEndian.AppendUint32(fields, serial)
	fields = binary.BigEndian.AppendUint32(fields, stagingCheck(dir, fields))
	return stagingPrefix + hex.EncodeToString(fields) + suffix
}

// nameHashIn returns a staging name's first field.
func nameHashIn(staged string) string { return staged[len(stagingPrefix):][:8] }

func sameVersion(staged string, e *job.Entry) bool {
	const end = len(stagingPrefix) + 2*ownerStart
	return staged[:end] == stagingName(storage.FileID{}, e, dataSuffix)[:end]
}

// disowned returns a staged file's name without its process, and with a serial number that no other has.
func disowned(dir storage.FileID, staged string) string {
	fields, _ := hex.DecodeString(staged[len(stagingPrefix) : len(staged)-len(dataSuffix)])
	clear(fields[ownerStart+4 : ownerEnd])
	_, _ = rand.Read(fields[ownerEnd:checkStart])
	binary.BigEndian.PutUint32(fields[checkStart:], stagingCheck(dir, fields))
	return stagingPrefix + hex.EncodeToString(fields) + staged[len(staged)-len(dataSuffix):]
}

func stagingCheck(dir storage.FileID, fields []byte) uint32 {
	return uint32(xxh3.HashSeed(fields[:checkStart], dir.Inode))
}

// parseStagingName reports whether haul gave this name in this directory.
func parseStagingName(dir storage.FileID, name string) (owner stagingOwner, ok bool) {
	if len(name) != stagingNameLen || !strings.HasPrefix(name, stagingPrefix) ||
		!slices.Contains([]string{dataSuffix, linkSuffix, journalSuffix}, name[len(name)-len(dataSuffix):]) {
		return owner, false
	}
	fields, err := hex.DecodeString(name[len(stagingPrefix) : len(name)-len(dataSuffix)])
	if err != nil || binary.BigEndian.Uint32(fields[checkStart:]) != stagingCheck(dir, fields) {
		return owner, false
	}
	return stagingOwner(fields[ownerStart:ownerEnd]), true
}

// forsaken has the names that this process failed to remove or to disown. A server
// may run for months, so a rerun cannot wait for it to end.
var forsaken sync.Map

// noteForsaken takes the outcome of removing or renaming a staged file.
func noteForsaken(name string, err error) {
	if err == nil || isAny(err, unix.ENOENT) {
		forsaken.Delete(name)
	} else {
		forsaken.Store(name, true)
	}
}

// isLetGo reports whether a staged file's job has given it up.
func isLetGo(name string, owner stagingOwner) bool {
	_, givenUp := forsaken.Load(name)
	return givenUp || binary.BigEndian.Uint32(owner[4:]) == 0
}

// letGoTime is the time that a staged file gets when its job gives it up and cannot rename it, as
// on a full disk. Setting a time takes no room. It is made from the name, so no source has it by chance.
func letGoTime(name string) job.Time {
	hash := xxh3.HashString(name)
	return job.Time{Sec: int64(hash>>34) * 2}
}

// mayRemove is true for root too, which may have given the file to its final owner already.
func mayRemove(item *storage.Info) bool { return isMine(item) || os.Geteuid() == 0 }

// isRemovable reports whether a staged file is this user's, and of the kind that its name says.
func isRemovable(name string, item *storage.Info) bool {
	holdsData := !strings.HasSuffix(name, linkSuffix)
	if item.Kind == job.Special || (holdsData && (item.Kind != job.File || item.Links != 1)) {
		return false
	}
	return mayRemove(item)
}

// abandoned reports whether a staged file is this user's and its job is dead, where there
// are no leases to tell. One from another host must have lain untouched for the given time.
func abandoned(name string, owner stagingOwner, item *storage.Info, patience time.Duration) bool {
	switch {
	case !isRemovable(name, item):
		return false
	case isLetGo(name, owner):
		return true
	case !owner.local():
		return time.Since(item.ChangeTime.Std()) > patience
	default:
		return owner.dead()
	}
}
