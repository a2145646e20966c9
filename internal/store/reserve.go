package store

import "golang.org/x/sys/unix"

// reserved is the least size for which space is claimed ahead.
const reserved = 16 << 20

// reserve makes a full disk show before a large file has been sent.
func (f *stagedFile) reserve() error {
	size := f.entry.Size
	if size < reserved || f.entry.Sparse {
		return nil
	}
	if f.volume.class == memoryStorage { // where allocating means clearing, which doubles the cost
		if f.lacksRoom() {
			return unix.ENOSPC
		}
		return nil
	}
	err := allocate(f.fd, size)
	// ZFS, also behind a server, refuses unless 110% of the uncompressed size is free.
	full := isAny(err, unix.ENOSPC) && (f.volume.class == localStorage || f.lacksRoom())
	if full || isAny(err, unix.EDQUOT, unix.EFBIG) {
		return err
	}
	return nil
}

// lacksRoom reports whether the free space shows that the file cannot fit.
func (f *stagedFile) lacksRoom() bool {
	var volume unix.Statfs_t
	var file unix.Stat_t
	if f.volume.compresses || unix.Fstatfs(f.fd, &volume) != nil || unix.Fstat(f.fd, &file) != nil || volume.Blocks == 0 {
		return false
	}
	needed := max(f.entry.Size-file.Blocks*blockSize, 0) // a failed allocation may have taken a part
	return widen(volume.Bavail) < uint64(needed)/uint64(volume.Bsize)
}
