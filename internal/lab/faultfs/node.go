//go:build linux

package faultfs

import (
	"context"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// node is a file of the mount. The library's own loopback node will not do,
// since it cannot store a name in a spelling other than the caller's.
type node struct {
	fs.Inode
	vol *volume
}

// The library finds a node's methods at run time, so their types are held here.
var _ interface {
	fs.NodeLookuper
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeMknoder
	fs.NodeSymlinker
	fs.NodeLinker
	fs.NodeRenamer
	fs.NodeUnlinker
	fs.NodeRmdirer
	fs.NodeOpener
	fs.NodeOpendirHandler
	fs.NodeReadlinker
	fs.NodeStatfser
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeGetxattrer
	fs.NodeSetxattrer
	fs.NodeListxattrer
	fs.NodeRemovexattrer
} = (*node)(nil)

// at is where the node is in the backing directory.
func (n *node) at() string { return n.child(".") }

func (n *node) child(name string) string {
	return n.vol.locate(filepath.Join(n.Path(n.Root()), name))
}

// do makes a call on a located path, unless the hook fails it.
func (n *node) do(op Op, at string, call func(at string) error) syscall.Errno {
	if errno := n.vol.before(op, at); errno != 0 {
		return errno
	}
	return fs.ToErrno(call(at))
}

// doName is do for a call that changes a directory's names. For a rename, from is the old one.
func (n *node) doName(op Op, at, from string, call func(at string) error) syscall.Errno {
	return n.do(op, at, func(at string) error { return n.vol.Disk.changeName(at, from, func() error { return call(at) }) })
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	var st syscall.Stat_t
	if err := syscall.Lstat(n.child(name), &st); err != nil {
		return nil, fs.ToErrno(err)
	}
	n.vol.report(n.child(name), st, &out.Attr)
	return n.NewInode(ctx, &node{vol: n.vol}, fs.StableAttr{Mode: st.Mode, Ino: st.Ino}), 0
}

// add makes a new file with call, and hands it to the caller.
func (n *node) add(ctx context.Context, op Op, name string, mode uint32, out *fuse.EntryOut, call func(at string) error) (*fs.Inode, syscall.Errno) {
	errno := n.doName(op, n.child(name), "", func(at string) error {
		if err := call(at); err != nil {
			return err
		}
		return setCallerAsOwner(ctx, at, mode)
	})
	if errno != 0 {
		return nil, errno
	}
	return n.Lookup(ctx, name, out)
}

// setCallerAsOwner makes a new file look as if the caller had made it, and not this process with its own user and
// umask.
func setCallerAsOwner(ctx context.Context, at string, mode uint32) error {
	var parent, st syscall.Stat_t
	if err := syscall.Stat(filepath.Dir(at), &parent); err != nil {
		return err
	}
	if caller, ok := fuse.FromContext(ctx); ok {
		group := caller.Gid
		if parent.Mode&syscall.S_ISGID != 0 {
			group = parent.Gid
		}
		if err := syscall.Lchown(at, int(caller.Uid), int(group)); err != nil {
			return err
		}
	}
	if err := syscall.Lstat(at, &st); err != nil || st.Mode&syscall.S_IFMT == syscall.S_IFLNK {
		return err
	}
	return syscall.Chmod(at, mode&0o7777|st.Mode&syscall.S_ISGID)
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	fd := -1
	child, errno := n.add(ctx, OpCreate, name, mode, out, func(at string) (err error) {
		fd, err = syscall.Open(at, backingFlags(flags)|syscall.O_CREAT, mode)
		return err
	})
	if errno != 0 {
		if fd >= 0 {
			_ = syscall.Close(fd)
		}
		return nil, nil, 0, errno
	}
	return child, &file{node: child.Operations().(*node), fd: fd}, fuse.FOPEN_DIRECT_IO, 0
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, OpMkdir, name, mode, out, func(at string) error { return syscall.Mkdir(at, mode) })
}

func (n *node) Mknod(ctx context.Context, name string, mode, dev uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, OpCreate, name, mode, out, func(at string) error { return syscall.Mknod(at, mode, int(dev)) })
}

func (n *node) Symlink(ctx context.Context, target, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, OpSymlink, name, 0, out, func(at string) error { return syscall.Symlink(target, at) })
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	link := func(at string) error { return syscall.Link(target.(*node).at(), at) }
	if errno := n.doName(OpLink, n.child(name), "", link); errno != 0 {
		return nil, errno
	}
	return n.Lookup(ctx, name, out)
}

func (n *node) Rename(_ context.Context, name string, newParent fs.InodeEmbedder, newName string, flags uint32) syscall.Errno {
	return n.doName(OpRename, newParent.(*node).child(newName), n.child(name), func(at string) error {
		return unix.Renameat2(unix.AT_FDCWD, n.child(name), unix.AT_FDCWD, at, uint(flags))
	})
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.doName(OpRemove, n.child(name), "", syscall.Unlink)
}

func (n *node) Rmdir(_ context.Context, name string) syscall.Errno {
	return n.doName(OpRemove, n.child(name), "", n.vol.Disk.rmdir)
}
