//go:build linux

package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

func checkDisk(dir string) error {
	var volume unix.Statfs_t
	if err := unix.Statfs(dir, &volume); err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if kind := uint32(volume.Type); kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC {
		return fmt.Errorf("%s is in memory, where flushing is free; name a directory on a disk", dir)
	}
	return nil
}

// prepareDisk comes before each run, so that no mover pays for the writes of the one before, or gains from its reads.
func prepareDisk(c runConfig) error {
	if c.disk {
		unix.Sync() // Only clean pages can be dropped, too.
	}
	if !c.cold {
		return nil
	}
	return filepath.WalkDir(c.src, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		return dropFromCache(path)
	})
}

// dropFromCache drops one file's data, and leaves the cache of the machine's other work alone.
func dropFromCache(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED); err != nil {
		return fmt.Errorf("dropping %s from the cache: %w", path, err)
	}
	return nil
}

// withSync returns a client's command, followed by sync if it is a peer that writes to the disk. haul syncs before it
// reports success, so a peer must too.
func withSync(c runConfig, m mover, client []string) []string {
	if !c.disk || m.isHaul() {
		return client
	}
	return append([]string{"sh", "-c", `"$@" && sync`, "sh"}, client...)
}
