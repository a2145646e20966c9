package client

import (
	"time"

	"haul/internal/job"
)

// Code is the kind of an Error, and itself an error. The errors of package server have the same kinds.
type Code string

func (c Code) Error() string { return string(c) }

// Kind is the code's name, by which errors.Is matches it with the errors of haul's other packages.
func (c Code) Kind() string { return string(c) }

// The kinds of error, for errors.Is. A job that its context ends returns the
// context's cause instead.
const (
	// ErrFailed is any failure of no other kind, such as a full disk.
	ErrFailed = Code(job.ErrFailed)
	// ErrUsage is a request that cannot be right, or a deletion that looks unsafe.
	ErrUsage = Code(job.ErrUsage)
	// ErrPartial means that some files failed and the rest is done.
	ErrPartial = Code(job.ErrPartial)
	// ErrConnection means that there was no connection, or that it was lost.
	ErrConnection = Code(job.ErrConnection)
	// ErrRefused concerns the login, the server's identity or an operand's permissions.
	ErrRefused = Code(job.ErrRefused)
	// ErrNoSource means that a source operand does not exist.
	ErrNoSource = Code(job.ErrNoSource)
	// ErrRunning means that another run of a plan is under way.
	ErrRunning = Code(job.ErrRunning)
	// ErrDiffers means that a verification found differences, or that a set is incomplete.
	ErrDiffers = Code(job.ErrDiffers)
)

// Error describes a failure. Its texts may come from a server and hold any bytes.
type Error struct {
	Code Code
	// Path is the file, location or address concerned, if there is one.
	Path string
	// Cause says what went wrong, and Remedy what to do next.
	Cause, Remedy string
	// RetryAfter, unless 0, says that a busy server did nothing, and when to ask again.
	RetryAfter time.Duration
}

// Detail is the cause and the remedy, without the path.
func (e *Error) Detail() string { return (&job.Error{Cause: e.Cause, Remedy: e.Remedy}).Detail() }

// Error is one line that is safe to print.
func (e *Error) Error() string { return (&job.Error{Path: e.Path, Cause: e.Detail()}).Error() }

func (e *Error) Unwrap() error { return e.Code }
