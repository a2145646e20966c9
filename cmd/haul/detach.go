package main

import (
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"haul/internal/detach"
	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/ui"
)

func (f *clientFlags) addDetach(fs *pflag.FlagSet) {
	fs.BoolVar(&f.detach, "detach", false, "hand the job to a server or to a background process, print its id and return (see 'haul jobs')")
}

// jobsClient returns the client for the flags' logins. The caller must close it.
func (f *clientFlags) jobsClient(cmd *cobra.Command) *jobs.Client {
	self, _ := os.Executable() // Without it, the haul in PATH serves.
	notice := func(text string) { ui.Notices(f.output(cmd))(job.Event{Type: job.Notice, Detail: text}) }
	return &jobs.Client{Backends: runner.Backends, Names: flagNames, Caller: f.caller, Program: self, Notice: notice}
}

// submit detaches a job, under the name and with the patience that the flags give.
func (f *clientFlags) submit(cmd *cobra.Command, r jobs.Request) error {
	r.Name = f.shards.job
	if cmd.Flags().Changed("retry-for") {
		r.Patience = f.job.RetryFor
	}
	c := f.jobsClient(cmd)
	defer c.Close()
	submitted, err := c.Submit(cmd.Context(), r)
	if err != nil {
		return reported(ui.FailJobs(f.output(cmd), explain(cmd.Context(), err)))
	}
	return reported(ui.PrintSubmitted(f.output(cmd), submitted, f.caller.Records))
}

func (f *clientFlags) submitPlan(cmd *cobra.Command, file string, verify bool) error {
	o := &f.job
	if o.DryRun || verify {
		return job.Usage("--dry-run and --verify report to you and change nothing, so they cannot be detached", "leave out --detach")
	}
	return f.submit(cmd, jobs.Request{Plan: &detach.Plan{
		File: file, Watch: o.Watch, RemoveSourceFiles: o.RemoveSourceFiles, Overwrite: o.Overwrite, BackupDir: o.BackupDir, Settle: o.Settle,
	}})
}
