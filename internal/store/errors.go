package store

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
)

// ErrChanged means that a source file is no longer what was listed.
var ErrChanged = errors.New("the file changed while it was read")

// fatal is a failure that every other file would meet too.
type fatal struct{ cause *job.Error }

func (f fatal) Error() string { return f.cause.Error() }
func (f fatal) Unwrap() error { return f.cause }

// Fatal reports whether err must end the job, rather than fail one file.
func Fatal(err error) bool {
	_, ok := errors.AsType[fatal](err)
	return ok
}

// noRoom is the failure of one file that does not fit: on the disk, in a quota, or below a limit on size.
type noRoom struct {
	cause *job.Error
	// full says that other files compete for the same room.
	full bool
}

func (n noRoom) Error() string { return n.cause.Error() }
func (n noRoom) Unwrap() error { return n.cause }

// NoRoom reports whether err says that a file does not fit. Smaller ones still may.
func NoRoom(err error) bool {
	_, ok := errors.AsType[noRoom](err)
	return ok
}

// LacksRoom marks a failure, at an end that is no store, as that of a file which does not fit.
func LacksRoom(cause *job.Error) error { return noRoom{cause, true} }

// isFull reports whether an error, worded or not, comes from a full disk or quota.
func isFull(err error) bool {
	worded, _ := errors.AsType[noRoom](err)
	return worded.full || isAny(err, unix.ENOSPC, unix.EDQUOT)
}

// explain words an error that was met while doing something at one end.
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
	case isAny(err, unix.EACCES, unix.EPERM):
		e.Code, e.Remedy = job.ErrRefused, "check its permissions and its directory's, for the user that haul runs as there"
	case isAny(err, unix.ENOSPC):
		e.Remedy = "free some space there and run the same command again"
	case isAny(err, unix.EDQUOT):
		e.Remedy = "free some space or have the quota raised, and run the same command again"
	case isAny(err, unix.EROFS):
		e.Code, e.Remedy = job.ErrRefused, "choose a writable place"
	case isAny(err, unix.EFBIG):
		e.Remedy = "raise the file size limit there (ulimit -f), or use a file system that takes larger files"
	case isAny(err, unix.ENAMETOOLONG, unix.EILSEQ):
		e.Remedy = "rename it to something that both file systems take"
	case isAny(err, unix.EMFILE, unix.ENFILE):
		e.Remedy = "raise the limit on open files there (ulimit -n)"
	case isAny(err, unix.ENOENT, unix.ENOTDIR, unix.ELOOP):
		e.Remedy = "check the path, and that nothing else is moving it"
	default:
		e.Remedy = "check that storage and run the same command again"
	}
	return e
}

func sourceError(path, doing string, err error) *job.Error {
	return explain("source", path, doing, err)
}

func destError(path, doing string, err error) error {
	e := explain("destination", path, doing, err)
	switch {
	case isAny(err, unix.EROFS):
		return fatal{e}
	case isFull(err) || NoRoom(err) || isAny(err, unix.EFBIG):
		return noRoom{e, isFull(err)}
	default:
		return e
	}
}

// endsJob makes a lack of room Fatal, for a step that many files depend on.
func endsJob(err error) error {
	if full, ok := errors.AsType[noRoom](err); ok {
		return fatal{full.cause}
	}
	return err
}

func isAny(err error, errnos ...unix.Errno) bool {
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && slices.Contains(errnos, errno)
}

// refused reports whether storage, or the user's rights, do not allow a kind of operation.
func refused(err error) bool {
	return isAny(err, unix.EPERM, unix.EACCES, unix.ENOTSUP, unix.EOPNOTSUPP, unix.ENOSYS, unix.EINVAL)
}
