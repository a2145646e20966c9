package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// widen hides the sizes of stat's fields, which differ between platforms.
func widen[T int32 | uint16 | uint32 | uint64](n T) uint64 { return uint64(n) }

func itemOf(st *unix.Stat_t) storage.Info {
	item := storage.Info{
		Entry: job.Entry{
			Kind:    job.Special,
			Mode:    uint32(widen(st.Mode) & 0o7777),
			ModTime: job.Time{Sec: st.Mtim.Sec, Nsec: st.Mtim.Nsec},
		},
		ChangeTime: job.Time{Sec: st.Ctim.Sec, Nsec: st.Ctim.Nsec},
		Links:      widen(st.Nlink),
		ID:         storage.FileID{widen(st.Dev), st.Ino},
		UID:        st.Uid,
		GID:        st.Gid,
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
func describe(dir int, name string, flags int) (storage.Info, error) {
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return freshStat(dir, name, flags, &st) })
	item := itemOf(&st)
	item.Offline = err == nil && item.Kind == job.File && isOffline(dir, name, flags, &st)
	return item, err
}

func statAt(dir int, name string, flags int) (*storage.Info, error) {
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
func lookAt(dir int, name string) (*storage.Info, error) {
	item, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && item.Kind == job.Symlink {
		item.Target, err = readLink(dir, name)
	}
	return item, err
}

func statOpen(fd int) (storage.Info, error) { return describe(fd, "", 0) }

// statCached may answer from a cache, and so suits only what never changes: an open file's kind and identity.
func statCached(fd int) (storage.Info, error) {
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return unix.Fstat(fd, &st) })
	return itemOf(&st), err
}

func identify(fd int) (storage.FileID, error) {
	item, err := statCached(fd)
	return item.ID, err
}
