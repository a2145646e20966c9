package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/rsync"
	"haul/internal/run"
)

// flagsBesideRsyncs are the flags of cp that `haul rsync` takes too, with their meaning in haul.
const flagsBesideRsyncs = "settle overwrite no-fsync retry-for log-file manifest " +
	"token-file password-file cert key ca-file remote-haul ports " +
	"transport lanes via bind relay clear rdma-device rdma-traffic-class rdma-service-level"

func newRsyncCommand() *cobra.Command {
	var f clientFlags
	transferFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.addTransfer(transferFlags)
	cmd := &cobra.Command{
		Use:   "rsync [OPTION...] SRC... [DEST]",
		Short: "Run an rsync command line with haul",
		Long: `Run an rsync command line with haul, which must be at the far end too. The options,
the meaning of a trailing slash, the output and the exit codes are rsync's. An option
that haul cannot honour is refused by name, with exit code 1.

A location is a local path, [user@]host:path or haul://host[:port]/path.

haul's guards stay on: --delete removes nothing, and exits 25, if the source is empty,
or if over half of DEST and more than 100 files would go. --max-delete allows more.

These are rsync's options that haul honours. Most have a --no- form, as in rsync.

` + rsync.Options(),
		Example: `  # A nightly mirror:
  haul rsync -a --delete results/ far:/data/results/

  # See what it would change:
  haul rsync -ain --delete results/ far:/data/results/

  # A snapshot that shares its unchanged files with the last one:
  haul rsync -a --link-dest=../monday results/ far:/snapshots/tuesday/`,
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return reported(runRsync(cmd, args, func(asked run.Job) (run.Job, run.Caller, error) {
				f.job.RemoveSourceFiles, f.job.DryRun = asked.RemoveSourceFiles, asked.DryRun
				err := f.finish(transferFlags)
				return f.job, f.caller, err
			}))
		},
	}
	cmd.Flags().SortFlags = false
	for name := range strings.FieldsSeq(flagsBesideRsyncs) {
		cmd.Flags().AddFlag(transferFlags.Lookup(name))
	}
	cmd.Flags().Bool("help", false, "print this help") // Otherwise cobra would show -h as its short form.
	return cmd
}

// runRsync returns nil, or a failure that it has shown.
func runRsync(cmd *cobra.Command, args []string, base func(run.Job) (run.Job, run.Caller, error)) error {
	ctx := cmd.Context()
	out := rsync.Output{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Explain: func(err error) error { return explain(ctx, err) }}
	command, err := rsync.Parse(args, rsync.Environment{Own: cmd.Flags(), Base: base, Shell: os.Getenv("RSYNC_RSH"), Stdin: cmd.InOrStdin()})
	switch {
	case err != nil:
		return out.Refuse(err)
	case command.Help:
		return cmd.Help()
	case command.Version:
		return printVersion(cmd, false)
	}
	if command.FilesFrom != "" {
		list, closeList, err := openList(cmd, command.FilesFrom, "--files-from")
		if err != nil {
			return out.Refuse(err)
		}
		defer closeList()
		command.Caller.List = list
	}
	return command.Run(ctx, runner, out)
}
