package main

import (
	"time"

	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/internal/ui"
)

func newCleanCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "clean [--dry-run] LOC",
		Short: "Remove what abandoned jobs have staged",
		Long: `Show and remove the hidden .haul-* files below LOC whose jobs have ended. A rerun of such
a job then starts those files again. The files of a running job stay, and so do those
of other users, and those that another host has touched within a day.`,
		Example: `  haul clean --dry-run haul://far.example.org/runs`,
		Args:    operands(1, 1, "one operand, LOC"),
		PreRunE: f.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			shown, started := f.output(cmd), time.Now()
			shown.Clean, shown.Verbose = true, !f.quiet
			reporter := ui.New(shown)
			f.caller.OnEvent = ui.Notices(shown)
			var summary job.Summary
			err := runner.Clean(cmd.Context(), f.job, f.caller, func(e job.Entry) error {
				event := job.Event{Type: job.Deleted, Path: e.Path, Kind: e.Kind, Size: e.Size}
				switch {
				case e.Kind == job.Unreadable:
					summary.Failed, event.Type, event.Detail = summary.Failed+1, job.Failed, e.Cause
				case e.Leftover == job.InUse:
					summary.Skipped, event.Type, event.Detail = summary.Skipped+1, job.Notice, "it stays, as its job may be running"
				default:
					summary.Deleted, summary.Bytes = summary.Deleted+1, summary.Bytes+e.Size
				}
				reporter.Event(event)
				return nil
			})
			if err == nil || summary.Failed+summary.Skipped+summary.Deleted > 0 {
				summary.Transport, summary.Elapsed = transportTo(f.job.Sources[0]), time.Since(started)
			}
			return reported(reporter.Finish(summary, explain(cmd.Context(), err)))
		},
	}
	f.addDryRun(cmd.Flags())
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "print only errors")
	f.addCommon(cmd.Flags())
	return cmd
}
