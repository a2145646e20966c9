package storage

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"haul/internal/job"
)

// Info is an entry, with what only the end that holds it knows. A back end leaves at zero what its storage does not have.
type Info struct {
	job.Entry
	// ID is equal for the names of one file, and only for them.
	ID FileID
	// Tag is the back end's own mark of a version, such as an ETag.
	Tag string
	// ChangeTime is when the contents or the metadata last changed. Unlike ModTime, no writer can set it.
	ChangeTime job.Time
	// Links counts the names of the file.
	Links uint64
	// UID and GID are the numbers of the owner and the group on that storage.
	UID, GID uint32
	// Offline says that the contents seem to be on tape. Read such a file only to move it, or to compare
	// it when the user has asked for that. On network storage a file that is one hole looks the
	// same, so nothing may rely on an offline file's having data, or on its having been synced.
	Offline bool
	// Missing marks an Unreadable entry of a source at whose path there is nothing.
	Missing bool
	// LeadsToSecret marks a directory or symlink through which a server reaches one of its own files. It must not be removed.
	LeadsToSecret bool
	// Attachment is what the back end keeps for all the readers of this Info. It may be nil.
	Attachment Attachment
}

// Attachment is a value of a back end's own.
type Attachment interface{ AttachesToInfo() }

// FileID identifies a file. Only the back end that made it gives its numbers a meaning.
type FileID struct{ Device, Inode uint64 }

// Append encodes the id in 16 bytes.
func (id FileID) Append(b []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, id.Device), id.Inode)
}

// Identity is ID as a key for a table.
func (i *Info) Identity() string { return string(i.ID.Append(nil)) }

// Version is equal for two descriptions of a file between which nothing has happened to it.
// It means something only to the back end that holds the file.
func (i *Info) Version() uint64 {
	parts := i.ID.Append(make([]byte, 0, 128))
	for _, number := range [...]int64{i.Size, i.ModTime.Sec, i.ModTime.Nsec, i.ChangeTime.Sec, i.ChangeTime.Nsec} {
		parts = binary.BigEndian.AppendUint64(parts, uint64(number))
	}
	return xxh3.Hash(append(parts, i.Tag...))
}

// SameVersion compares what Version is made from, and is faster.
func (i *Info) SameVersion(other *Info) bool {
	return i.ID == other.ID && i.Size == other.Size && i.ModTime == other.ModTime && i.ChangeTime == other.ChangeTime && i.Tag == other.Tag
}

// NewSourceVersion describes this version of a file to a destination that is to confirm its copy.
func (i *Info) NewSourceVersion() *job.SourceVersion {
	return &job.SourceVersion{Version: i.Version(), Inode: xxh3.HashString(fmt.Sprint(i.ID.Inode, i.ChangeTime))}
}

// QuietSince reports whether the last change to a file came no later than a moment.
func (i *Info) QuietSince(moment time.Time) bool {
	if i.ChangeTime.Nsec == 0 { // The storage may have rounded the time down.
		moment = moment.Add(-TimeUnit(i.ChangeTime))
	}
	return !i.ChangeTime.Std().After(moment)
}

// Final reports whether any further change would give a file another Version.
func (i *Info) Final() bool { return time.Since(i.ChangeTime.Std()) > ClockTick(i.ChangeTime) }

// writtenBack is how long a system may take to write a change to storage unasked, with room for clocks that differ.
const writtenBack = 10 * time.Minute

// MayBeUnsynced reports whether a job may have changed this file or directory, and died before it synced it.
func (i *Info) MayBeUnsynced() bool { return i.MayBeUnsyncedAt(time.Now()) }

// MayBeUnsyncedAt is MayBeUnsynced without reading the clock. An earlier moment than the present errs on the safe side.
func (i *Info) MayBeUnsyncedAt(now time.Time) bool {
	return i.ChangeTime.Std().After(now.Add(-writtenBack))
}

// TimeUnit returns the coarsest usual unit of which t is a multiple.
func TimeUnit(t job.Time) time.Duration {
	if t.Sec%2 == 0 && t.Nsec == 0 {
		return 2 * time.Second
	}
	unit := time.Second
	for t.Nsec%int64(unit) != 0 {
		unit /= 10
	}
	return unit
}

// ClockTick returns how long after a change another change may still get the same time.
func ClockTick(changed job.Time) time.Duration {
	tick := 11 * time.Millisecond // A kernel's clock tick is 10 ms at most.
	if changed.Nsec == 0 {
		tick += TimeUnit(changed)
	}
	return tick
}

// facts is the part of an Info that lies outside its entry and has a fixed size. The tag follows it.
type facts struct {
	ChangeSec, ChangeNsec int64
	Links                 uint64
	ID                    FileID
	UID, GID, TagLength   uint32
}

// AppendFacts encodes what identifies the file and its version, for a table that moves to disk.
func (i *Info) AppendFacts(b []byte) []byte {
	fixed := facts{i.ChangeTime.Sec, i.ChangeTime.Nsec, i.Links, i.ID, i.UID, i.GID, uint32(len(i.Tag))}
	b, _ = binary.Append(b, binary.BigEndian, fixed) // Only a type without a fixed size fails.
	return append(b, i.Tag...)
}

// ReadFacts decodes what AppendFacts has encoded, and returns the bytes that follow.
func (i *Info) ReadFacts(b []byte) (rest []byte, err error) {
	var f facts
	n, err := binary.Decode(b, binary.BigEndian, &f)
	if err != nil {
		return nil, err
	}
	end := n + int(f.TagLength)
	i.ChangeTime = job.Time{Sec: f.ChangeSec, Nsec: f.ChangeNsec}
	i.Links, i.ID, i.UID, i.GID, i.Tag = f.Links, f.ID, f.UID, f.GID, string(b[n:end])
	return b[end:], nil
}
