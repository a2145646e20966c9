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

// Disk remembers what a mount has not flushed, so that LosePower can take it back.
//
// A file's data, size, mode and time are safe once that file has been flushed,
// and a directory's names, mode and time once that directory has. A flush of a
// file that a hook fails loses the data at once, as Linux may, so a second flush
// does not bring it back. Owners, extended attributes, the times of symlinks and
// renames between directories are safe at once.
type Disk struct {
	tb      testing.TB
	backing string
	// attic keeps what has lost its last name, under its inode number.
	attic string

	mu  sync.Mutex
	off bool
	// unflushed is keyed by inode number.
	unflushed map[uint64]*past
}

// past is a file or directory as it was last flushed.
type past struct {
	stat syscall.Stat_t
	data []byte
	// listings are a directory's names then, and before each later change.
	listings []listing
}

// listing gives the inode number of each name in a directory.
type listing map[string]uint64

// NewDisk takes all that is in backing for flushed. It serves one mount of it.
func NewDisk(tb testing.TB, backing string) *Disk {
	tb.Helper()
	// Beside backing, so that it is on the same file system.
	attic, err := os.MkdirTemp(filepath.Dir(backing), "attic-")
	if err != nil {
		tb.Fatalf("faultfs: %v", err)
	}
	d := &Disk{tb: tb, backing: backing, attic: attic, unflushed: make(map[uint64]*past)}
	tb.Cleanup(func() {
		d.Hold(func() {
			d.off = true
			d.check(os.RemoveAll(attic))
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

// powered runs one request at a time, and none after a power loss.
func (d *Disk) powered(request func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.off {
		return syscall.EIO
	}
	return request()
}

// opened is a path to an open file, whatever has become of its names.
func opened(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (d *Disk) inAttic(inode uint64) string {
	return filepath.Join(d.attic, strconv.FormatUint(inode, 10))
}

func kind(st *syscall.Stat_t) uint32 { return st.Mode & syscall.S_IFMT }

// remember notes the state of what is about to change, unless an earlier one is known.
func (d *Disk) remember(at string) (*past, error) {
	stat := syscall.Lstat
	if filepath.Dir(at) == filepath.Dir(opened(0)) {
		stat = syscall.Stat
	}
	p := new(past)
	err := stat(at, &p.stat)
	if err != nil {
		return nil, err
	} else if known := d.unflushed[p.stat.Ino]; known != nil {
		return known, nil
	}
	if kind(&p.stat) == syscall.S_IFREG {
		p.data, err = os.ReadFile(at)
	}
	d.unflushed[p.stat.Ino] = p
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

// change makes a call that changes a file's data or metadata. Like the methods
// below, it only makes the call if there is no disk.
func (d *Disk) change(at string, call func() error) error {
	if d == nil {
		return call()
	}
	return d.powered(func() error {
		if _, err := d.remember(at); err != nil {
			return err
		}
		return call()
	})
}

// name makes a call that adds, replaces or removes the name at. For a rename, from is the old one.
func (d *Disk) name(at, from string, call func() error) error {
	if d == nil {
		return call()
	}
	return d.powered(func() error {
		dir := filepath.Dir(at)
		p, err := d.remember(dir)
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
			d.check(os.Link(at, d.inAttic(st.Ino)))
		}
		if err = call(); err != nil && last {
			d.check(os.Remove(d.inAttic(st.Ino)))
		}
		// Taking back only one half of this could lose the file, or put a directory in two places.
		if err == nil && from != "" && filepath.Dir(from) != dir {
			d.forget(dir)
			d.forget(filepath.Dir(from))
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
	return syscall.Rename(at, d.inAttic(st.Ino))
}

func (d *Disk) forget(at string) {
	var st syscall.Stat_t
	if syscall.Stat(at, &st) == nil {
		delete(d.unflushed, st.Ino)
	}
}

// flush stands in for the real one, which would only cost time.
func (d *Disk) flush(at string) error {
	return d.powered(func() error {
		d.forget(at)
		return nil
	})
}

// failFlush loses what was written to an open file, and leaves its size and time.
func (d *Disk) failFlush(fd int) {
	if d == nil {
		return
	}
	_ = d.powered(func() error {
		var st syscall.Stat_t
		if syscall.Fstat(fd, &st) == nil && d.unflushed[st.Ino] != nil {
			d.check(d.unflushed[st.Ino].revertData(opened(fd), st.Size, func() bool { return true }))
			d.check(setMetadata(opened(fd), &st))
		}
		return nil
	})
}
