package main

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"haul/client"
	"haul/internal/ui"
)

func newSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set COMMAND",
		Short: "List, check, move or remove a many-file set as one object",
		Long: `A set is a root file and the members that it names: Axom Sidre, Conduit Blueprint,
MFEM, Silo, HDF5 links, virtual datasets, raw storage and families, VTK, VisIt,
XDMF or AMReX. A root is recognised by its content, and read where it lies.

To copy a set, use 'haul cp --set'.`,
		Example: `  # Is the last dump all there?
  haul set check haul://far.example.org/runs/run42/dump_0900.root`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError("set takes a command: ls, check, mv or rm", seeHelp(cmd))
		},
	}
	cmd.AddCommand(newSetListCommand(), newSetCheckCommand(), newSetMoveCommand(), newSetRemoveCommand())
	return cmd
}

type setFunc func(ctx context.Context, locations []client.Location, o client.Options, each func(client.SetEvent) error) error

// runSets is what the set commands share.
func runSets(cmd *cobra.Command, args []string, f *clientFlags, view ui.SetView, do setFunc) error {
	o, locations, err := f.parse(cmd, args)
	if err != nil {
		return err
	}
	report := ui.NewSetReport(f.output(cmd), view)
	return reported(report.Finish(rootCause(cmd.Context(), do(cmd.Context(), locations, o, report.Event))))
}

var someRoots = operands(1, math.MaxInt, "at least one operand, ROOT")

func newSetListCommand() *cobra.Command {
	var (
		f    clientFlags
		long bool
	)
	cmd := &cobra.Command{
		Use:   "ls [-l] ROOT...",
		Short: "List a root and its members",
		Long: `Print each root and then its members, sorted, a path a line, relative as ROOT was given.
A member that should be there and is not is listed too, with a warning.`,
		Example: `  # With each member's state, its number for --members, and its size:
  haul set ls -l dump_0900.root`,
		Args: someRoots,
		RunE: func(cmd *cobra.Command, args []string) error {
			view := ui.SetNames
			if long {
				view = ui.SetDetails
			}
			return runSets(cmd, args, &f, view, client.CheckSets)
		},
	}
	cmd.Flags().BoolVarP(&long, "long", "l", false, "show states, numbers and sizes, and the set's format and totals")
	f.addBase(cmd.Flags())
	f.addCommon(cmd.Flags())
	return cmd
}

func newSetCheckCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "check ROOT...",
		Short: "Check that sets are complete",
		Long: `Name each member that is missing, empty or truncated, and then exit 7. A length can be
checked only where a file or its root records it; the other members are listed as
checked only for presence. No contents are compared: 'haul sum --set' does that.`,
		Example: `  # Wait for a simulation to finish a dump:
  until haul set check -q dump_0900.root; do sleep 10; done`,
		Args: someRoots,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runSets(cmd, args, &f, ui.SetFaults, client.CheckSets)
		},
	}
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "print only faults")
	f.addBase(cmd.Flags())
	f.addCommon(cmd.Flags())
	return cmd
}

func newSetMoveCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "mv ROOT... DST",
		Short: "Move sets to another directory on their host",
		Long: `Move whole sets into the directory DST, which is made if it is missing. Nothing is
replaced, and members that another root beside ROOT names stay there as well.
A DST with ROOT's extension renames the root, unless the set depends on its name.`,
		Example: `  haul set mv haul://far.example.org/run42/dump_0900.root haul://far.example.org/keep/`,
		Args:    operands(2, math.MaxInt, "at least two operands, ROOT... and DST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			return runSets(cmd, args, &f, ui.SetChanges, func(ctx context.Context, l []client.Location, o client.Options, each func(client.SetEvent) error) error {
				return client.MoveSets(ctx, l[:len(l)-1], l[len(l)-1], o, each)
			})
		},
	}
	f.addSetChange(cmd.Flags())
	return cmd
}

func newSetRemoveCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "rm ROOT...",
		Short: "Remove sets",
		Long: `Remove each root, then its members, then the directories that this empties. Members
that another root beside ROOT names stay, and so does all that lies outside ROOT's
directory, unless --base covers it.`,
		Example: `  # See what would go:
  haul set rm --dry-run dump_00*.root`,
		Args: someRoots,
		RunE: func(cmd *cobra.Command, args []string) error {
			return runSets(cmd, args, &f, ui.SetChanges, client.RemoveSets)
		},
	}
	f.addSetChange(cmd.Flags())
	return cmd
}
