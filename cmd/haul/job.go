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

	"haul/client"
	"haul/internal/ui"
)

// jobFunc runs a job whose last location is the destination.
type jobFunc func(ctx context.Context, locations []client.Location, o client.Options) (client.Summary, error)

// runJob is what cp, sync and verify share: it reads the operands and flags,
// runs the job and shows its events and outcome.
func runJob(cmd *cobra.Command, args []string, f *clientFlags, do jobFunc) error {
	o, locations, err := f.parse(cmd, args)
	if err != nil {
		return err
	}
	switch f.filesFrom {
	case "":
	case "-":
		o.FilesFrom = cmd.InOrStdin()
	default:
		list, err := openList(f.filesFrom, "--files-from")
		if err != nil {
			return err
		}
		defer list.Close()
		o.FilesFrom = list
	}

	if o.FilesFrom != nil {
		o.FilesFrom = interruptible(cmd.Context(), o.FilesFrom)
	}

	reporter := ui.New(f.output(cmd))
	o.OnEvent = reporter.Event
	summary, err := do(cmd.Context(), locations, o)
	return reported(reporter.Finish(summary, rootCause(cmd.Context(), err)))
}

// parse checks the flags, and reads operands that are all locations.
func (f *clientFlags) parse(cmd *cobra.Command, args []string) (o client.Options, locations []client.Location, err error) {
	o, err = f.options(cmd.Flags())
	locations = make([]client.Location, len(args))
	for i := 0; i < len(args) && err == nil; i++ {
		locations[i], err = client.ParseLocation(args[i])
	}
	return o, locations, err
}

func (f *clientFlags) output(cmd *cobra.Command) ui.Options {
	return ui.Options{
		Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(),
		JSON: f.json, Quiet: f.quiet, Verbose: f.verbose,
		DryRun: f.opts.DryRun, Verify: cmd.Name() == "verify",
	}
}

// transportTo is what carries a request that moves no file data.
func transportTo(loc client.Location) string {
	if loc.Host == "" {
		return "local"
	} else if loc.Scheme == client.SSH {
		return client.SSH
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

// openList opens the file of a flag, which may be a pipe.
func openList(name, flag string) (*os.File, error) {
	list, err := os.Open(name)
	if err == nil {
		if info, statErr := list.Stat(); statErr != nil || !info.IsDir() {
			return list, nil
		}
		list.Close()
		err = syscall.EISDIR
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return nil, &client.Error{
		Code: client.ErrUsage, Path: name, Cause: err.Error(),
		Remedy: "give " + flag + " a readable list, or - for standard input",
	}
}
