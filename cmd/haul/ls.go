package main

import (
	"github.com/spf13/cobra"

	"haul/client"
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
		Args: operands(1, 1, "one operand, LOC"),
		RunE: func(cmd *cobra.Command, args []string) error { return list(cmd, args, &f, long) },
	}
	flags := cmd.Flags()
	flags.BoolVarP(&long, "long", "l", false, "show mode, owner, group, size and time")
	flags.BoolVarP(&f.opts.Recursive, "recursive", "r", false, "list everything below LOC")
	flags.BoolVar(&f.opts.Sets, "sets", false, "show each many-file set as one line, without its members")
	flags.BoolVar(&f.opts.Preserve.NumericIDs, "numeric-ids", false, "show users and groups by number")
	f.addCommon(flags)
	return cmd
}

func list(cmd *cobra.Command, args []string, f *clientFlags, long bool) error {
	o, locations, err := f.parse(cmd, args)
	if err != nil {
		return err
	}
	if long || f.json {
		o.Preserve.Owner, o.Preserve.Group = true, true
	}
	o.OnEvent = ui.Notices(f.output(cmd))
	listing := ui.NewListing(f.output(cmd), long)
	err = client.List(cmd.Context(), locations[0], o, listing.Add)
	return reported(listing.Finish(transportTo(locations[0]), rootCause(cmd.Context(), err)))
}
