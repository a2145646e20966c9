package main

import (
	"math"

	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/internal/ui"
)

func newSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set COMMAND",
		Short: "List, check, move or remove a many-file set as one object",
		Long: `A set is a root file and the members that it names: Axom Sidre, Conduit Blueprint,
MFEM, Silo, SAMRAI, HDF5 links, virtual datasets, raw storage and families, VTK,
VisIt, XDMF or AMReX. A root is recognised by its content, and read where it lies.

To copy a set, use 'haul cp --set'.`,
		Example: `  # Is the last dump all there?
  haul set check haul://far.example.org/runs/run42/dump_0900.root`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return job.Usage("set takes a command: ls, check, mv or rm", seeHelp(cmd))
		},
	}
	cmd.AddCommand(newSetListCommand(), newSetCheckCommand(), newSetMoveCommand(), newSetRemoveCommand())
	return cmd
}

// setCommand is one of the commands on sets, with its flags.
type setCommand struct {
	clientFlags
	view ui.SetView
	op   job.SetOperation
}

// complete gives cmd what they all share, after any flags of its own.
func (s *setCommand) complete(cmd *cobra.Command) *cobra.Command {
	if cmd.Args == nil {
		cmd.Args = operands(1, math.MaxInt, "at least one operand, ROOT")
	}
	if s.view == ui.SetChanges {
		s.addDryRun(cmd.Flags())
		s.addBase(cmd.Flags())
		s.addVerbosity(cmd.Flags())
	} else {
		s.addBase(cmd.Flags())
	}
	s.addCommon(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := s.parse(cmd, args); err != nil {
			return err
		}
		if s.op == job.MoveSets {
			s.takeDest()
		}
		s.caller.OnEvent = ui.Notices(s.output(cmd))
		report := ui.NewSetReport(s.output(cmd), s.view)
		err := runner.OperateOnSets(cmd.Context(), s.job, s.caller, s.op, report.Event)
		return reported(report.Finish(explain(cmd.Context(), err)))
	}
	return cmd
}

func newSetListCommand() *cobra.Command {
	s := &setCommand{view: ui.SetNames, op: job.InspectSets}
	cmd := &cobra.Command{
		Use:   "ls [-l] ROOT...",
		Short: "List a root and its members",
		Long: `Print each root and then its members, sorted, a path a line, relative as ROOT was given.
A member that should be there and is not is listed too, with a warning.`,
		Example: `  # With each member's state, its number for --members, and its size:
  haul set ls -l dump_0900.root`,
	}
	long := cmd.Flags().BoolP("long", "l", false, "show states, numbers and sizes, and the set's format and totals")
	cmd.PreRun = func(*cobra.Command, []string) {
		if *long {
			s.view = ui.SetDetails
		}
	}
	return s.complete(cmd)
}

func newSetCheckCommand() *cobra.Command {
	s := &setCommand{view: ui.SetFaults, op: job.InspectSets}
	cmd := &cobra.Command{
		Use:   "check ROOT...",
		Short: "Check that sets are complete",
		Long: `Name each member that is missing, empty or truncated, or that names further files in a
format which haul does not support, and then exit 7. A length can be checked only where
a file or its root records it; the other members are listed as checked only for presence.
No contents are compared: 'haul sum --set' does that.`,
		Example: `  # Wait for a simulation to finish a dump:
  until haul set check -q dump_0900.root; do sleep 10; done`,
	}
	cmd.Flags().BoolVarP(&s.quiet, "quiet", "q", false, "print only faults")
	return s.complete(cmd)
}

func newSetMoveCommand() *cobra.Command {
	return (&setCommand{view: ui.SetChanges, op: job.MoveSets}).complete(&cobra.Command{
		Use:   "mv ROOT... DST",
		Short: "Move sets to another directory on their host",
		Long: `Move whole sets into the directory DST, which is made if it is missing. Nothing is
replaced, and members that another root beside ROOT names stay there as well.
A DST with ROOT's extension renames the root, unless the set depends on its name.`,
		Example: `  haul set mv haul://far.example.org/run42/dump_0900.root haul://far.example.org/keep/`,
		Args:    operands(2, math.MaxInt, "at least two operands, ROOT... and DST"),
	})
}

func newSetRemoveCommand() *cobra.Command {
	return (&setCommand{view: ui.SetChanges, op: job.RemoveSets}).complete(&cobra.Command{
		Use:   "rm ROOT...",
		Short: "Remove sets",
		Long: `Remove each root, then its members, then the directories that this empties. Members
that another root beside ROOT names stay, as do files that no root names, and all that
lies outside ROOT's directory, unless --base covers it.`,
		Example: `  # See what would go:
  haul set rm --dry-run dump_00*.root`,
	})
}
