package posix

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// isFull reports whether an error, explained or not, comes from a full disk or quota.
func isFull(err error) bool {
	explained, _ := errors.AsType[storage.NoRoomError](err)
	return explained.Full || isErrno(err, unix.ENOSPC, unix.EDQUOT)
}

// explain gives a cause and a remedy to an error that was met while doing something at one end.
func explain(end, path, doing string, err error) *job.Error {
	if known, ok := errors.AsType[*job.Error](err); ok {
		return known
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	e := &job.Error{Code: job.ErrFailed, Path: path, Cause: fmt.Sprintf("cannot %s at the %s: %v", doing, end, err)}
	switch {
	case errors.Is(err, errEscapes):
		e.Code, e.Remedy = job.ErrRefused, "a server follows only symlinks that stay inside it"
	case isErrno(err, unix.EACCES, unix.EPERM):
		e.Code, e.Remedy = job.ErrRefused, "check its permissions and its directory's, for the user that haul runs as there"
	case isErrno(err, unix.ENOSPC):
		e.Remedy = "free some space there and run the same command again"
	case isErrno(err, unix.EDQUOT):
		e.Remedy = "free some space or have the quota raised, and run the same command again"
	case isErrno(err, unix.EROFS):
		e.Code, e.Remedy = job.ErrRefused, "choose a writable place"
	case isErrno(err, unix.EFBIG):
		e.Remedy = "raise the file size limit there (ulimit -f), or use a file system that takes larger files"
	case isErrno(err, unix.ENAMETOOLONG, unix.EILSEQ):
		e.Remedy = "rename it to something that both file systems take"
	case isErrno(err, unix.EMFILE, unix.ENFILE):
		e.Remedy = "raise the limit on open files there (ulimit -n)"
	case isErrno(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP):
		e.Remedy = "check the path, and that nothing else is moving it"
	default:
		e.Remedy = "check that storage and run the same command again"
	}
	return e
}

func sourceError(path, doing string, err error) *job.Error {
	return explain("source", path, doing, err)
}

// destError also marks the errors that end the job, and those that say that a file does not fit.
func destError(path, doing string, err error) error {
	e := explain("destination", path, doing, err)
	if isErrno(err, unix.ENOSPC, unix.EDQUOT) {
		e.Topic = job.DestinationFull
	}
	switch {
	case isErrno(err, unix.EROFS):
		return storage.Fatal(e)
	case isFull(err) || storage.IsNoRoom(err) || isErrno(err, unix.EFBIG):
		return storage.NoRoomError{Cause: e, Full: isFull(err)}
	default:
		return e
	}
}

func isErrno(err error, errnos ...unix.Errno) bool {
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && slices.Contains(errnos, errno)
}

// isRefusal reports whether storage, or the user's rights, do not allow a kind of operation.
func isRefusal(err error) bool {
	return isErrno(err, unix.EPERM, unix.EACCES, unix.ENOTSUP, unix.EOPNOTSUPP, unix.ENOSYS, unix.EINVAL)
}
