//go:build linux

// Package faultfs mounts a directory through FUSE so that a test can watch,
// delay or fail what a real process asks of its storage.
//
// The test's own process serves the mount. So it must not start a program whose
// working directory or executable is on the mount, or while it has a file open
// there: Go cannot answer a child that is between fork and exec.
package faultfs

import (
	"io"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"haul/internal/lab"
)

// Op is a kind of request. FUSE does not pass on syncfs, so there is none for it.
type Op string

// The requests that hooks see.
const (
	OpOpen     Op = "open" // of a file that exists
	OpCreate   Op = "create"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpFsync    Op = "fsync"
	OpFsyncDir Op = "fsyncdir"
	OpFlush    Op = "flush" // each close of a file, even one that was only read
	OpRename   Op = "rename"
	OpLink     Op = "link"
	OpSymlink  Op = "symlink"
	OpMkdir    Op = "mkdir"
	OpRemove   Op = "remove"  // unlink and rmdir
	OpReaddir  Op = "readdir" // once for each listing
	OpChmod    Op = "chmod"
	OpChown    Op = "chown"
	OpUtimens  Op = "utimens"
	OpSetxattr Op = "setxattr"
)

// StoredLayout is where Faults.Layouts keeps a layout.
const StoredLayout = "trusted.faultfs-layout"

// Faults is how a mount departs from its backing directory.
//
// Hooks run concurrently and may sleep, but must not use the mount. One that
// returns an errno fails the request with it and leaves the storage untouched.
// Avoid ENOSYS, after which the kernel stops sending such requests.
type Faults struct {
	// Before is called ahead of each Op. The path is relative to the mount,
	// whose top is ".". For a rename or a link it is the new name.
	Before func(op Op, path string) syscall.Errno
	// BeforeIO is called after Before for OpRead and OpWrite. The page cache is
	// bypassed, so it sees each system call, in pieces of at most 1 MiB.
	BeforeIO func(op Op, path string, offset int64, length int) syscall.Errno
	// BeforeDirect is called first for the OpOpen, and each OpRead and OpWrite, of a descriptor that is opened with O_DIRECT.
	BeforeDirect func(op Op) syscall.Errno
	// ShortWrite is called after BeforeIO, and says how many of a write's bytes to take.
	ShortWrite func(path string, length int) int
	// Disk, if not nil, lets the storage lose power.
	Disk *Disk
	// ShowHoles lets SEEK_DATA and SEEK_HOLE find them. Otherwise a file seems all data.
	ShowHoles bool
	// FoldCase makes names that differ only in case the same name, which keeps
	// the spelling that it was first given.
	FoldCase bool
	// TimeGranularity truncates the times that are set and that are reported.
	TimeGranularity time.Duration
	// ClockLag makes change times earlier by so much, as a file server does whose clock is behind.
	ClockLag time.Duration
	// AttrCache lets the kernel cache attributes for so long, as it does for NFS. A change
	// in the backing directory is then one that another host has made.
	AttrCache time.Duration
	// ReadOnly mounts the directory read-only. Otherwise each read makes the kernel forget the access time, and so
	// refresh all attributes.
	ReadOnly bool
	// Offline picks the files that are on tape. They show no blocks, and fail each read through
	// a descriptor that was opened non-blocking. With ShowHoles they claim to be one hole.
	Offline func(path string) bool
	// RefuseAllocate makes fallocate say that the storage is full, as ZFS does long before it is.
	RefuseAllocate bool
	// NFS4ACLs keeps system.nfs4_acl, and discards it at each change of mode, as some NFS servers do.
	NFS4ACLs bool
	// Layouts keeps lustre.lov, as the attribute StoredLayout of the backing file.
	Layouts bool
	// BlockSize, if not 0, is what statfs gives as the preferred size of a request.
	BlockSize uint32
}

// Mount shows backing at a new directory until the test ends. Any user can reach
// it, subject to the permissions of the files. It needs root.
func Mount(tb testing.TB, backing string, faults Faults) (mountpoint string) {
	tb.Helper()
	lab.NeedRoot(tb)
	backing, err := filepath.Abs(backing)
	if err == nil {
		backing, err = filepath.EvalSymlinks(backing)
	}
	var top syscall.Stat_t
	if err == nil {
		err = syscall.Stat(backing, &top)
	}
	if err != nil {
		tb.Fatalf("faultfs: backing directory: %v", err)
	}
	// Not tb.TempDir, which other users cannot enter.
	mountpoint, err = os.MkdirTemp("", "faultfs-")
	if err != nil {
		tb.Fatalf("faultfs: %v", err)
	}
	tb.Cleanup(func() {
		if err := os.Remove(mountpoint); err != nil {
			tb.Errorf("faultfs: %v", err)
		}
	})
	root := &node{vol: &volume{Faults: faults, backing: backing}}
	// The library opens a file on the new mount, so no other test may fork meanwhile.
	syscall.ForkLock.RLock()
	server, err := fs.Mount(mountpoint, root, options(top.Ino, faults))
	closeDevicesOnExec()
	syscall.ForkLock.RUnlock()
	if err != nil {
		tb.Fatalf("faultfs: mounting: %v", err)
	}
	tb.Cleanup(func() {
		if err := server.Unmount(); err == nil {
			return
		}
		// A process that the test has yet to stop may still be using it.
		if err := unix.Unmount(mountpoint, unix.MNT_FORCE|unix.MNT_DETACH); err != nil {
			tb.Errorf("faultfs: unmounting: %v", err)
		}
	})
	return mountpoint
}

// closeDevicesOnExec keeps the library's descriptors from children. One that
// inherited them would keep the mount alive after a test had crashed, and wait
// on it beyond the reach of SIGKILL.
func closeDevicesOnExec() {
	const open = "/proc/self/fd/"
	entries, _ := os.ReadDir(open)
	for _, entry := range entries {
		target, _ := os.Readlink(open + entry.Name())
		if fd, err := strconv.Atoi(entry.Name()); err == nil && target == "/dev/fuse" {
			syscall.CloseOnExec(fd)
		}
	}
}

func options(rootInode uint64, faults Faults) *fs.Options {
	flags := []string{"default_permissions"}
	if faults.ReadOnly {
		flags = append(flags, "ro")
	}
	var uncached time.Duration
	return &fs.Options{
		EntryTimeout:    &faults.AttrCache,
		AttrTimeout:     &faults.AttrCache,
		NegativeTimeout: &uncached,
		NullPermissions: true,
		RootStableAttr:  &fs.StableAttr{Ino: rootInode},
		// It warns of every open file that has lost its name.
		Logger: log.New(io.Discard, "", 0),
		MountOptions: fuse.MountOptions{
			Name:               "faultfs",
			DirectMountStrict:  true,
			AllowOther:         true,
			Options:            flags,
			MaxWrite:           1 << 20,
			DisableReadDirPlus: true,
			DisableSplice:      true, // The largest read does not fit a pipe, of which the library would warn.
		},
	}
}
