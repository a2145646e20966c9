//go:build linux

package faultfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// file is an open file.
type file struct {
	node *node
	fd   int
	// nonblocking and direct are how it was opened, whatever F_SETFL has done since.
	nonblocking, direct bool
}

func (f *file) beforeDirect(op Op) syscall.Errno {
	if !f.direct || f.node.vol.BeforeDirect == nil {
		return 0
	}
	return f.node.vol.BeforeDirect(op)
}

var _ interface {
	fs.FileReader
	fs.FileWriter
	fs.FileAllocater
	fs.FileLseeker
	fs.FileFsyncer
	fs.FileFlusher
	fs.FileReleaser
} = (*file)(nil)

// backingFlags drops O_APPEND, because each write comes with its offset, and
// O_DIRECT, because the library's buffers need not be aligned.
func backingFlags(flags uint32) int {
	return int(flags&^(syscall.O_APPEND|syscall.O_DIRECT|fuse.FMODE_EXEC)) | syscall.O_NOFOLLOW | syscall.O_CLOEXEC
}

func (n *node) Open(_ context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	f := &file{node: n, nonblocking: flags&syscall.O_NONBLOCK != 0, direct: flags&syscall.O_DIRECT != 0}
	if errno := f.beforeDirect(OpOpen); errno != 0 {
		return nil, 0, errno
	}
	errno := n.do(OpOpen, n.at(), func(at string) (err error) {
		f.fd, err = syscall.Open(at, backingFlags(flags), 0)
		return err
	})
	if errno != 0 {
		return nil, 0, errno
	}
	return f, fuse.FOPEN_DIRECT_IO, 0
}

func (f *file) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	if errno := f.beforeDirect(OpRead); errno != 0 {
		return nil, errno
	}
	if errno := f.node.vol.beforeIO(OpRead, f.node.at(), offset, len(dest)); errno != 0 {
		return nil, errno
	}
	if f.nonblocking && f.node.vol.offline(f.node.at()) {
		return nil, syscall.EAGAIN
	}
	n, errno := counted(syscall.Pread(f.fd, dest, offset))
	return fuse.ReadResultData(dest[:n]), errno
}

func (f *file) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	if errno := f.beforeDirect(OpWrite); errno != 0 {
		return 0, errno
	}
	if errno := f.node.vol.beforeIO(OpWrite, f.node.at(), offset, len(data)); errno != 0 {
		return 0, errno
	}
	if vol := f.node.vol; vol.ShortWrite != nil {
		data = data[:vol.ShortWrite(vol.relative(f.node.at()), len(data))]
	}
	var n int
	err := f.node.vol.Disk.change(fdPath(f.fd), func() (err error) {
		n, err = syscall.Pwrite(f.fd, data, offset)
		return err
	})
	return counted(n, err)
}

func (f *file) Allocate(_ context.Context, offset, size uint64, mode uint32) syscall.Errno {
	if f.node.vol.RefuseAllocate {
		return syscall.ENOSPC
	}
	return fs.ToErrno(f.node.vol.Disk.change(fdPath(f.fd), func() error { return syscall.Fallocate(f.fd, mode, int64(offset), int64(size)) }))
}

func (f *file) Lseek(_ context.Context, offset uint64, whence uint32) (uint64, syscall.Errno) {
	if !f.node.vol.ShowHoles {
		return 0, syscall.ENOSYS // the kernel then answers by itself
	}
	if f.node.vol.offline(f.node.at()) {
		return 0, syscall.ENXIO
	}
	found, err := syscall.Seek(f.fd, int64(offset), int(whence))
	return uint64(found), fs.ToErrno(err)
}

func (f *file) Fsync(context.Context, uint32) syscall.Errno {
	vol := f.node.vol
	if errno := vol.before(OpFsync, f.node.at()); errno != 0 {
		vol.Disk.failSync(f.fd)
		return errno
	} else if vol.Disk != nil {
		return fs.ToErrno(vol.Disk.sync(fdPath(f.fd)))
	}
	return fs.ToErrno(syscall.Fsync(f.fd))
}

func (f *file) Flush(context.Context) syscall.Errno { return f.node.vol.before(OpFlush, f.node.at()) }

func (f *file) Release(context.Context) syscall.Errno { return fs.ToErrno(syscall.Close(f.fd)) }

// dirHandle is what the library's directory stream can do.
type dirHandle interface {
	fs.FileReaddirenter
	fs.FileSeekdirer
	fs.FileFsyncdirer
	fs.FileReleasedirer
}

// dir is an open directory. The library runs one listing request on it at a time.
type dir struct {
	dirHandle
	node *node
	// listing says that the hook has allowed the listing that is under way.
	listing bool
}

func (n *node) OpendirHandle(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	fd, err := syscall.Open(n.at(), syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, fs.ToErrno(err)
	}
	stream, errno := fs.NewLoopbackDirStreamFd(fd)
	if errno != 0 {
		return nil, 0, errno
	}
	return &dir{dirHandle: stream.(dirHandle), node: n}, 0, 0
}

func (d *dir) Readdirent(ctx context.Context) (*fuse.DirEntry, syscall.Errno) {
	if !d.listing {
		if errno := d.node.vol.before(OpReaddir, d.node.at()); errno != 0 {
			return nil, errno
		}
		d.listing = true
	}
	return d.dirHandle.Readdirent(ctx)
}

func (d *dir) Seekdir(ctx context.Context, offset uint64) syscall.Errno {
	d.listing = d.listing && offset != 0
	return d.dirHandle.Seekdir(ctx, offset)
}

func (d *dir) Fsyncdir(ctx context.Context, flags uint32) syscall.Errno {
	if errno := d.node.vol.before(OpFsyncDir, d.node.at()); errno != 0 {
		return errno
	}
	if disk := d.node.vol.Disk; disk != nil {
		return fs.ToErrno(disk.sync(d.node.at()))
	}
	return d.dirHandle.Fsyncdir(ctx, flags)
}
