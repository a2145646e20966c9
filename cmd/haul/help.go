package main

import (
	"github.com/spf13/cobra"

	"haul/internal/job"
)

// newHelpCommand replaces cobra's, which succeeds for an unknown command.
func newHelpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Explain a command",
		Example: "  haul help sync",
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return parseError(cmd.Root(), args, err)
			}
			if len(rest) > 0 {
				return job.Usage("help takes only a command, but also got "+job.Printable(rest[0]), seeHelp(topic))
			}
			topic.InitDefaultHelpFlag()
			return topic.Help()
		},
	}
}

// executeRoot runs the command line. It refuses a request for help that comes with
// operands, because a script would take the exit status 0 for a job that was done.
// People bring -h from rsync and ls, and a glob may match a file named --help.
func executeRoot(root *cobra.Command) (*cobra.Command, error) {
	var refusal error
	printHelp := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		// In "haul --help sync" the operand is only the topic.
		_, rest, _ := cmd.Find(cmd.Flags().Args())
		if len(rest) > 0 {
			refusal = job.Usage("-h or --help came with operands, so nothing was done",
				"leave it out, as sizes are always readable; or run 'haul rsync' for rsync's own flags; or "+seeHelp(cmd))
			return
		}
		printHelp(cmd, args)
	})
	cmd, err := root.ExecuteC()
	if refusal != nil {
		return cmd, refusal
	}
	return cmd, err
}
