package main

import (
	"cmp"
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/queue"
	"haul/internal/run"
	"haul/internal/ui"
	"haul/server"
)

func newJobsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "jobs",
		SuggestFor: []string{"job", "queue", "task"},
		Short:      "List, follow, cancel and retry detached jobs",
		Long: `Manage the jobs that cp, sync and replicate have handed over with --detach.

A job is named by its id, or by the name that --job gave it. This host remembers
where it has submitted each. On another host, name the job's server with --at.
A server's operator sees all its jobs, with the --config or --token-file that it
was started with.`,
		Example: `  haul sync --detach --job run42 haul://near.example.org/run42 haul://far.example.org/run42
  haul jobs ls
  haul jobs wait run42

  # From a host that has not submitted it:
  haul jobs show --at haul://near.example.org run42`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return job.Usage("jobs needs one of ls, show, wait, cancel and retry", seeHelp(cmd))
		},
	}
	cmd.AddCommand(newJobsListCommand(), newJobsShowCommand(), newJobsWaitCommand(), newJobsCancelCommand(), newJobsRetryCommand(), newJobsEnableCommand(), newJobsRunCommand())
	return cmd
}

// jobsFlags are those that say which queues a command asks.
type jobsFlags struct {
	clientFlags
	at, config string
}

// command completes a command that does its work with a client.
func (f *jobsFlags) command(cmd *cobra.Command, work func(cmd *cobra.Command, c *jobs.Client, args []string) error) *cobra.Command {
	fs := cmd.Flags()
	fs.SortFlags = false
	fs.StringVar(&f.at, "at", "", "ask the server at `LOC`, such as haul://far.example.org")
	fs.StringVar(&f.config, "config", "", "as its operator, ask the server on this host whose settings are in `FILE`")
	f.addLogin(fs)
	fs.BoolVar(&f.json, "json", false, "write one JSON object a line")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := f.withClient(cmd, func(c *jobs.Client) error { return work(cmd, c, args) })
		if _, isShown := errors.AsType[reportedError](err); isShown || err == nil {
			return err
		}
		return reported(ui.FailJobs(f.output(cmd), explain(cmd.Context(), err)))
	}
	return cmd
}

func (f *jobsFlags) withClient(cmd *cobra.Command, work func(*jobs.Client) error) (err error) {
	if err := f.finish(cmd.Flags()); err != nil {
		return err
	}
	c := f.jobsClient(cmd)
	defer c.Close()
	release := func() {}
	switch given := cmd.Flags().Changed; {
	case given("at") && given("config"):
		return job.Usage("--at and --config conflict", "give only one of them")
	case given("at"):
		c.At, err = parseServer(f.at)
	case given("config"):
		c.IsOnlyOperator = true
		c.Operator, release, err = server.OpenJobs(server.Options{Config: f.config})
	case len(f.caller.TokenFiles) == 1:
		// The file may be a server's own, or only a login. In the second case no server answers.
		if operator, closeOperator, err := server.OpenJobs(server.Options{TokenFile: f.caller.TokenFiles[0]}); err == nil {
			c.Operator, release = operator, closeOperator
		}
	}
	if err != nil {
		return err
	}
	defer release()
	return work(c)
}

// parseServer takes a haul:// location, or only its host.
func parseServer(text string) (run.Location, error) {
	if !strings.Contains(text, "://") {
		text = "haul://" + text
	}
	at, err := run.ParseLocation(text)
	return at.At(""), err
}

func newJobsListCommand() *cobra.Command {
	var f jobsFlags
	return f.command(&cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List your jobs",
		Long: `List the jobs that were submitted on this host, the oldest first, wherever they run.
With --at, list all your jobs on that server.`,
		Example: `  haul jobs ls
  haul jobs ls --at haul://far.example.org --json`,
		Args: operands(0, 0, "no operand"),
	}, func(cmd *cobra.Command, c *jobs.Client, _ []string) error {
		all, err := c.List(cmd.Context())
		if len(all) == 0 && err != nil {
			return err
		}
		return cmp.Or(reported(ui.PrintJobs(f.output(cmd), all, c.Operator != nil)), err)
	})
}

func newJobsShowCommand() *cobra.Command {
	var f jobsFlags
	var manifest, failedList string
	cmd := f.command(&cobra.Command{
		Use:   "show JOB",
		Short: "Show a job's progress, events and failed files",
		Long: `Show how far a job has got, what limits it or what it waits for, its recent events
and the files that have failed. It can also fetch the job's manifest and its failed list.`,
		Example: `  haul jobs show run42
  haul jobs show --manifest run42.sha256 run42`,
		Args: operands(1, 1, "one operand, JOB"),
	}, func(cmd *cobra.Command, c *jobs.Client, args []string) error {
		ctx := cmd.Context()
		if manifest == failedList && manifest != "" {
			return job.Usage("--manifest and --failed-list name the same file", "give each its own")
		}
		for file, name := range map[queue.File]string{queue.ManifestFile: manifest, queue.FailedFile: failedList} {
			var err error
			if name == streamOperand {
				err = c.Fetch(ctx, args[0], file, cmd.OutOrStdout())
			} else if name != "" {
				err = c.Save(ctx, args[0], file, name)
			}
			if err != nil {
				return err
			}
		}
		if manifest == streamOperand || failedList == streamOperand {
			return nil
		}
		found, err := c.Show(ctx, args[0])
		if err != nil {
			return err
		}
		return reported(ui.PrintJob(f.output(cmd), found))
	})
	cmd.Flags().Func("manifest", "save the job's checksums in `FILE` (- prints only those)", setFileName(&manifest))
	cmd.Flags().Func("failed-list", "save the paths that are still to be copied in `FILE` (- prints only those)", setFileName(&failedList))
	return cmd
}

// leftRunning is the signal that has ended a wait, and not its job.
type leftRunning struct{ signalError }

func (leftRunning) Error() string {
	return "no longer waiting; the job goes on, until `haul jobs cancel` ends it"
}
func (e leftRunning) Unwrap() error { return e.signalError }

func newJobsWaitCommand() *cobra.Command {
	var f jobsFlags
	cmd := f.command(&cobra.Command{
		Use:   "wait JOB",
		Short: "Follow a job to its end, and exit as it did",
		Long: `Show a job's progress until it ends, and exit with the status that it would have had
without --detach. A job that was cancelled gives 1. Ctrl-C leaves the job running.`,
		Example: `  haul jobs wait run42 && sbatch analyse.sh`,
		Args:    operands(1, 1, "one operand, JOB"),
	}, func(cmd *cobra.Command, c *jobs.Client, args []string) error {
		follower := ui.NewJobFollower(f.output(cmd))
		c.Notice = follower.Notice
		last, err := c.Wait(cmd.Context(), args[0], f.job.RetryFor, follower.Update)
		err = explain(cmd.Context(), err)
		if signal, ok := errors.AsType[signalError](err); ok {
			err = leftRunning{signal}
		}
		return reported(follower.Finish(last, err))
	})
	addDuration(cmd.Flags(), &f.job.RetryFor, "retry-for", run.DefaultRetryFor, "if the job's server is lost, try to reconnect for `DURATION` (0 is never)")
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "print only errors")
	return cmd
}

// changeEach makes a change to each job that is named, and returns the first failure.
func (f *jobsFlags) changeEach(cmd *cobra.Command, names []string, change func(name string) (jobs.Job, error)) (first error) {
	for _, name := range names {
		changed, err := change(name)
		if err == nil {
			err = ui.PrintJobState(f.output(cmd), changed)
		} else {
			err = ui.FailJobs(f.output(cmd), explain(cmd.Context(), err))
		}
		first = cmp.Or(first, err)
		if cmd.Context().Err() != nil {
			break
		}
	}
	return reported(first)
}

func newJobsCancelCommand() *cobra.Command {
	var f jobsFlags
	return f.command(&cobra.Command{
		Use:     "cancel JOB...",
		Short:   "End jobs",
		Long:    "End each job, and its credentials. What it has copied stays, so a retry sends only the rest.",
		Example: `  haul jobs cancel run42`,
		Args:    operands(1, math.MaxInt, "at least one operand, JOB"),
	}, func(cmd *cobra.Command, c *jobs.Client, args []string) error {
		return f.changeEach(cmd, args, func(name string) (jobs.Job, error) { return c.Cancel(cmd.Context(), name) })
	})
}

func newJobsRetryCommand() *cobra.Command {
	var f jobsFlags
	var trustsServer bool
	cmd := f.command(&cobra.Command{
		Use:   "retry JOB...",
		Short: "Run again what jobs have left undone",
		Long: `Queue each job again that has ended as partial, failed or cancelled. A partial job takes
only the files that have failed. The job gets new credentials, so this logs in at both its ends.`,
		Example: `  haul jobs retry run42 && haul jobs wait run42`,
		Args:    operands(1, math.MaxInt, "at least one operand, JOB"),
	}, func(cmd *cobra.Command, c *jobs.Client, args []string) error {
		c.TrustsServer = trustsServer
		return f.changeEach(cmd, args, func(name string) (jobs.Job, error) { return c.Retry(cmd.Context(), name) })
	})
	cmd.Flags().BoolVar(&trustsServer, "trust-server", false, "give the job credentials for the paths that its server reports, where this host cannot check them")
	return cmd
}
