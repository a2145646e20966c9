// Haul moves files between sites as fast as the link allows, encrypted and
// verified. Run `haul --help` for its commands.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"haul/internal/job"
	"haul/server"
)

func main() { os.Exit(runMain()) }

// runMain is the whole program but for the exit.
func runMain() int {
	server.RunChild()
	ctx, stop := watchSignals()
	defer stop()
	stdout, stderr := newOutputStream(ctx, os.Stdout), newOutputStream(ctx, os.Stderr)
	err := execute(ctx, os.Args[1:], os.Stdin, stdout, stderr)
	outputErr := stdout.close()
	if err == nil && outputErr != nil {
		fmt.Fprintf(stderr, "haul: %v\n", outputErr)
	}
	// A signal that cut the output short is the cause of whatever failed after it.
	if _, cutShort := errors.AsType[signalError](outputErr); cutShort {
		return exitCode(outputErr)
	}
	return exitCode(cmp.Or(err, outputErr))
}

// execute runs one command line and reports its failure, which it also returns.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.SetContext(ctx)
	cmd, err := executeRoot(root)
	if _, ok := errors.AsType[reportedError](err); ok || err == nil {
		return err
	}
	return reportEarly(cmd, args, err)
}

// exitCode maps an outcome to the documented exit status.
func exitCode(err error) int {
	signalled, isSignal := errors.AsType[signalError](err)
	switch {
	case err == nil:
		return 0
	case isSignal:
		return 128 + int(signalled)
	case errors.Is(err, job.ErrUsage):
		return 2
	case errors.Is(err, job.ErrPartial):
		return 3
	case errors.Is(err, job.ErrConnection):
		return 4
	case errors.Is(err, job.ErrRefused):
		return 5
	case errors.Is(err, job.ErrNoSource):
		return 6
	case errors.Is(err, job.ErrDiffers):
		return 7
	case errors.Is(err, job.ErrRunning):
		return 8
	}
	return 1
}
