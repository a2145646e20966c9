package store

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// Item is an entry with what only its own end knows about it.
type Item struct {
	job.Entry
	ChangeTime job.Time
	Names      uint64 // hard links
	// LeadsToSecret marks a directory or symlink at a destination through which the server reaches a secret of its own.
	LeadsToSecret bool

	id       fileID
	uid, gid uint32
	offline  bool
	// snapshot is set by the first reader that finds a hidden writer. Use snapshotOf.
	snapshot *snapshot
}

type fileID struct{ device, inode uint64 }

// Identity is equal for the names of one file, and only for them.
func (i *Item) Identity() string { return string(i.id.append(nil)) }

// Version is equal for two looks at a file between which nothing has happened to it.
func (i *Item) Version() uint64 {
	return xxh3.HashString(fmt.Sprint(i.id, i.Size, i.ModTime, i.ChangeTime))
}

// QuietSince reports whether a file's last change came no later than a moment. It goes
// by the change time, which unlike the other no writer can set.
func (i *Item) QuietSince(moment time.Time) bool {
	if i.ChangeTime.Nsec == 0 { // it may have been rounded down
		moment = moment.Add(-roundness(i.ChangeTime))
	}
	return !i.ChangeTime.Std().After(moment)
}

// Final reports whether any further change would give a file another Version.
func (i *Item) Final() bool { return time.Since(i.ChangeTime.Std()) > tickAfter(i.ChangeTime) }

// unchanged reports whether nothing has happened to a file between two looks at it.
func (i *Item) unchanged(later *Item) bool {
	return i.id == later.id && i.Size == later.Size && i.ModTime == later.ModTime && i.ChangeTime == later.ChangeTime
}

// widen hides the sizes of stat's fields, which differ between platforms.
func widen[T int32 | uint16 | uint32 | uint64](n T) uint64 { return uint64(n) }

func itemOf(st *unix.Stat_t) Item {
	item := Item{
		Entry: job.Entry{
			Kind:    job.Special,
			Mode:    uint32(widen(st.Mode) & 0o7777),
			ModTime: job.Time{Sec: st.Mtim.Sec, Nsec: st.Mtim.Nsec},
		},
		ChangeTime: job.Time{Sec: st.Ctim.Sec, Nsec: st.Ctim.Nsec},
		Names:      widen(st.Nlink),
		id:         fileID{widen(st.Dev), st.Ino},
		uid:        st.Uid,
		gid:        st.Gid,
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		item.Kind, item.Size = job.File, st.Size
		item.Sparse = st.Size >= 2*pageSize && st.Blocks*blockSize <= st.Size-pageSize
	case unix.S_IFDIR:
		item.Kind = job.Dir
	case unix.S_IFLNK:
		item.Kind = job.Symlink
	}
	return item
}

// describe returns the true attributes of a name, or of the descriptor itself if the name is empty.
// Cached ones would hide what another host has done to a file on shared storage.
func describe(dir int, name string, flags int) (Item, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return freshStat(dir, name, flags, &st) })
	item := itemOf(&st)
	item.offline = err == nil && item.Kind == job.File && isOffline(dir, name, flags, &st)
	return item, err
}

func statAt(dir int, name string, flags int) (*Item, error) {
	if name == "" {
		return nil, unix.ENOENT
	}
	item, err := describe(dir, name, flags)
	if err != nil {
		return nil, err
	}
	return &item, nil
}

// lookAt describes a name without following it.
func lookAt(dir int, name string) (*Item, error) {
	item, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && item.Kind == job.Symlink {
		item.Target, err = readLink(dir, name)
	}
	return item, err
}

func statOpen(fd int) (Item, error) { return describe(fd, "", 0) }

// statCached may answer from a cache, and so suits only what never changes: an open file's kind and identity.
func statCached(fd int) (Item, error) {
	var st unix.Stat_t
	err := uninterrupted(func() error { return unix.Fstat(fd, &st) })
	return itemOf(&st), err
}

func identify(fd int) (fileID, error) {
	item, err := statCached(fd)
	return item.id, err
}

// itemFacts is what an Item has beyond its entry.
type itemFacts struct {
	ChangeSec, ChangeNsec int64
	Names, Device, Inode  uint64
	UID, GID              uint32
}

// AppendFacts encodes what an item has beyond its entry, for keeping.
func (i *Item) AppendFacts(b []byte) []byte {
	b, _ = binary.Append(b, binary.BigEndian, itemFacts{i.ChangeTime.Sec, i.ChangeTime.Nsec, i.Names, i.id.device, i.id.inode, i.uid, i.gid}) // its size is fixed
	return b
}

// ReadFacts undoes AppendFacts, and returns what follows them.
func (i *Item) ReadFacts(b []byte) (rest []byte, err error) {
	var f itemFacts
	n, err := binary.Decode(b, binary.BigEndian, &f)
	i.ChangeTime, i.Names, i.id, i.uid, i.gid = job.Time{Sec: f.ChangeSec, Nsec: f.ChangeNsec}, f.Names, fileID{f.Device, f.Inode}, f.UID, f.GID
	return b[n:], err
}
