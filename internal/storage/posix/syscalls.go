package posix

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// forReading cannot hang on a pipe that has taken a file's place. A regular file that
// cannot be read at once, because it is on tape, is waited for all the same: see transfer.
const forReading = unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY

// forWriting opens a file of haul's own, which a symlink or a pipe may have replaced.
const forWriting = unix.O_WRONLY | unix.O_NONBLOCK | unix.O_NOFOLLOW

// ignoringEINTR repeats a call that a signal cut short, as network file systems allow.
func ignoringEINTR(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func openAt(dir int, name string, flags int, mode uint32) (fd int, err error) {
	err = ignoringEINTR(func() (err error) {
		fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC, mode)
		return err
	})
	if errors.Is(err, unix.EWOULDBLOCK) && flags&unix.O_NONBLOCK != 0 {
		return openPatiently(dir, name, flags, mode)
	}
	return fd, err
}

// closeQuietly is for descriptors through which no data was written.
func closeQuietly(fd int) { _ = unix.Close(fd) }

func unlinkAt(dir int, name string, flags int) error {
	return ignoringEINTR(func() error { return unix.Unlinkat(dir, name, flags) })
}

func renameAt(dir int, from, to string) error {
	return ignoringEINTR(func() error { return unix.Renameat(dir, from, dir, to) })
}

func readLink(dir int, name string) (string, error) {
	buf := make([]byte, unix.PathMax+1)
	var n int
	err := ignoringEINTR(func() (err error) {
		n, err = unix.Readlinkat(dir, name, buf)
		return err
	})
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

// readFull returns io.ErrUnexpectedEOF if the file ends first.
func readFull(fd int, p []byte, offset int64) error {
	return transfer(unix.Pread, fd, p, offset, io.ErrUnexpectedEOF)
}

func writeFull(fd int, p []byte, offset int64) error {
	return transfer(unix.Pwrite, fd, p, offset, io.ErrShortWrite)
}

// transfer moves all of p. If a tape system refuses to wait for a recall because the
// descriptor is non-blocking, transfer makes the descriptor blocking and tries again.
func transfer(move func(int, []byte, int64) (int, error), fd int, p []byte, offset int64, stuck error) error {
	remedies := waysToBlock[:]
	for len(p) > 0 {
		n, err := move(fd, p, offset)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN) && len(remedies) > 0 && isRegular(fd):
			remedies[0](fd)
			remedies = remedies[1:]
		case err != nil:
			return err
		case n == 0:
			return stuck
		default:
			p, offset = p[n:], offset+int64(n)
		}
	}
	return nil
}

func touch(dir int, name string) error {
	fd, err := openAt(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err == nil {
		closeQuietly(fd)
	}
	return err
}

func makeDir(dir int, name string, mode uint32) error {
	return ignoringEINTR(func() error { return unix.Mkdirat(dir, name, mode) })
}

func linkAt(fromDir int, from string, toDir int, to string) error {
	return ignoringEINTR(func() error { return unix.Linkat(fromDir, from, toDir, to, 0) })
}

func chownAt(dir int, name string, uid, gid int) error {
	return ignoringEINTR(func() error { return unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW) })
}

func truncate(fd int, size int64) error {
	return ignoringEINTR(func() error { return unix.Ftruncate(fd, size) })
}

func setModTime(dir int, name string, t job.Time) error {
	times := []unix.Timespec{{Nsec: keepTime}, {Sec: t.Sec, Nsec: t.Nsec}}
	return ignoringEINTR(func() error { return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW) })
}

func openSubdir(dir int, name string) (int, error) {
	return openAt(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}
