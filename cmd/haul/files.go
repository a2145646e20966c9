package main

import (
	"math"

	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/internal/ui"
)

// fileCommand is rm, mv, mkdir or du, with its flags.
type fileCommand struct {
	clientFlags
	request job.FileRequest
}

// complete gives cmd what they all share, after any flags of its own.
func (f *fileCommand) complete(cmd *cobra.Command, op job.FileOperation) *cobra.Command {
	f.request.Operation = op
	if cmd.Args == nil {
		cmd.Args = operands(1, math.MaxInt, "at least one operand, LOC")
	}
	flags := cmd.Flags()
	f.addDryRun(flags)
	if op != job.CountFiles {
		flags.BoolVarP(&f.quiet, "quiet", "q", false, "print only errors")
		flags.BoolVarP(&f.verbose, "verbose", "v", false, "also print each change")
	}
	f.addCommon(flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := f.parse(cmd, args); err != nil {
			return err
		}
		if op == job.MoveFiles {
			f.takeDest()
		}
		f.job.Itemize = f.verbose
		f.caller.OnEvent = ui.Notices(f.output(cmd))
		report := ui.NewFileReport(f.output(cmd), op)
		totals, err := runner.OperateOnFiles(cmd.Context(), f.job, f.caller, f.request, report.Event)
		return reported(report.Finish(totals, explain(cmd.Context(), err)))
	}
	return cmd
}

func newRemoveCommand() *cobra.Command {
	f := new(fileCommand)
	cmd := &cobra.Command{
		Use:        "rm [-r] [-f] LOC...",
		SuggestFor: []string{"remove", "delete", "del", "rmdir"},
		Short:      "Remove files and directories",
		Long: `Remove files, and with -r directories, where they lie. A symlink is removed, and never
followed. The roots of many-file sets go before their members. A member of a set
whose root stays is refused, unless -f is given.`,
		Example: `  # See what would go; the quotes leave the wildcard to haul:
  haul rm -r --dry-run 'haul://far.example.org/scratch/run4*'`,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.job.Recursive, "recursive", "r", false, "remove directories with all that they hold")
	flags.BoolVarP(&f.job.Recursive, "Recursive", "R", false, "")
	flags.Lookup("Recursive").Hidden = true
	flags.BoolVarP(&f.request.Force, "force", "f", false, "pass over what does not exist, and remove members of sets whose roots stay")
	return f.complete(cmd, job.RemoveFiles)
}

func newMoveCommand() *cobra.Command {
	f := new(fileCommand)
	cmd := &cobra.Command{
		Use:        "mv [-f] SRC... DST",
		SuggestFor: []string{"move", "rename"},
		Short:      "Rename files and directories",
		Long: `Move each SRC into the directory DST, or give one SRC the name DST. As with mv, a file
that has the new name is replaced. A move that would break a many-file set is refused,
unless -f is given.

SRC and DST lie on one file system of one host. To move files elsewhere, use
'haul cp -r --remove-source-files', which copies, verifies and then removes.`,
		Example: `  haul mv haul://far.example.org/incoming/run42 haul://far.example.org/runs/`,
		Args:    operands(2, math.MaxInt, "at least two operands, SRC... and DST"),
	}
	cmd.Flags().BoolVarP(&f.request.Force, "force", "f", false, "move or replace a part of a set")
	return f.complete(cmd, job.MoveFiles)
}

func newMakeDirCommand() *cobra.Command {
	f := new(fileCommand)
	cmd := &cobra.Command{
		Use:   "mkdir [-p] LOC...",
		Short: "Make directories",
		Long: `Make directories, with the permissions that the umask gives where they lie.
A copy needs no mkdir, as it makes its destination itself.`,
		Example: `  haul mkdir -p haul://far.example.org/runs/2027/01`,
	}
	cmd.Flags().BoolVarP(&f.request.Parents, "parents", "p", false, "make the directories above LOC too, and accept a LOC that exists")
	return f.complete(cmd, job.MakeDirs)
}

func newDiskUsageCommand() *cobra.Command {
	f := new(fileCommand)
	var summarize bool
	cmd := &cobra.Command{
		Use:        "du [-s | --depth N] LOC...",
		SuggestFor: []string{"size"},
		Short:      "Add up the sizes of files",
		Long: `Print the size of each directory in LOC, and then that of LOC. A size is the sum of the
files' lengths, as with 'du --apparent-size'. A file with several hard links counts
once. --json gives exact sizes, and the number of files.`,
		Example: `  # How large is each run?
  haul du --depth 1 haul://far.example.org/runs`,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			switch given := cmd.Flags().Changed("depth"); {
			case f.request.Depth < 0:
				return job.Usage("--depth is negative", "give the number of levels to show below LOC")
			case summarize && f.request.Depth > 0:
				return job.Usage("-s and --depth conflict", "give only one of them")
			case !summarize && !given:
				f.request.Depth = -1
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&summarize, "summarize", "s", false, "print only the size of each LOC")
	flags.IntVarP(&f.request.Depth, "depth", "d", 0, "print directories only down to `N` levels below LOC")
	// People type du -sh. So -h must not ask for help here, and the sizes are readable anyway.
	flags.BoolP("human-readable", "h", false, "print sizes with units, as is always done")
	flags.Bool("help", false, "help for du")
	return f.complete(cmd, job.CountFiles)
}
