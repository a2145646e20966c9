package main

import (
	"github.com/spf13/cobra"

	"haul/internal/ui"
)

func newListCommand() *cobra.Command {
	var (
		f    clientFlags
		long bool
	)
	cmd := &cobra.Command{
		Use:        "ls [-l] [-r] [--sets] LOC",
		SuggestFor: []string{"list", "dir"},
		Short:      "List a directory",
		Long: `List a directory, or one file, on a server or on this host.

The first 200,000 entries are sorted by name, and any more follow as they are found.
A name that is not plain text is quoted; --json gives every name exactly.`,
		Example: `  # List the top of the served directory:
  haul ls haul://far.example.org/

  # List a whole tree with modes, owners, sizes and times:
  haul ls -lr haul://far.example.org/runs/run42`,
		Args:    operands(1, 1, "one operand, LOC"),
		PreRunE: f.parse,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if long || f.json {
				f.job.Preserve.Owner, f.job.Preserve.Group = true, true
			}
			f.caller.OnEvent = ui.Notices(f.output(cmd))
			listing := ui.NewListing(f.output(cmd), long)
			err := runner.List(cmd.Context(), f.job, f.caller, listing.Add)
			return reported(listing.Finish(transportTo(f.job.Sources[0]), explain(cmd.Context(), err)))
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&long, "long", "l", false, "show mode, owner, group, size and time")
	flags.BoolVarP(&f.job.Recursive, "recursive", "r", false, "list everything below LOC")
	flags.BoolVar(&f.job.Sets, "sets", false, "show each many-file set as one line, without its members")
	flags.BoolVar(&f.job.Preserve.NumericIDs, "numeric-ids", false, "show users and groups by number")
	f.addCommon(flags)
	return cmd
}
