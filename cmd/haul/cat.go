package main

import (
	"math"
	"slices"

	"github.com/spf13/cobra"

	"haul/internal/job"
)

func newCatCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "cat LOC...",
		Short: "Write files to standard output",
		Long: `Write the contents of files to standard output, one after the other.

Standard output gets nothing but the data. Errors, and all that --verbose, --dry-run
and --json print, go to standard error. If a file changes or the transfer is cut
for good, the output ends there and the exit status is not 0.`,
		Example: `  # Unpack an archive as it arrives:
  haul cat haul://far.example.org/runs/run42.tar | tar x

  # Search logs where ssh reaches. The quotes have the far host expand the wildcard:
  haul cat 'far:runs/run42/*.log' | grep ERROR`,
		Args: operands(1, math.MaxInt, "at least one operand, LOC"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.Contains(args, streamOperand) {
				return job.Usage("cat does not read standard input", "write ./- for a file of that name")
			}
			return runDownload(cmd, args, &f)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.job.DryRun, "dry-run", "n", false, "list the files, and write none of them")
	flags.BoolVarP(&f.job.Compress, "compress", "z", false, "compress data where it shrinks and the processor keeps up")
	f.addRoute(flags)
	f.addLogFile(flags)
	f.addVerbosity(flags)
	f.addCommon(flags)
	return cmd
}
