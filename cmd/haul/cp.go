package main

import (
	"math"
	"slices"

	"github.com/spf13/cobra"

	"haul/internal/job"
)

func newCopyCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:        "cp [-r | --set] SRC... DST",
		SuggestFor: []string{"copy", "get", "put"},
		Short:      "Copy files and directories",
		Long: `Copy files and directories to a server, from one, or within this host.

A directory always lands at DST/NAME, so running a command again means the same.
Only DIR/. stands for its contents, and directories of one name merge.
One file may be renamed. A DST that ends in / is a directory. Missing directories
are made, and a file whose size and time already match is skipped.

A SRC of - is standard input, and DST then names the file. A DST of - is standard
output. Write ./- for a file of that name.

With --set, each SRC is a root, which lands in the directory DST with exactly its
members, and appears after them. An incomplete set is refused, with exit status 7.`,
		Example: `  # Send a directory, which lands at runs/run42:
  haul cp -r run42 haul://far.example.org/runs/

  # Fetch one file under a new name:
  haul cp haul://far.example.org/runs/run42/mesh.h5 mesh-42.h5

  # Fetch a simulation's dump, but only its first 16 domains:
  haul cp --set --members 0-15 haul://far.example.org/runs/run42/dump_0900.root dumps/

  # Send an archive as it is made:
  tar c run42 | haul cp - haul://far.example.org/runs/run42.tar

  # Leave room on the link, and leave out the logs:
  haul cp -r --bwlimit 400Mbit/s --exclude '*.log' run42 haul://far.example.org/`,
		Args: operands(2, math.MaxInt, "at least two operands, SRC... and DST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.job.Delete || f.job.DeleteExcluded || cmd.Flags().Changed("max-delete") {
				return job.Usage("cp never deletes", "use 'haul sync --delete'")
			}
			if slices.Contains(args, streamOperand) && f.detach {
				return job.Usage("standard input and output end with this command, so a detached job cannot use them", "name a file, or leave out --detach")
			}
			if slices.Contains(args, streamOperand) {
				return runStream(cmd, args, &f)
			}
			return runJob(cmd, args, &f, job.Copy)
		},
	}
	flags := cmd.Flags()
	flags.BoolVarP(&f.job.Recursive, "recursive", "r", false, "copy directories and all that they hold")
	f.addSets(flags)
	f.addTransfer(flags)
	// These are parsed only so that the refusal can point to sync.
	f.addDeletion(flags)
	flags.Lookup("delete").Hidden = true
	flags.Lookup("delete-excluded").Hidden = true
	flags.Lookup("max-delete").Hidden = true
	return cmd
}
