package storage

import (
	"cmp"
	"errors"

	"haul/internal/job"
)

var (
	// ErrChanged means that a file is no longer the version that was described.
	ErrChanged = errors.New("the file changed while it was read")
	// ErrNoHardLinks means that the storage cannot link two names.
	ErrNoHardLinks = errors.New("the destination refuses a hard link")
	// ErrDropBox means that a directory takes no marker and cannot be listed either.
	ErrDropBox = errors.New("the directory only takes uploads")
	// ErrDirInTheWay is the failure of a file whose name is taken by a directory with something in it.
	ErrDirInTheWay = &job.Error{
		Code:   job.ErrFailed,
		Cause:  "a directory that is not empty has this name at the destination",
		Remedy: "move it away, or let `haul sync --delete` remove it",
	}
	// ErrReserved is the failure of a write that would replace, create, remove or move one of a server's own files.
	ErrReserved = &job.Error{
		Code:   job.ErrRefused,
		Cause:  "the server reserves this name for its own files",
		Remedy: "exclude it, or copy it to another place",
	}
	// ErrNamedSpecial is the failure of a device, socket or pipe that is an operand, or in a list of files.
	// One that a scan merely comes across is skipped with a notice.
	ErrNamedSpecial = &job.Error{
		Code:   job.ErrUsage,
		Cause:  "the source is a device, socket or pipe, which haul does not read",
		Remedy: "pipe its contents to `haul cp - DST`, or leave it out",
	}
)

type fatalError struct{ cause *job.Error }

func (f fatalError) Error() string { return f.cause.Error() }
func (f fatalError) Unwrap() error { return f.cause }

// Fatal marks a failure that every other file would meet too, and that therefore ends the job.
func Fatal(cause *job.Error) error { return fatalError{cause} }

// IsFatal reports whether an error must end the job, rather than fail one file.
func IsFatal(err error) bool {
	_, ok := errors.AsType[fatalError](err)
	return ok
}

// NoRoomError is the failure of one file that does not fit: on the disk, in a quota,
// or below a limit on size. Smaller files may still fit.
type NoRoomError struct {
	Cause *job.Error
	// Full says that other files compete for the same room.
	Full bool
}

func (n NoRoomError) Error() string { return n.Cause.Error() }
func (n NoRoomError) Unwrap() error { return n.Cause }

// IsNoRoom reports whether an error is a NoRoomError.
func IsNoRoom(err error) bool {
	_, ok := errors.AsType[NoRoomError](err)
	return ok
}

// Overlapping is the refusal of a job whose ends overlap. The source may be left unnamed.
func Overlapping(dest, source string) error {
	cause := "the source and the destination are the same, or one lies inside the other"
	if source != "" {
		cause += " (the source is " + source + ")"
	}
	return &job.Error{Code: job.ErrUsage, Path: cmp.Or(dest, "."), Cause: cause, Remedy: "choose a destination outside the source, or exclude it"}
}

// BadBackupDir is the refusal of a job for its backup directory.
func BadBackupDir(dir, cause string) error {
	return &job.Error{Code: job.ErrUsage, Path: dir, Cause: cause, Remedy: "give --backup-dir a directory of its own"}
}

// BackupsInSource is the refusal of a job that would put backups into its own source.
func BackupsInSource(dir string) error {
	return BadBackupDir(dir, "the backup directory lies in the source, or holds it where the backups would go")
}
