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
	"haul/internal/rsync"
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

// exitCodes has the documented exit status of each kind of failure. Any other has 1.
var exitCodes = map[job.Code]int{
	job.ErrUsage: 2, job.ErrPartial: 3, job.ErrConnection: 4, job.ErrRefused: 5, job.ErrNoSource: 6, job.ErrDiffers: 7, job.ErrRunning: 8,
}

func exitCode(err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[rsync.ExitCode](err); ok {
		return int(code)
	}
	if signalled, ok := errors.AsType[signalError](err); ok {
		return 128 + int(signalled)
	}
	code, _ := errors.AsType[job.Code](err)
	return cmp.Or(exitCodes[code], 1)
}
