package main

import (
	"github.com/spf13/cobra"

	"haul/internal/replicate"
	"haul/internal/ui"
)

func newReplicateCommand() *cobra.Command {
	var f clientFlags
	var verify bool
	cmd := &cobra.Command{
		Use:   "replicate PLAN",
		Short: "Keep copies at several sites current, from one plan",
		Long: `Bring the copies that a plan names up to date. Data crosses to each site once, and
fans out inside it. A site that is down holds up no other, and catches up on the
next run. While one run of a plan is under way, another exits 8.

A plan is TOML, and its paths are relative to it:

  [sources.run42]                  # lands in run42 below each destination
  path = "output"
  exclude = ["*.tmp"]

  [sites.far]
  destinations = ["haul://dtn1.example.org/mirror", "haul://dtn2.example.org/mirror"]
  token_files = ["far.token"]
  bandwidth = "2Gbit/s"
  hours = { "08:00-18:00" = "500Mbit/s" }

docs/replication.md has every key.`,
		Example: `  # See the tree, and what would move:
  haul replicate --dry-run plan.toml

  # Follow a running simulation, and drain its burst buffer:
  haul replicate --watch --settle 30s --remove-source-files plan.toml

  # Audit all copies by content:
  haul replicate --verify plan.toml`,
		Args: operands(1, 1, "one operand, PLAN"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.finish(cmd.Flags()); err != nil {
				return err
			}
			if f.detach {
				return f.submitPlan(cmd, args[0], verify)
			}
			o, out := &f.job, f.output(cmd)
			out.Verify = verify
			reporter := ui.NewPlanReporter(out, o.Watch)
			reports, err := replicate.Run(cmd.Context(), args[0], replicate.Options{
				Backends: runner.Backends, Names: flagNames, Credentials: f.caller.Credentials, SSH: f.caller.SSH,
				DryRun: o.DryRun, Verify: verify, Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, BackupDir: o.BackupDir, Overwrite: o.Overwrite,
				Settle: o.Settle, RetryFor: o.RetryFor, Itemize: o.Itemize, LogFile: f.caller.Records.Log, OnEvent: reporter.Event, OnCopy: reporter.Copy,
			})
			return reported(reporter.Finish(reports, explain(cmd.Context(), err)))
		},
	}
	fs := cmd.Flags()
	f.addDryRun(fs)
	fs.BoolVar(&verify, "verify", false, "compare every copy with its source by content, and change nothing")
	f.addWatch(fs)
	f.addSettle(fs)
	addDuration(fs, &f.job.RetryFor, "retry-for", 0, "once a job has started, try to reconnect for `DURATION` (default: the plan's, or 1m)")
	f.addDetach(fs)
	fs.StringVar(&f.shards.job, "job", "", "with --detach, the job's `NAME`")
	f.addLogFile(fs)
	f.addVerbosity(fs)
	f.addCommon(fs)
	return cmd
}
