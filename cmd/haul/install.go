package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/sshlaunch"
)

func newInstallCommand() *cobra.Command {
	var shell, binary string
	cmd := &cobra.Command{
		Use:   "install [USER@]HOST",
		Short: "Put this haul on another host, through ssh",
		Long: `Copy this program to ~/.local/bin/haul on HOST, where a location such as HOST:path
finds it. It needs no root. A haul that is there is replaced once the new one has run.`,
		Example: `  haul install far.example.org

  # For a host with another kind of processor:
  haul install --binary haul-linux-arm64 -e 'ssh -p 2222' ann@far.example.org`,
		Args: operands(1, 1, "one operand, HOST"),
		RunE: func(cmd *cobra.Command, args []string) error {
			at, err := run.ParseLocation(strings.TrimSuffix(args[0], ":") + ":")
			if err != nil || at.Scheme != run.SSH || strings.Trim(at.Path, ".") != "" {
				return job.Usage(job.Printable(args[0])+" is no host to log in to", "write HOST or USER@HOST, as for ssh")
			}
			program, size, err := openProgram(binary)
			if err != nil {
				return err
			}
			defer program.Close()
			options := sshlaunch.Options{Shell: cmp.Or(shell, os.Getenv("HAUL_RSH")), Stderr: cmd.ErrOrStderr()}
			installed, err := sshlaunch.Install(cmd.Context(), &sshlaunch.Target{Options: options, User: at.User, Host: at.Host}, program, size)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Installed %s on %s\n", installed.Path, job.Printable(at.Host))
			if installed.Found != installed.Path {
				fmt.Fprintf(cmd.ErrOrStderr(), "haul: notice: %s comes first in that host's PATH; add --remote-haul .local/bin/haul to run the new one\n", installed.Found)
			}
			return nil
		},
	}
	cmd.Flags().StringVarP(&shell, "rsh", "e", "", "log in with `COMMAND`, such as 'ssh -p 2222' (also $HAUL_RSH)")
	cmd.Flags().StringVar(&binary, "binary", "", "install the haul in `FILE` (default: this one)")
	return cmd
}

// openProgram opens the file of that name or, if the name is empty, the running program.
func openProgram(name string) (_ *os.File, size int64, err error) {
	if name == "" {
		if name, err = os.Executable(); err != nil {
			return nil, 0, err
		}
	}
	info, err := os.Stat(name)
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0, &job.Error{Code: job.ErrUsage, Path: name, Cause: "there is no such file", Remedy: "give --binary a build of haul"}
	}
	program, err := os.Open(name)
	return program, info.Size(), err
}
