package posix

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// reopen opens the very file that a descriptor has, whatever has become of its name.
func reopen(fd, flags int) (int, error) {
	const ofNames = unix.O_CREAT | unix.O_EXCL | unix.O_NOFOLLOW
	return openAt(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), flags&^(ofNames|unix.O_NONBLOCK), 0)
}

// reopenBlocking keeps the descriptor's number, so that other goroutines may go on using it.
func reopenBlocking(fd int) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return
	}
	blocking, err := reopen(fd, flags)
	if err != nil {
		return
	}
	defer closeQuietly(blocking)
	_ = unix.Dup3(blocking, fd, unix.O_CLOEXEC)
}

// openPatiently waits for a regular file whose open has to break a lease or recall it.
// It holds on to the file first, so that it cannot come to wait for a pipe instead.
func openPatiently(dir int, name string, flags int, mode uint32) (int, error) {
	held, err := openAt(dir, name, unix.O_PATH|flags&unix.O_NOFOLLOW, 0)
	if err != nil {
		return -1, err
	}
	defer closeQuietly(held)
	if !isRegular(held) {
		return -1, unix.EWOULDBLOCK
	}
	fd, err := reopen(held, flags)
	if isErrno(err, unix.ENOENT) { // /proc is not mounted
		return openAt(dir, name, flags&^unix.O_NONBLOCK, mode)
	}
	return fd, err
}
