package posix

import (
	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// widen hides the sizes of stat's fields, which differ between platforms.
func widen[T int32 | uint16 | uint32 | uint64](n T) uint64 { return uint64(n) }

func infoOf(st *unix.Stat_t) storage.Info {
	info := storage.Info{
		Entry: job.Entry{
			Kind:    job.Special,
			Mode:    uint32(widen(st.Mode) & 0o7777),
			ModTime: job.Time{Sec: st.Mtim.Sec, Nsec: st.Mtim.Nsec},
		},
		ChangeTime: job.Time{Sec: st.Ctim.Sec, Nsec: st.Ctim.Nsec},
		Links:      widen(st.Nlink),
		ID:         storage.FileID{Device: widen(st.Dev), Inode: st.Ino},
		UID:        st.Uid,
		GID:        st.Gid,
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		info.Kind, info.Size = job.File, st.Size
		info.Sparse = st.Size >= 2*pageSize && st.Blocks*blockSize <= st.Size-pageSize
	case unix.S_IFDIR:
		info.Kind = job.Dir
	case unix.S_IFLNK:
		info.Kind = job.Symlink
	default:
		describeSpecial(&info.Entry, st)
	}
	return info
}

// describe returns the current attributes of a name, or of the descriptor itself if the name is empty.
// It bypasses the cache, which would hide what another host has done to a file on shared storage.
func describe(dir int, name string, flags int) (storage.Info, error) {
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return freshStat(dir, name, flags, &st) })
	info := infoOf(&st)
	info.Offline = err == nil && info.Kind == job.File && isOffline(dir, name, flags, &st)
	return info, err
}

// statByOpening is freshStat for a system that has no call to bypass cached attributes. It opens a regular file
// on storage that caches them, since a network file system then asks its server ("close-to-open" consistency).
func statByOpening(dir int, name string, flags int, st *unix.Stat_t) error {
	err := statFromCache(dir, name, flags, st)
	if err != nil || st.Mode&unix.S_IFMT != unix.S_IFREG || !fileSystemOfName(dir, name, flags, st).cachesAttributes {
		return err
	}
	path, openFlags := name, forReading
	switch {
	case name == "":
		path, err = pathOfOpen(dir)
	case isOffline(dir, name, flags, st): // Opening it might recall it.
		return nil
	case flags&unix.AT_SYMLINK_NOFOLLOW != 0:
		openFlags |= unix.O_NOFOLLOW
	}
	if err == nil {
		refreshAttributes(dir, path, openFlags)
	}
	return statFromCache(dir, name, flags, st)
}

// refreshAttributes does nothing for a file that cannot be opened. Such a file cannot be copied either.
func refreshAttributes(dir int, path string, openFlags int) {
	fd, err := openAt(dir, path, openFlags, 0)
	if err == nil {
		revalidate(fd)
		closeQuietly(fd)
	}
}

func statAt(dir int, name string, flags int) (*storage.Info, error) {
	if name == "" {
		return nil, unix.ENOENT
	}
	info, err := describe(dir, name, flags)
	if err != nil {
		return nil, err
	}
	return &info, nil
}

// lookAt describes a name without following it.
func lookAt(dir int, name string) (*storage.Info, error) {
	info, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && info.Kind == job.Symlink {
		info.Target, err = readLink(dir, name)
	}
	return info, err
}

func statOpen(fd int) (storage.Info, error) { return describe(fd, "", 0) }

// statCached may answer from a cache, and so suits only what never changes: an open file's kind and identity.
func statCached(fd int) (storage.Info, error) {
	var st unix.Stat_t
	err := ignoringEINTR(func() error { return unix.Fstat(fd, &st) })
	return infoOf(&st), err
}

func identify(fd int) (storage.FileID, error) {
	info, err := statCached(fd)
	return info.ID, err
}
