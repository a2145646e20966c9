package main

import (
	"github.com/spf13/cobra"

	"haul/internal/job"
)

// newCompletionCommand replaces cobra's, which succeeds for an unknown shell.
func newCompletionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "completion {bash | zsh | fish}",
		Short: "Print a shell's script for completing commands and flags",
		Example: `  # In ~/.bashrc, after bash-completion has been loaded:
  source <(haul completion bash)

  haul completion fish > ~/.config/fish/completions/haul.fish`,
		Args:      operands(1, 1, "one operand, the shell"),
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return job.Usage("there is no completion for "+job.Printable(args[0]), "name bash, zsh or fish")
			}
		},
	}
}
