package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/ui"
)

// streamOperand stands for standard input or output, as an operand of cp.
const streamOperand = "-"

// runStream is cp with streamOperand among its operands.
func runStream(cmd *cobra.Command, args []string, f *clientFlags) error {
	sources, dest := args[:len(args)-1], args[len(args)-1]
	fromStream := slices.Contains(sources, streamOperand)
	switch {
	case fromStream && dest == streamOperand:
		return job.Usage("the source and the destination are both -", "name a file for one of them; ./- is the file of that name")
	case fromStream && len(sources) > 1:
		return job.Usage("standard input must be the only source", "run one command for it; ./- is the file of that name")
	}
	if err := refuseFlags(cmd.Flags(), fromStream); err != nil {
		return err
	}
	if fromStream {
		return runUpload(cmd, dest, f)
	}
	return runDownload(cmd, sources, f)
}

// uploadFlags are the flags of cp that apply to an upload, beside those that cat has.
var uploadFlags = []string{"no-fsync", "backup-dir", "chmod", "chown", "allow-privileged"}

// refuseFlags names the first flag of cp that cannot apply to a stream.
func refuseFlags(given *pflag.FlagSet, isUpload bool) (err error) {
	ofCat, what := newCatCommand().Flags(), "a copy to standard output"
	if isUpload {
		what = "a copy from standard input"
	}
	given.Visit(func(flag *pflag.Flag) {
		applies := ofCat.Lookup(flag.Name) != nil || isUpload && slices.Contains(uploadFlags, flag.Name)
		if !applies && err == nil {
			err = job.Usage("--"+flag.Name+" does not apply to "+what, "leave it out; ./- is the file of that name")
		}
	})
	return err
}

func runUpload(cmd *cobra.Command, dest string, f *clientFlags) error {
	if err := f.parse(cmd, []string{dest}); err != nil {
		return err
	}
	f.job.Sources, f.job.Dest = nil, f.job.Sources[0]
	if terminal, err := os.Open("/dev/tty"); err == nil { // Standard input has the data, so a password is typed there, as for ssh.
		defer terminal.Close()
		f.caller.AskPassword = func(user string) (string, error) {
			return askPasswordOn(int(terminal.Fd()), "Password for "+user+": ")
		}
	}
	input := cmd.InOrStdin()
	if file, isFile := input.(*os.File); isFile && !f.job.DryRun {
		guarded, err := newStandardInput(cmd.Context(), file)
		if err != nil {
			return err
		}
		defer signal.Stop(guarded.signals)
		input = guarded
	}
	output := f.output(cmd)
	output.FromStream = true
	reporter := ui.New(output)
	f.caller.OnEvent = reporter.Event
	summary, err := runner.Upload(cmd.Context(), f.job, f.caller, input)
	return reported(reporter.Finish(summary, explainStream(cmd.Context(), err)))
}

func runDownload(cmd *cobra.Command, sources []string, f *clientFlags) error {
	if err := f.parse(cmd, sources); err != nil {
		return err
	}
	data, output := cmd.OutOrStdout(), f.output(cmd).BesideData()
	output.NoSummary = cmd.Name() == "cat" && !f.verbose && !f.json && !f.job.DryRun
	output.NoProgress = output.NoSummary
	if stream, isFile := data.(*outputStream); isFile {
		widenPipe(stream.File())
		output.NoProgress = output.NoProgress || term.IsTerminal(int(stream.File().Fd())) // A progress bar would draw over the data.
	}
	reporter := ui.New(output)
	f.caller.OnEvent = reporter.Event
	summary, err := runner.Download(cmd.Context(), f.job, f.caller, data)
	return reported(reporter.Finish(summary, explainStream(cmd.Context(), err)))
}

// writesData reports whether a command line gives its standard output to data, even if its flags could not be parsed.
func writesData(cmd *cobra.Command, args []string) bool {
	if cmd.Name() != "cp" {
		return cmd.Name() == "cat"
	}
	if operands := cmd.Flags().Args(); len(operands) > 1 {
		return operands[len(operands)-1] == streamOperand
	}
	last := len(args) - 1 // A - behind a flag is that flag's value.
	return last > 1 && args[last] == streamOperand && !strings.HasPrefix(args[last-1], "-")
}

// streamSignal is a signal that has ended a stream, which no rerun can carry on.
type streamSignal struct{ signalError }

func (e streamSignal) Error() string { return "stopped by a signal before the stream was complete" }
func (e streamSignal) Unwrap() error { return e.signalError }

// explainStream is explain for a stream.
func explainStream(ctx context.Context, err error) error {
	err = explain(ctx, err)
	if signalled, ok := errors.AsType[signalError](err); ok {
		return streamSignal{signalled}
	}
	return err
}

// signalDelay is how long after the end of a pipe a signal still counts as its cause. Schedulers signal one process after another.
const signalDelay = 200 * time.Millisecond

// standardInput keeps a producer's death from passing for the end of its stream. Ctrl-C
// goes to a whole pipeline, and the producer may close the pipe before haul has seen the signal.
type standardInput struct {
	ctx  context.Context
	file *os.File
	// hasProducer is false for a file or a device.
	hasProducer bool
	signals     chan os.Signal
}

// newStandardInput refuses input from which an empty file would be made by mistake. The caller stops the signals.
func newStandardInput(ctx context.Context, file *os.File) (*standardInput, error) {
	info, err := file.Stat()
	switch {
	case err != nil || isClosed(file, info):
		return nil, job.Usage("standard input is closed", "pipe a command into haul, or give it </dev/null to make an empty file")
	case term.IsTerminal(int(file.Fd())):
		return nil, job.Usage("standard input is a terminal", "pipe a command into haul, such as cat to type the file; ./- is the file of that name")
	}
	widenPipe(file)
	in := &standardInput{ctx: ctx, file: file, hasProducer: info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0, signals: make(chan os.Signal, 1)}
	signal.Notify(in.signals, syscall.SIGINT, syscall.SIGTERM)
	return in, nil
}

// isClosed recognises what Go, nohup and daemons put in place of a closed descriptor: /dev/null, open for writing.
func isClosed(file *os.File, info os.FileInfo) bool {
	null, err := os.Stat(os.DevNull)
	if err != nil || !os.SameFile(null, info) {
		return false
	}
	flags, err := unix.FcntlInt(file.Fd(), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
}

func (in *standardInput) Read(p []byte) (int, error) {
	n, err := in.file.Read(p)
	if !errors.Is(err, io.EOF) || !in.hasProducer {
		return n, err
	}
	if err := async.Sleep(in.ctx, signalDelay); err != nil {
		return n, err
	}
	// Stop returns only when the runtime has passed on each signal that it has caught, however busy the host is.
	signal.Stop(in.signals)
	select {
	case caught := <-in.signals:
		return n, signalError(caught.(syscall.Signal))
	default:
		return n, io.EOF
	}
}
