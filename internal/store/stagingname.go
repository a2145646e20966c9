package store

import (
	"encoding/binary"
	"encoding/hex"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
)

// A staged file is called .haul-HEX.part, and a staged link .haul-HEX.link.
// HEX stands for these fields, big-endian:
//
//	8 bytes  a hash of the final name, size and time, by which a rerun can find it
//	4        a hash of the host
//	4        the id of the process that owns it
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

	ownerStart, ownerEnd = 8, 18
	checkStart           = 22
	stagingBytes         = 26
	stagingNameLen       = len(stagingPrefix) + 2*stagingBytes + len(dataSuffix)

	// foreignPatience is how long a file staged on another host, whose owner
	// cannot be asked, may lie untouched before it counts as abandoned.
	foreignPatience = 24 * time.Hour
)

type stagingOwner [ownerEnd - ownerStart]byte

var (
	thisProcess   = sync.OnceValue(func() stagingOwner { return ownerOf(os.Getpid()) })
	stagingSerial atomic.Uint32
)

func ownerOf(pid int) (owner stagingOwner) {
	binary.BigEndian.PutUint32(owner[:], uint32(xxh3.HashString(processSpace())))
	binary.BigEndian.PutUint32(owner[4:], uint32(pid))
	binary.BigEndian.PutUint16(owner[8:], uint16(xxh3.HashString(processBirth(pid))))
	return owner
}

func stagingName(dir fileID, e *job.Entry, suffix string) string {
	_, name := job.Split(e.Path)
	fields := make([]byte, 0, stagingBytes)
	version := uint64(e.Size) ^ uint64(e.ModTime.Sec)<<30 ^ uint64(e.ModTime.Nsec)
	fields = binary.BigEndian.AppendUint64(fields, xxh3.HashStringSeed(name, version))
	owner := thisProcess()
	fields = append(fields, owner[:]...)
	fields = binary.BigEndian.AppendUint32(fields, stagingSerial.Add(1))
	fields = binary.BigEndian.AppendUint32(fields, stagingCheck(dir, fields))
	return stagingPrefix + hex.EncodeToString(fields) + suffix
}

func stagingCheck(dir fileID, fields []byte) uint32 {
	return uint32(xxh3.HashSeed(fields[:checkStart], dir.inode))
}

// parseStagingName reports whether haul gave this name in this directory.
func parseStagingName(dir fileID, name string) (owner stagingOwner, ok bool) {
	if len(name) != stagingNameLen || !strings.HasPrefix(name, stagingPrefix) ||
		(!strings.HasSuffix(name, dataSuffix) && !strings.HasSuffix(name, linkSuffix)) {
		return owner, false
	}
	fields, err := hex.DecodeString(name[len(stagingPrefix) : len(name)-len(dataSuffix)])
	if err != nil || binary.BigEndian.Uint32(fields[checkStart:]) != stagingCheck(dir, fields) {
		return owner, false
	}
	return stagingOwner(fields[ownerStart:ownerEnd]), true
}

// abandoned reports whether a staged file is this user's and its job is dead.
func abandoned(name string, owner stagingOwner, item *Item) bool {
	holdsData := strings.HasSuffix(name, dataSuffix)
	if item.Kind == job.Special || (holdsData && (item.Kind != job.File || item.Names != 1)) {
		return false
	}
	// Root may have given the file to its final owner already.
	if me := os.Geteuid(); me != 0 && int(item.uid) != me {
		return false
	}
	here := thisProcess()
	if [4]byte(owner[:]) != [4]byte(here[:]) {
		return time.Since(item.ChangeTime.Std()) > foreignPatience
	}
	return ownerOf(int(binary.BigEndian.Uint32(owner[4:]))) != owner
}
