package client

import (
	"context"
	"time"

	"haul/internal/backends"
	"haul/internal/job"
	"haul/internal/replicate"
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

	// OnEvent gets the events of all jobs, with each Path as a whole location. OnCopy gets a copy's report each
	// time that a pass has ended for it. They are called by one goroutine at a time.
	OnEvent func(Event)
	OnCopy  func(CopyReport)
	Itemize bool
}

// What Replicate reports.
type (
	// CopyReport is the state of one source at one destination. `go doc haul/internal/job CopyReport` has its fields.
	CopyReport = job.CopyReport
	// CopyState sums that up.
	CopyState = job.CopyState
)

// The states of a copy.
const (
	CopyCurrent = job.CopyCurrent
	CopyBehind  = job.CopyBehind
	CopyDiffers = job.CopyDiffers
	CopyPartial = job.CopyPartial
	CopyDown    = job.CopyDown
	CopyFailed  = job.CopyFailed
)

// Replicate carries out the plan in a file, which docs/replication.md describes. It returns a report for each
// copy, in the plan's order, unless it refuses the plan. If some copies are not current, the error
// is ErrPartial, or the kind that all copies failed with, or for a verification ErrDiffers.
func Replicate(ctx context.Context, planFile string, o ReplicateOptions) ([]CopyReport, error) {
	newReport := func(report CopyReport) CopyReport {
		report.Err = newError(report.Err)
		return report
	}
	options := replicate.Options{
		Backends: backends.All(), Credentials: o.Credentials, SSH: o.SSH, DryRun: o.DryRun, Verify: o.Verify,
		Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, BackupDir: o.BackupDir, Overwrite: o.Overwrite,
		Settle: o.Settle, RetryFor: o.RetryFor, Itemize: o.Itemize, OnEvent: eventsTo(o.OnEvent),
	}
	if o.OnCopy != nil {
		options.OnCopy = func(report CopyReport) { o.OnCopy(newReport(report)) }
	}
	reports, err := replicate.Run(ctx, planFile, options)
	return convertAll(reports, newReport), newError(err)
}
