package client

import (
	"context"
	"time"

	"haul/internal/auth"
	"haul/internal/backends"
	"haul/internal/job"
	"haul/internal/replicate"
	"haul/internal/sshlaunch"
)

// ReplicateOptions adjust one run of a plan. The zero value brings each copy up to date, once.
type ReplicateOptions struct {
	// Credentials are for the sites and sources to which the plan gives none.
	Credentials
	SSH SSHOptions
	// DryRun reports what would move, and Verify how each copy differs by content. Neither changes anything.
	DryRun, Verify bool
	// Watch goes on until the context ends. RemoveSourceFiles is as in Options, for all of a source's copies.
	Watch, RemoveSourceFiles bool
	// BackupDir and Overwrite are as in Options, for each copy.
	BackupDir string
	Overwrite bool
	// Settle and RetryFor, unless 0, replace the plan's. They are as in Options.
	Settle, RetryFor time.Duration
	// LogFile, unless empty, replaces the plan's. It is as in Options.
	LogFile string

	// OnEvent gets the events of all jobs, with each Path as a whole location. OnCopy gets a copy's report each
	// time that a pass has ended for it. They are called by one goroutine at a time.
	OnEvent func(Event)
	OnCopy  func(CopyReport)
	Itemize bool
}

// CopyState sums up a CopyReport.
type CopyState string

// The states of a copy.
const (
	// CopyCurrent holds all that had settled at the source when its pass began.
	CopyCurrent = CopyState(job.CopyCurrent)
	// CopyBehind lacks something, or has not had its pass yet.
	CopyBehind = CopyState(job.CopyBehind)
	// CopyDiffers was found by a verification to differ from the source.
	CopyDiffers = CopyState(job.CopyDiffers)
	// CopyPartial has all but some files or sets, which failed.
	CopyPartial = CopyState(job.CopyPartial)
	// CopyDown could not be reached, or its source could not.
	CopyDown = CopyState(job.CopyDown)
	// CopyFailed had a job that failed as a whole.
	CopyFailed = CopyState(job.CopyFailed)
)

// CopyReport is the state of one source at one destination.
type CopyReport struct {
	// Source and Site are names in the plan, and Location is where the copy lies.
	Source, Site, Location string
	// Via is the copy that this one was made from, or in a dry run would be. Empty means the source.
	Via   string
	State CopyState
	// Err is nil if the copy is current, or only behind.
	Err error
	// CurrentAt is the last time at which the copy is known to have been complete, or zero.
	CurrentAt time.Time
	// These add up over a run. BytesSent came from the source, and BytesRelayed from other
	// copies. Removed counts files of the source, and is the same for all its copies.
	Files, Bytes, BytesSent, BytesRelayed, Deleted, Removed int64
	// These count the last pass only.
	Failed, Waiting, Growing int64
	// Verified counts the files that a verification has found equal, and VerifiedBytes their size. Differing counts the other entries.
	Verified, VerifiedBytes, Differing int64
	// Unverified and Unflushed say that the destination is a server other than haul, which could not hash the files or
	// sync them to stable storage.
	Unverified, Unflushed bool
}

// Replicate carries out the plan in a file, which docs/replication.md describes. It returns a report for each
// copy, in the plan's order, unless it refuses the plan. If some copies are not current, the error
// is ErrPartial, or the kind that all copies failed with, or for a verification ErrDiffers.
func Replicate(ctx context.Context, planFile string, o ReplicateOptions) ([]CopyReport, error) {
	options := replicate.Options{
		Backends: backends.All(), Credentials: auth.Credentials(o.Credentials), SSH: sshlaunch.Options(o.SSH), DryRun: o.DryRun, Verify: o.Verify,
		Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, BackupDir: o.BackupDir, Overwrite: o.Overwrite,
		Settle: o.Settle, RetryFor: o.RetryFor, Itemize: o.Itemize, LogFile: o.LogFile, OnEvent: eventsTo(o.OnEvent),
	}
	if o.OnCopy != nil {
		options.OnCopy = func(report job.CopyReport) { o.OnCopy(newCopyReport(report)) }
	}
	reports, err := replicate.Run(ctx, planFile, options)
	return convertAll(reports, newCopyReport), newError(err)
}
