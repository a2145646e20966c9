package rsync

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"haul/internal/job"
	"haul/internal/run"
)

// ExitCode is one of rsync's exit codes. As an error, it stands for a failure that has been shown.
type ExitCode int

const (
	exitUsage        ExitCode = 1
	exitProtocol     ExitCode = 2
	exitFileSelect   ExitCode = 3
	exitStartClient  ExitCode = 5
	exitSocket       ExitCode = 10
	exitFileIO       ExitCode = 11
	exitStream       ExitCode = 12
	exitSignal       ExitCode = 20
	exitPartial      ExitCode = 23
	exitVanished     ExitCode = 24
	exitDeleteLimit  ExitCode = 25
	exitTimeout      ExitCode = 30
	exitNoFarCommand ExitCode = 127
	exitShell        ExitCode = 255
)

// meanings has the words that rsync prints with each code, since scripts search their logs for them.
var meanings = map[ExitCode]string{
	exitUsage:        "syntax or usage error",
	exitProtocol:     "protocol incompatibility",
	exitFileSelect:   "errors selecting input/output files, dirs",
	exitStartClient:  "error starting client-server protocol",
	exitSocket:       "error in socket IO",
	exitFileIO:       "error in file IO",
	exitStream:       "error in rsync protocol data stream",
	exitSignal:       "received SIGINT, SIGTERM, or SIGHUP",
	exitPartial:      "some files/attrs were not transferred (see previous errors)",
	exitVanished:     "some files vanished before they could be transferred",
	exitDeleteLimit:  "the --max-delete limit stopped deletions",
	exitTimeout:      "timeout in data send/receive",
	exitNoFarCommand: "remote command not found",
	exitShell:        "unexplained error",
}

// Error is the last line of a run that ends with this code.
func (c ExitCode) Error() string {
	level := "error"
	if c == exitVanished {
		level = "warning"
	}
	return fmt.Sprintf("rsync %s: %s (code %d)", level, meanings[c], int(c))
}

var exitByTopic = map[job.Topic]ExitCode{
	job.DeletionRefused: exitDeleteLimit, job.CannotMakeDest: exitFileIO, job.CannotUseDest: exitFileSelect,
	job.NoFarHaul: exitNoFarCommand, job.ShellFailed: exitShell, job.NoAnswer: exitStream, job.BrokenProtocol: exitProtocol,
}

var errOutOfTime = &job.Error{Code: job.ErrFailed, Cause: "the time of --stop-after is up", Remedy: "run the same command again to carry on"}

// exitCode returns the code for a job that has ended with an error. A signal has come if ctx has ended.
func (c *Command) exitCode(ctx context.Context, s job.Summary, err error) ExitCode {
	failure := job.AsError(err)
	began := s.Transport != ""
	byTopic := exitByTopic[failure.Topic]
	// As in rsync, files that failed count for more than deletions that were refused.
	filesFailed := failure.Code == job.ErrPartial || failure.Topic == job.DeletionRefused && s.Failed > 0
	switch {
	case ctx.Err() != nil:
		return exitSignal
	case errors.Is(err, errOutOfTime):
		return exitTimeout
	case filesFailed && s.Vanished > 0 && s.Vanished == s.Failed:
		return exitVanished
	case filesFailed:
		return exitPartial
	case byTopic != 0:
		return byTopic
	case failure.Code == job.ErrUsage:
		return exitUsage
	case failure.Code == job.ErrConnection && !began:
		return exitSocket
	case failure.Code == job.ErrConnection && c.timeout > 0:
		return exitTimeout
	case failure.Code == job.ErrConnection:
		return exitStream
	case failure.Code == job.ErrRefused && c.hasDaemon():
		return exitStartClient
	case failure.Code == job.ErrRefused, failure.Code == job.ErrNoSource, failure.Code == job.ErrDiffers:
		return exitPartial
	}
	return exitFileIO
}

func (c *Command) hasDaemon() bool {
	return isDaemon(c.Job.Dest) || slices.ContainsFunc(c.Job.Sources, isDaemon)
}

// isDaemon reports whether a location is on a server that was running before the job.
func isDaemon(l run.Location) bool { return !l.IsLocal() && l.Scheme != run.SSH }
