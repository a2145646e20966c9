package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"haul/internal/detach/background"
	"haul/internal/detach/jobs"
	"haul/internal/job"
)

func newJobsEnableCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "enable",
		Short: "Have this host's jobs carry on after a reboot",
		Long: `Install and enable a systemd user unit, which carries on with the jobs that run on this host
after a reboot. Without it they wait for your next "haul jobs" here. Jobs on a server do not need it.`,
		Example: `  haul jobs enable
  loginctl enable-linger`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			file, err := background.Enable(cmd.Context(), self)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Installed and enabled %s\n", job.Printable(file))
			if !background.Lingers(cmd.Context()) {
				fmt.Fprintln(cmd.OutOrStdout(), "systemd starts it at your first login after a reboot, and stops it at your last logout.\n"+
					"To have it start at boot and keep running, run this once on each host: loginctl enable-linger")
			}
			return nil
		},
	}
}

func newJobsRunCommand() *cobra.Command {
	var isBackground bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run this host's jobs in the foreground",
		Long: `Run the jobs that were detached to this host, until none is left. haul starts this by itself in the
background. Use it in a crontab, or under a supervisor other than systemd. It returns at once if it runs already.`,
		Example: `  # In a crontab:
  @reboot haul jobs run`,
		Args: operands(0, 0, "no operand"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if isBackground {
				background.CloseInherited()
			}
			c := &jobs.Client{Backends: runner.Backends, Names: flagNames, Notice: func(text string) {
				fmt.Fprintf(cmd.ErrOrStderr(), "%s haul: %s\n", time.Now().Format(time.RFC3339), job.Printable(text))
			}}
			err := c.RunHere(cmd.Context(), true)
			if _, isSignal := errors.AsType[signalError](err); isSignal { // That is how it is stopped, and its jobs are queued again.
				return nil
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&isBackground, "background", false, "close the inherited descriptors")
	cmd.Flags().Lookup("background").Hidden = true
	return cmd
}
