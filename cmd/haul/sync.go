package main

import (
	"github.com/spf13/cobra"

	"haul/internal/job"
)

func newSyncCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:        "sync SRC DST",
		SuggestFor: []string{"mirror"},
		Short:      "Make one directory hold what another holds",
		Long: `Make directory DST hold what directory SRC holds. Trailing slashes change nothing,
and a file whose size and time already match is skipped.

--delete runs last, after a complete scan. So that an unmounted source cannot wipe
its mirror, it refuses an empty source, or to remove over half of DST when that is
more than 100 files, unless --max-delete allows it.`,
		Example: `  # Mirror a directory to a server:
  haul sync results haul://far.example.org/results

  # See what an exact mirror from the server would change here:
  haul sync --delete --dry-run haul://far.example.org/results results

  # Follow a running simulation, and drain its burst buffer:
  haul sync --watch --settle 30s --remove-source-files /bb/run42 haul://far.example.org/run42

  # Share the work among four nodes:
  srun -N 4 haul sync --shard auto results haul://far.example.org/results

  # Send only the files that find chooses:
  (cd results && find . -name '*.h5' -print0) |
    haul sync --files-from - --from0 results haul://far.example.org/results`,
		Args: operands(2, 2, "two operands, SRC and DST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return runJob(cmd, args, &f, job.Sync)
		},
	}
	f.addWatch(cmd.Flags())
	f.addDeletion(cmd.Flags())
	f.addTransfer(cmd.Flags())
	return cmd
}
