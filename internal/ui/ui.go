// Package ui shows a job's events and outcome: as live progress on a terminal,
// as plain lines in a log, or as JSON.
//
// Results (listings, differences, JSON) go to standard output. Progress, notices,
// errors and the summary line go to standard error.
package ui

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"haul/internal/job"
	"haul/internal/wording"
)

// Options say where output goes and how much of it there is.
type Options struct {
	Stdout, Stderr io.Writer
	JSON           bool
	// Quiet leaves only errors and differences, and the summary in JSON.
	Quiet bool
	// Verbose adds copied, updated and deleted entries and tuning decisions.
	Verbose bool
	// DryRun, Verify and Clean say what the job's counts mean.
	DryRun, Verify, Clean bool
	// FromStream says that the job's size is not known, and toStream that it writes to no storage.
	FromStream, toStream bool
	// NoProgress and NoSummary leave those out.
	NoProgress, NoSummary bool
}

// BesideData returns the options for a command whose standard output carries data. Its results
// go to standard error. With JSON nothing else does, so that each line there is an object.
func (o Options) BesideData() Options {
	o.Stdout, o.toStream = o.Stderr, true
	if o.JSON {
		o.Stderr = io.Discard
	}
	return o
}

// shows reports whether events of type t are wanted.
func (o Options) shows(t job.EventType) bool {
	switch t {
	case job.Failed, job.Differs:
		return true
	case job.Progressed:
		return !o.Quiet && !o.NoProgress
	case job.Notice, job.Passed:
		return !o.Quiet
	case job.Copied, job.Updated, job.Deleted, job.Removed:
		return !o.Quiet && (o.Verbose || o.DryRun)
	case job.Tuned:
		return o.Verbose
	}
	return false // The type is from a newer peer.
}

// tense chooses the words for what was done, or for what a dry run would do.
func (o Options) tense(did, would string) string { return o.wording().Tense(did, would) }

// Reporter consumes one job's events. It is used by one goroutine at a time.
type Reporter interface {
	Event(job.Event)
	// Finish must be called once, last. It reports the outcome and returns err,
	// or if that is nil, any failure to write the results.
	Finish(s job.Summary, err error) error
}

// New returns the reporter that o asks for.
func New(o Options) Reporter {
	if o.JSON {
		return newJSONReporter(o)
	}
	return newTextReporter(o)
}

// output is where a command's results and messages go. It keeps the first error
// of standard output, since a list that was cut short must not pass for a whole one.
type output struct {
	Options
	// buffer, unless nil, is what Stdout has been replaced with.
	buffer *bufio.Writer
	err    error
}

// bufferedOutput is for long lists. Its user must call flush.
func bufferedOutput(o Options) output {
	buffer := bufio.NewWriter(o.Stdout)
	o.Stdout = buffer
	return output{Options: o, buffer: buffer}
}

func (o *output) flush() { o.err = cmp.Or(o.err, o.buffer.Flush()) }

// printf writes a result as text, and nothing under --json.
func (o *output) printf(format string, args ...any) {
	if !o.JSON && o.err == nil {
		_, o.err = fmt.Fprintf(o.Stdout, format, args...)
	}
}

// emit writes a result as an object, only under --json.
func (o *output) emit(object any) {
	if o.JSON && o.err == nil {
		_, o.err = o.Stdout.Write(jsonLine(object))
	}
}

// failure returns the first error in writing, or nil.
func (o *output) failure() error {
	if o.err == nil {
		return nil
	}
	return &job.Error{Code: job.ErrFailed, Cause: "cannot write to standard output: " + o.err.Error()}
}

// message is a line for standard error about a path, which may be empty.
func message(label, path, text string) string {
	return "haul: " + label + wording.About(path, text) + "\n"
}

// conclude prints how the job and its output failed, and returns the first.
func (o *output) conclude(err error) error {
	outputErr := o.failure()
	if err != nil {
		fmt.Fprintf(o.Stderr, "haul: %v\n", job.AsError(err))
	}
	// A failure of the output may be what has ended the job, and is then printed only once.
	if outputErr != nil && (err == nil || *job.AsError(err) != *job.AsError(outputErr)) {
		fmt.Fprintf(o.Stderr, "haul: %v\n", outputErr)
	}
	return cmp.Or(err, outputErr)
}

// isTerminal reports whether w is a terminal that can move its cursor.
func isTerminal(w io.Writer) bool {
	f, ok := underlying(w).(*os.File)
	return ok && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd()))
}

// underlying returns the file that w wraps, or else w.
func underlying(w io.Writer) io.Writer {
	if wrapper, ok := w.(interface{ File() *os.File }); ok {
		return wrapper.File()
	}
	return w
}
