package client

import (
	"haul/internal/auth"
	"haul/internal/job"
)

// How a job is asked for.
type (
	// Credentials say what a client logs in with.
	Credentials = auth.Credentials
	// Rule is one include or exclude pattern, in rsync's syntax.
	Rule = job.Rule
	// Preserve chooses the optional metadata that a job carries.
	Preserve = job.Preserve
	// Delta says when only the changed parts of a file are sent.
	Delta = job.Delta
)

// What a job reports. Where fields are listed, any others belong to the protocol: they
// are no part of this API, and may change or go.
type (
	// Event is one thing that happened in a job. Its fields are Type, Path, Kind, Size, Detail,
	// Linked, Progress and Summary.
	Event = job.Event
	// EventType says what an Event reports.
	EventType = job.EventType
	// Progress counts a job's work so far.
	Progress = job.Progress
	// Summary is the outcome of a job. Its fields are Files, Skipped, Failed, Deleted, Differing, Waiting, Removed,
	// Bytes, BytesSent, Verified, Durable, Partial, Incomplete, Elapsed, LimitedBy, Transport, Lanes and Paths.
	Summary = job.Summary
	// Limit names what a job spent most of its time waiting for.
	Limit = job.Limit
	// PathShare is what one path has carried.
	PathShare = job.PathShare
	// Error describes a failure. Its fields are Code, Path, Cause, Remedy and RetryAfter.
	Error = job.Error
	// Code is the kind of an Error, and itself an error.
	Code = job.Code

	// Entry describes one name in a tree. Its fields are Path, Kind, Size, Mode, ModTime, Target,
	// Cause, Extra, Digest, Set and Leftover.
	Entry = job.Entry
	// Kind is the type of an Entry.
	Kind = job.Kind
	// Time is a file's time, in Sec and Nsec. Its method Std gives a time.Time.
	Time = job.Time
	// Extra is the metadata that Preserve asks for.
	Extra = job.Extra
	// Principal is a user or a group.
	Principal = job.Principal
	// Attr is an extended attribute.
	Attr = job.Attr
	// ACLEntry is one line of a POSIX access control list, with Linux's tag values.
	ACLEntry = job.ACLEntry
)

// The values of Limit.
const (
	LimitSource      = job.LimitSource
	LimitNetwork     = job.LimitNetwork
	LimitDestination = job.LimitDestination
	LimitCPU         = job.LimitCPU
	LimitBandwidth   = job.LimitBandwidth
)

// The choices of Delta.
const (
	// AutoDelta goes by the link, the storage and a sample of the file.
	AutoDelta   = job.AutoDelta
	AlwaysDelta = job.AlwaysDelta
	NeverDelta  = job.NeverDelta
)

// The types of Event.
const (
	Progressed = job.Progressed
	Copied     = job.Copied
	Deleted    = job.Deleted
	Differs    = job.Differs
	Failed     = job.Failed
	Notice     = job.Notice
	Tuned      = job.Tuned
	Removed    = job.Removed
	Passed     = job.Passed
)

// The kinds of Entry.
const (
	File       = job.File
	Dir        = job.Dir
	Symlink    = job.Symlink
	Special    = job.Special
	Unreadable = job.Unreadable
)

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
