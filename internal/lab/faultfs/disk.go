//go:build linux

package faultfs

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"
)

// Disk remembers what a mount has not synced, so that LosePower can undo it.
//
// A file's data, size, mode and time are durable once that file has been synced, and a directory's names, mode and
// time once that directory has. If a hook fails the sync of a file, the data is lost at once, as it may be on Linux,
// and a second sync does not bring it back. Owners, extended attributes, the times of symlinks and renames between
// directories are durable at once.
type Disk struct {
	tb      testing.TB
	backing string
	// trash is a directory that keeps each file that has lost its last name, under its inode number.
	trash string

	mu  sync.Mutex
	off bool
	// unsynced holds the last synced state of each file that has changed since, by inode number.
	unsynced map[uint64]*snapshot
}

// snapshot is a file or directory as it was last synced.
type snapshot struct {
	stat syscall.Stat_t
	data []byte
	// listings are a directory's names at that sync, and before each later change.
	listings []listing
}

// listing gives the inode number of each name in a directory.
type listing map[string]uint64

// NewDisk treats all that is in backing as synced. A Disk serves one mount of that directory.
func NewDisk(tb testing.TB, backing string) *Disk {
	tb.Helper()
	// Beside backing, so that it is on the same file system.
	trash, err := os.MkdirTemp(filepath.Dir(backing), "trash-")
	if err != nil {
		tb.Fatalf("faultfs: %v", err)
	}
	d := &Disk{tb: tb, backing: backing, trash: trash, unsynced: make(map[uint64]*snapshot)}
	tb.Cleanup(func() {
		d.Hold(func() {
			d.off = true
			d.check(os.RemoveAll(trash))
		})
	})
	return d
}

// Hold keeps the mount from changing while look examines the backing directory.
func (d *Disk) Hold(look func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	look()
}

func (d *Disk) check(err error) {
	if err != nil {
		d.tb.Errorf("faultfs: simulating a disk: %v", err)
	}
}

// whilePowered runs one request at a time. After a power loss it fails them with EIO.
func (d *Disk) whilePowered(request func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.off {
		return syscall.EIO
	}
	return request()
}

// fdPath returns a path to an open file, which works even if the file has no name left.
func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (d *Disk) inTrash(inode uint64) string {
	return filepath.Join(d.trash, strconv.FormatUint(inode, 10))
}

func kind(st *syscall.Stat_t) uint32 { return st.Mode & syscall.S_IFMT }

// saveSnapshot records the state of a file that is about to change, unless an earlier state is recorded.
func (d *Disk) saveSnapshot(at string) (*snapshot, error) {
	stat := syscall.Lstat
	if filepath.Dir(at) == filepath.Dir(fdPath(0)) {
		stat = syscall.Stat
	}
	p := new(snapshot)
	err := stat(at, &p.stat)
	if err != nil {
		return nil, err
	} else if known := d.unsynced[p.stat.Ino]; known != nil {
		return known, nil
	}
	if kind(&p.stat) == syscall.S_IFREG {
		p.data, err = os.ReadFile(at)
	}
	d.unsynced[p.stat.Ino] = p
	return p, err
}

func list(dir string) (listing, error) {
	entries, err := os.ReadDir(dir)
	names := make(listing, len(entries))
	for _, entry := range entries {
		var info fs.FileInfo
		info, err = entry.Info()
		if err != nil {
			break
		}
		names[entry.Name()] = info.Sys().(*syscall.Stat_t).Ino
	}
	return names, err
}

// change runs a call that changes a file's data or metadata. Like the methods below, it accepts a nil Disk, and then
// records nothing.
func (d *Disk) change(at string, call func() error) error {
	if d == nil {
		return call()
	}
	return d.whilePowered(func() error {
		if _, err := d.saveSnapshot(at); err != nil {
			return err
		}
		return call()
	})
}

// changeName runs a call that adds, replaces or removes the name at. For a rename, from is the old name.
func (d *Disk) changeName(at, from string, call func() error) error {
	if d == nil {
		return call()
	}
	return d.whilePowered(func() error {
		dir := filepath.Dir(at)
		p, err := d.saveSnapshot(dir)
		if err != nil {
			return err
		}
		before, err := list(dir)
		if err != nil {
			return err
		}
		if n := len(p.listings); n == 0 || !maps.Equal(p.listings[n-1], before) {
			p.listings = append(p.listings, before)
		}
		// A file that may come back needs a name meanwhile.
		var st syscall.Stat_t
		last := syscall.Lstat(at, &st) == nil && kind(&st) != syscall.S_IFDIR && st.Nlink == 1
		if last {
			d.check(os.Link(at, d.inTrash(st.Ino)))
		}
		if err = call(); err != nil && last {
			d.check(os.Remove(d.inTrash(st.Ino)))
		}
		// Taking back only one half of this could lose the file, or put a directory in two places.
		if err == nil && from != "" && filepath.Dir(from) != dir {
			d.markSynced(dir)
			d.markSynced(filepath.Dir(from))
		}
		return err
	})
}

// rmdir keeps the directory, so that it can come back with its inode number.
func (d *Disk) rmdir(at string) error {
	var st syscall.Stat_t
	if d == nil || syscall.Lstat(at, &st) != nil || kind(&st) != syscall.S_IFDIR {
		return syscall.Rmdir(at)
	}
	if names, err := list(at); err != nil || len(names) > 0 {
		return syscall.ENOTEMPTY
	}
	return syscall.Rename(at, d.inTrash(st.Ino))
}

func (d *Disk) markSynced(at string) {
	var st syscall.Stat_t
	if syscall.Stat(at, &st) == nil {
		delete(d.unsynced, st.Ino)
	}
}

// sync marks a file as synced. It skips the real fsync, which would only cost time.
func (d *Disk) sync(at string) error {
	return d.whilePowered(func() error {
		d.markSynced(at)
		return nil
	})
}

// failSync loses what was written to an open file, and leaves its size and time.
func (d *Disk) failSync(fd int) {
	if d == nil {
		return
	}
	_ = d.whilePowered(func() error {
		var st syscall.Stat_t
		if syscall.Fstat(fd, &st) == nil && d.unsynced[st.Ino] != nil {
			d.check(d.unsynced[st.Ino].revertData(fdPath(fd), st.Size, func() bool { return true }))
			d.check(setMetadata(fdPath(fd), &st))
		}
		return nil
	})
}
