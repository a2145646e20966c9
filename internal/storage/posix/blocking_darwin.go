package posix

import "golang.org/x/sys/unix"

// reopenBlocking does nothing, as macOS cannot open a file anew by its descriptor.
func reopenBlocking(int) {}

// openPatiently waits for a regular file that cannot be opened at once.
func openPatiently(dir int, name string, flags int, mode uint32) (int, error) {
	return openAt(dir, name, flags&^unix.O_NONBLOCK, mode)
}
