//go:build linux

package faultfs

import (
	"bytes"
	"cmp"
	"context"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (n *node) Getattr(_ context.Context, handle fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	var st syscall.Stat_t
	var err error
	if f, ok := handle.(*file); ok {
		err = syscall.Fstat(f.fd, &st)
	} else {
		err = syscall.Lstat(n.at(), &st)
	}
	n.vol.report(n.at(), st, &out.Attr)
	return fs.ToErrno(err)
}

func (n *node) Setattr(ctx context.Context, handle fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	uid, setUser := in.GetUID()
	gid, setGroup := in.GetGID()
	mode, setMode := in.GetMode()
	size, setSize := in.GetSize()
	atime, setAtime := in.GetATime()
	mtime, setMtime := in.GetMTime()
	steps := []struct {
		wanted bool
		op     Op
		call   func(at string) error
	}{
		{setUser || setGroup, OpChown, func(at string) error {
			// An id that is not given is all ones, which chown leaves alone.
			return syscall.Lchown(at, int(int32(uid)), int(int32(gid)))
		}},
		{setMode, OpChmod, func(at string) error {
			if n.vol.NFS4ACLs {
				_ = unix.Lremovexattr(at, storedNFS4ACL) // there may be none
			}
			return syscall.Chmod(at, mode)
		}},
		{setSize, OpTruncate, func(at string) error {
			if f, ok := handle.(*file); ok {
				return syscall.Ftruncate(f.fd, int64(size))
			}
			return syscall.Truncate(at, int64(size))
		}},
		// The times that come with a truncation are the kernel's, not a caller's.
		{(setAtime || setMtime) && !setSize, OpUtimens, func(at string) error {
			times := []unix.Timespec{n.vol.timespec(atime, setAtime), n.vol.timespec(mtime, setMtime)}
			return unix.UtimesNanoAt(unix.AT_FDCWD, at, times, unix.AT_SYMLINK_NOFOLLOW)
		}},
	}
	for _, step := range steps {
		if !step.wanted {
			continue
		}
		change := func(at string) error { return n.vol.Disk.change(at, func() error { return step.call(at) }) }
		if errno := n.do(step.op, n.at(), change); errno != 0 {
			return errno
		}
	}
	return n.Getattr(ctx, handle, out)
}

func (n *node) Readlink(context.Context) ([]byte, syscall.Errno) {
	target, err := os.Readlink(n.at())
	return []byte(target), fs.ToErrno(err)
}

func (n *node) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	var st syscall.Statfs_t
	err := syscall.Statfs(n.vol.backing, &st)
	out.FromStatfsT(&st)
	out.Bsize = cmp.Or(n.vol.BlockSize, out.Bsize)
	return fs.ToErrno(err)
}

func (n *node) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	return counted(unix.Lgetxattr(n.at(), n.vol.storedAttr(name), dest))
}

func (n *node) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	size, errno := counted(unix.Llistxattr(n.at(), dest))
	if n.vol.NFS4ACLs && int(size) <= len(dest) {
		copy(dest, bytes.Replace(dest[:size], []byte(storedNFS4ACL), []byte(nfs4ACL), 1)) // the names are of one length
	}
	return size, errno
}

func (n *node) Setxattr(_ context.Context, name string, value []byte, flags uint32) syscall.Errno {
	return n.do(OpSetxattr, n.at(), func(at string) error { return unix.Lsetxattr(at, n.vol.storedAttr(name), value, int(flags)) })
}

func (n *node) Removexattr(_ context.Context, name string) syscall.Errno {
	return fs.ToErrno(unix.Lremovexattr(n.at(), name))
}

// counted converts the result of a system call that returns a length.
func counted(n int, err error) (uint32, syscall.Errno) { return uint32(max(n, 0)), fs.ToErrno(err) }
