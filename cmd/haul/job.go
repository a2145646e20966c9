package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"haul/internal/backends"
	"haul/internal/detach/jobs"
	"haul/internal/job"
	"haul/internal/run"
	"haul/internal/ui"
)

// runner runs all the requests of the client commands.
var runner = &run.Runner{Backends: backends.All(), Names: flagNames}

// runJob is what cp, sync and verify share: it reads the operands and flags,
// runs the job and shows its events and outcome.
func runJob(cmd *cobra.Command, args []string, f *clientFlags, mode job.Mode) error {
	if err := f.parse(cmd, args); err != nil {
		return err
	}
	f.job.Mode = mode
	f.takeDest()
	if f.job.Selected {
		list, closeList, err := openList(cmd, f.filesFrom, "--files-from")
		if err != nil {
			return err
		}
		defer closeList()
		f.caller.List = list
	}
	if f.detach {
		return f.submit(cmd, jobs.Request{Job: &f.job})
	}
	reporter := ui.New(f.output(cmd))
	f.caller.OnEvent = reporter.Event
	summary, err := runner.Run(cmd.Context(), f.job, f.caller)
	err = explain(cmd.Context(), err)
	// A script that stops its quiet watch cannot know whether a pass is under way, and wants no message either way.
	if _, signalled := errors.AsType[signalError](err); signalled && f.job.Watch && f.quiet && !f.json {
		return reported(cmp.Or(reporter.Finish(summary, nil), err))
	}
	return reported(reporter.Finish(summary, err))
}

// parse finishes the flags, and makes the operands, which are all locations, the job's sources.
func (f *clientFlags) parse(cmd *cobra.Command, args []string) error {
	err := f.finish(cmd.Flags())
	if err == nil {
		err = f.readRules(cmd, args)
	}
	f.job.Sources = make([]run.Location, len(args))
	for i := 0; i < len(args) && err == nil; i++ {
		f.job.Sources[i], err = run.ParseLocation(args[i])
	}
	return flagNames.Apply(err)
}

// takeDest makes the last operand the job's destination.
func (f *clientFlags) takeDest() {
	last := len(f.job.Sources) - 1
	f.job.Sources, f.job.Dest = f.job.Sources[:last], f.job.Sources[last]
}

func (f *clientFlags) output(cmd *cobra.Command) ui.Options {
	return ui.Options{
		Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
		JSON: f.json, Quiet: f.quiet, Verbose: f.verbose,
		DryRun: f.job.DryRun, Verify: cmd.Name() == "verify",
	}
}

// transportTo is what carries a request that moves no file data.
func transportTo(loc run.Location) string {
	if loc.IsLocal() {
		return run.Local
	}
	return cmp.Or(loc.Scheme, "tcp")
}

// interruptible lets a signal end the wait for a slow pipe. A read that is
// stuck cannot be cancelled, and ends with the process.
func interruptible(ctx context.Context, slow io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, slow)
		w.CloseWithError(err)
	}()
	return r
}

// openList opens the file that a flag names, which may be a pipe, or standard input for "-".
func openList(cmd *cobra.Command, name, flag string) (_ io.Reader, closeList func(), err error) {
	if name == "-" {
		return interruptible(cmd.Context(), cmd.InOrStdin()), func() {}, nil
	}
	list, err := os.Open(name)
	if err == nil {
		if info, statErr := list.Stat(); statErr != nil || !info.IsDir() {
			return interruptible(cmd.Context(), list), func() { list.Close() }, nil
		}
		list.Close()
		err = syscall.EISDIR
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return nil, nil, &job.Error{
		Code: job.ErrUsage, Path: name, Cause: err.Error(),
		Remedy: "give " + flag + " a readable file, or - for standard input",
	}
}
