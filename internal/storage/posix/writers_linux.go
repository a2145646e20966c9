package posix

import (
	"context"

	"golang.org/x/sys/unix"

	"haul/internal/storage"
)

// exposeHiddenWrites deals with the two kinds of write that leave a file's change time alone.
//
// A write call sets the time as it begins, and may go on for long. A store through a memory map
// sets it only if the page was clean. So this waits for the writes that are under way, and then has the
// dirty pages written back, after which the next store to any page faults and sets the time.
//
// Writing back is slow, and most new files have no writer any more. A lease tells, but only
// a file's owner or root may ask for one. Other users have to assume a writer.
//
// It fails only if ctx ends while it waits.
func exposeHiddenWrites(ctx context.Context, fd int, file *storage.Info) error {
	writer := writerShownBy(tryLease(fd))
	if writer == noHiddenWriter {
		return nil
	}
	fs := fileSystemOf(fd)
	if fs.showsWriters {
		awaitWriteCalls(fd)
	}
	if fs.class == localStorage || fs.maps == mapsBelow {
		if err := awaitAsyncWrites(ctx, fd, file, writer == seenHiddenWriter); err != nil {
			return err
		}
	}
	// A failure to write back is the writer's to learn of, and does not keep the file from being read.
	_ = awaitWriteback(fd)
	return nil
}

// findHiddenWriter looks for a writer whose stores exposeHiddenWrites cannot bring out. The file's
// age proves nothing on untracked storage, where a map may be written to for days without a trace.
func findHiddenWriter(fd int, file *storage.Info, maps mapTracking) hiddenWriter {
	if maps == mapsTracked {
		return noHiddenWriter
	}
	err := tryLease(fd)
	switch {
	case isErrno(err, unix.EAGAIN):
		return seenHiddenWriter
	case maps == mapsUntracked && err != nil:
		return possibleHiddenWriter
	case maps == mapsBelow && file.MayBeUnsynced(): // The disk below moves the time of a busy map whenever it has written that back.
		return possibleHiddenWriter
	}
	return noHiddenWriter
}

// writerState reports whether a process has a file open for writing, and whether that can be known.
// Network storage refuses a lease for other reasons too, and does not show the writers on other hosts.
func writerState(fd int) (open, known bool) {
	fs := fileSystemOf(fd)
	if !fs.showsWriters {
		return false, false
	}
	err := tryLease(fd)
	open = isErrno(err, unix.EAGAIN)
	return open, open || err == nil && fs.showsAllWriters()
}

// tryLease fails with EAGAIN if a process has the file open, or mapped, for writing.
func tryLease(fd int) error {
	err := takeLease(fd)
	if err == nil {
		dropLease(fd)
	}
	return err
}

// takeLease is tryLease, but keeps writers from opening the file until dropLease.
func takeLease(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return err
}

func dropLease(fd int) {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_UNLCK) // closing does it too
}
