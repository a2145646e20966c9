package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/job"
	"haul/internal/ui"
)

func newRootCommand() *cobra.Command {
	var showVersion bool
	root := &cobra.Command{
		Use:   "haul",
		Short: "Move files between sites as fast as the link allows",
		Long: `haul moves files between sites as fast as the link allows. It tunes itself, and
by default encrypts, verifies and flushes everything that it sends.

A location is a local path; haul://host[:port]/path, where the path is relative
to the served directory; [user@]host:path, which needs no server, as haul is
started there with ssh; or ftp:// or ftps://[user@]host[:port]/path on an FTP or
GridFTP server. Write a local name with a colon as ./name.

Exit status:
  0  done                                 5  refused: login, identity, permission
  1  a failure that ended the job         6  a source does not exist
  2  wrong usage                          7  contents differ, or a set is incomplete
  3  some files failed, the rest is done  8  another run of this plan is under way
  4  no connection, or it was lost        130, 143  interrupted, terminated`,
		Example: `  # On the far host; it prints where its token file is:
  haul serve /data

  # On this host, with a copy of that file:
  haul sync --token-file site.token results haul://far.example.org/results`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return job.Usage("expected a command, but got -- "+job.Printable(args[0]), "put the command first, and "+seeHelp(cmd))
			}
			if showVersion {
				return printVersion(cmd, false)
			}
			fmt.Fprintln(cmd.ErrOrStderr(), cmd.UsageString())
			return job.Usage("no command was given", "choose one of those above")
		},
		SilenceErrors:      true,
		SilenceUsage:       true,
		DisableSuggestions: true, // parseError makes its own, for flags too.
		CompletionOptions:  cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.Flags().BoolVar(&showVersion, "version", false, "print the version")
	root.AddCommand(newServeCommand(), newStatusCommand(), newTokenCommand(), newPasswdCommand(), newCopyCommand(), newSyncCommand(), newRsyncCommand(),
		newListCommand(), newVerifyCommand(), newSumCommand(), newSetCommand(), newCleanCommand(), newReplicateCommand(), newInstallCommand(), newPerfCommand(), newDoctorCommand(), newVersionCommand())
	root.AddCommand(newCatCommand(), newRemoveCommand(), newMoveCommand(), newMakeDirCommand(), newDiskUsageCommand())
	root.AddCommand(newDisconnectCommand())
	root.AddCommand(newJobsCommand())
	root.AddCommand(newCompletionCommand(), newManualCommand(), newSSHEndCommand())
	root.SetHelpCommand(newHelpCommand())
	markFailures(root)
	return root
}

// markFailures has every command at or below cmd return its own failures as a *job.Error,
// so that reportEarly can tell them from cobra's complaints about the command line.
func markFailures(cmd *cobra.Command) {
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, shown := errors.AsType[reportedError](err); shown || err == nil {
			return err
		}
		return job.AsError(flagNames.Apply(err))
	}
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
}

// operands accepts from least to most operands, which what describes.
func operands(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return job.Usage(fmt.Sprintf("%s takes %s, but got %d", cmd.Name(), what, len(args)), seeHelp(cmd))
		}
		return nil
	}
}

func seeHelp(cmd *cobra.Command) string { return "see '" + cmd.CommandPath() + " --help'" }

// reportedError marks a failure that the user has already been shown.
type reportedError struct{ error }

func (e reportedError) Unwrap() error { return e.error }

func reported(err error) error {
	if err == nil {
		return nil
	}
	return reportedError{err}
}

// reportEarly shows a failure that came before any job. Commands return either
// a *job.Error or a reportedError, so all else is cobra's complaint about args.
func reportEarly(cmd *cobra.Command, args []string, err error) error {
	asJSON, _ := cmd.Flags().GetBool("json") // false where there is no such flag
	_, isValue := errors.AsType[*pflag.InvalidValueError](err)
	if _, isOurs := errors.AsType[*job.Error](err); isValue || !isOurs {
		err = parseError(cmd, args, err)
		// Parsing may have stopped short of --json.
		if end := slices.Index(args, "--"); end >= 0 {
			args = args[:end]
		}
		asJSON = asJSON || slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
	}
	out := ui.Options{Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), JSON: asJSON}
	if writesData(cmd, args) {
		out = out.BesideData()
	}
	return ui.New(out).Finish(job.Summary{}, err)
}
