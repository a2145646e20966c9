package main

import (
	"github.com/spf13/cobra"

	"haul/internal/job"
)

func newVerifyCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:        "verify SRC DST",
		SuggestFor: []string{"check", "diff"},
		Short:      "Compare the contents of two files or trees",
		Long: `Compare the contents of SRC and DST. Each end hashes its own files, so no file data
moves and nothing changes. Differences are listed, and make the exit status 7.`,
		Example: `  # Check a mirror:
  haul verify results haul://far.example.org/results

  # Check one that was made with a filter, for a script to read:
  haul verify --json --exclude '*.log' results haul://far.example.org/results`,
		Args: operands(2, 2, "two operands, SRC and DST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return runJob(cmd, args, &f, job.Verify)
		},
	}
	f.addSelection(cmd.Flags())
	f.addSpecials(cmd.Flags())
	f.addRelay(cmd.Flags())
	f.addRetry(cmd.Flags())
	f.addVerbosity(cmd.Flags())
	f.addCommon(cmd.Flags())
	return cmd
}
