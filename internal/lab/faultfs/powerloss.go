//go:build linux

package faultfs

import (
	"cmp"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// lossUnit is how much of a file is lost or kept together.
const lossUnit = 32 << 10

// LosePower leaves in the backing directory what a restart might find. Each
// directory keeps its unsynced changes of names up to some point, and each file
// all, none or parts of its unsynced data. If random is nil, all that can be lost
// is. The mount changes nothing afterwards: go on with a new disk and mount.
func (d *Disk) LosePower(random *rand.Rand) {
	d.Hold(func() {
		d.off = true
		r := &recovery{Disk: d, random: random, listings: make(map[uint64]listing), stats: make(map[uint64]*syscall.Stat_t)}
		top := r.scan(d.backing)
		removed, err := list(d.trash)
		d.check(err)
		for name := range removed {
			r.scan(filepath.Join(d.trash, name))
		}
		r.moveToTrash(d.backing, top)
		r.rebuild(d.backing, top)
		d.check(os.RemoveAll(d.trash))
	})
}

// recovery moves the whole tree to the trash, and restores what has survived the power loss.
type recovery struct {
	*Disk
	random *rand.Rand
	// These hold the state at the moment of the power loss, by inode number.
	listings map[uint64]listing
	stats    map[uint64]*syscall.Stat_t
}

// choose returns a number below n, where 0 stands for the greatest loss.
func (r *recovery) choose(n int) int {
	if r.random == nil {
		return 0
	}
	return r.random.IntN(n)
}

func (r *recovery) scan(at string) (inode uint64) {
	st := new(syscall.Stat_t)
	r.check(syscall.Lstat(at, st))
	r.stats[st.Ino] = st
	if kind(st) == syscall.S_IFDIR {
		names, err := list(at)
		r.check(err)
		r.listings[st.Ino] = names
		for name := range names {
			r.scan(filepath.Join(at, name))
		}
	}
	return st.Ino
}

func (r *recovery) moveToTrash(dir string, inode uint64) {
	for name, child := range r.listings[inode] {
		at := filepath.Join(dir, name)
		r.moveToTrash(at, child)
		if _, err := os.Lstat(r.inTrash(child)); err == nil { // by another of its names
			r.check(os.Remove(at))
		} else {
			r.check(os.Rename(at, r.inTrash(child)))
		}
	}
}

// rebuild gives what is at a path its surviving contents and metadata.
func (r *recovery) rebuild(at string, inode uint64) {
	st, p := r.stats[inode], r.unsynced[inode]
	delete(r.unsynced, inode)
	switch {
	case kind(st) == syscall.S_IFDIR:
		listings := []listing{r.listings[inode]}
		if p != nil {
			listings = append(p.listings, listings...)
		}
		names := listings[r.choose(len(listings))]
		for _, name := range slices.Sorted(maps.Keys(names)) {
			r.restore(filepath.Join(at, name), names[name])
		}
	case kind(st) == syscall.S_IFREG && p != nil:
		size := []int64{p.stat.Size, st.Size, st.Size}[r.choose(3)]
		keptOfFour := r.choose(5)
		r.check(p.revertData(at, size, func() bool { return r.choose(4) >= keptOfFour }))
	default:
		return
	}
	if p != nil && r.choose(2) == 0 {
		st = &p.stat
	}
	r.check(setMetadata(at, st))
}

func (r *recovery) restore(at string, inode uint64) {
	st, move := r.stats[inode], os.Link
	if st == nil { // a directory that another was renamed over
		r.check(os.Mkdir(at, 0o755))
		return
	} else if kind(st) == syscall.S_IFDIR {
		move = os.Rename
	}
	r.check(move(r.inTrash(inode), at))
	r.rebuild(at, inode)
}

// revertData gives a file a size, and puts back the synced data in each unit that is lost.
func (p *snapshot) revertData(at string, size int64, lost func() bool) error {
	f, err := os.OpenFile(at, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	err = f.Truncate(size)
	for start := int64(0); start < size && err == nil; start += lossUnit {
		if end, had := min(start+lossUnit, size), int64(len(p.data)); lost() {
			punchErr := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, start, end-start)
			_, err = f.WriteAt(p.data[min(start, had):min(end, had)], start)
			err = cmp.Or(punchErr, err)
		}
	}
	return errors.Join(err, f.Close())
}

func setMetadata(at string, st *syscall.Stat_t) error {
	return errors.Join(syscall.Chmod(at, st.Mode&0o7777), syscall.UtimesNano(at, []syscall.Timespec{st.Atim, st.Mtim}))
}
