package client

import (
	"time"

	"haul/internal/job"
)

// Code is the kind of an Error, and itself an error. The errors of package server have the same kinds.
type Code = job.Code

// The kinds of error, for errors.Is. A job that its context ends returns the
// context's cause instead.
const (
	// ErrFailed is any failure of no other kind, such as a full disk.
	ErrFailed = job.ErrFailed
	// ErrUsage is a request that cannot be right, or a deletion that looks unsafe.
	ErrUsage = job.ErrUsage
	// ErrPartial means that some files failed and the rest is done.
	ErrPartial = job.ErrPartial
	// ErrConnection means that there was no connection, or that it was lost.
	ErrConnection = job.ErrConnection
	// ErrRefused concerns the login, the server's identity or an operand's permissions.
	ErrRefused = job.ErrRefused
	// ErrNoSource means that a source operand does not exist.
	ErrNoSource = job.ErrNoSource
	// ErrRunning means that another run of a plan is under way.
	ErrRunning = job.ErrRunning
	// ErrDiffers means that a verification found differences, or that a set is incomplete.
	ErrDiffers = job.ErrDiffers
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
