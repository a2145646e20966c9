package ui

import (
	"fmt"
	"time"

	"haul/internal/job"
)

// logInterval is the time between progress lines when there is no terminal.
const logInterval = 10 * time.Second

// textReporter writes for people.
type textReporter struct {
	output
	// live says that standard error is a terminal, and shared that standard
	// output is one too, so that its lines have to make way for the bar.
	live, shared bool
	bar          *bar // nil until there is progress to show
	meter        meter
	logged       time.Time
	watching     bool
}

func newTextReporter(o Options) *textReporter {
	return &textReporter{
		output: output{Options: o},
		live:   isTerminal(o.Stderr),
		shared: isTerminal(o.Stdout),
		logged: time.Now(),
	}
}

func (r *textReporter) Event(e job.Event) {
	if !r.shows(e.Type) {
		return
	}
	switch e.Type {
	case job.Progressed:
		if e.Progress != nil {
			r.progress(*e.Progress)
		}
	case job.Copied:
		r.result(r.tense("copied ", "would copy ") + entryName(e) + "\n")
	case job.Deleted:
		r.result(r.tense("deleted ", "would delete ") + entryName(e) + "\n")
	case job.Removed:
		r.result(r.tense("removed ", "would remove ") + entryName(e) + "\n")
	case job.Passed:
		r.passed(*e.Summary)
	case job.Differs:
		r.result("differs " + entryName(e) + ": " + job.Printable(e.Detail) + "\n")
	case job.Failed:
		r.printStderr(message("", e.Path, e.Detail))
	case job.Notice:
		r.printStderr(message("notice: ", e.Path, e.Detail))
	case job.Tuned:
		r.printStderr(message("tuning: ", e.Path, e.Detail))
	}
}

func (r *textReporter) Finish(s job.Summary, err error) error {
	if r.bar != nil {
		r.bar.close()
	}
	if started := s.Transport != ""; started && !r.Quiet {
		fmt.Fprintln(r.Stderr, summaryLine(r.Options, s, err))
	}
	return r.conclude(err)
}

// passed shows a watch's first pass, and then those that did something.
func (r *textReporter) passed(s job.Summary) {
	if r.bar != nil {
		r.bar.close()
	}
	if !r.watching || s.Files+s.Deleted+s.Removed+s.Failed > 0 {
		fmt.Fprintln(r.Stderr, summaryLine(r.Options, s, nil))
	}
	r.bar, r.meter, r.logged, r.watching = nil, meter{}, time.Time{}, true
}

func (r *textReporter) progress(p job.Progress) {
	now := time.Now()
	if r.logged.IsZero() { // A further pass has begun.
		r.logged = now
	}
	st := r.meter.observe(now, p)
	switch {
	case r.live:
		if r.bar == nil {
			r.bar = newBar(r.Stderr, st)
		}
		r.bar.update(st)
	case now.Sub(r.logged) >= logInterval:
		r.logged = now
		fmt.Fprintln(r.Stderr, st)
	}
}

// printStderr writes a line to standard error.
func (r *textReporter) printStderr(line string) {
	printed := r.bar != nil && r.bar.printAbove(line)
	if !printed {
		fmt.Fprint(r.Stderr, line)
	}
}

// result writes a line to standard output.
func (r *textReporter) result(line string) {
	printed := r.bar != nil && r.shared && r.bar.printAbove(line)
	if !printed {
		r.printf("%s", line)
	}
}

func entryName(e job.Event) string {
	if e.Kind == job.Dir {
		return job.Printable(e.Path + "/")
	}
	return job.Printable(e.Path)
}
