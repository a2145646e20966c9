package ui

import (
	"cmp"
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
	// waiting is how many files the last pass of a watch has left unsettled.
	waiting int64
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
	case job.Copied, job.Updated, job.Deleted, job.Removed, job.Differs:
		if line := r.wording().Change(e); line != "" {
			r.result(line + "\n")
		}
	case job.Passed:
		r.passed(*e.Summary)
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
	if started := s.Transport != ""; started && !r.Quiet && !r.NoSummary {
		fmt.Fprintln(r.Stderr, summaryLine(r.Options, s, err))
	}
	if s.Idle { // That is how a watch normally ends, so only the exit code tells of the signal.
		outputErr := r.conclude(nil)
		return cmp.Or(err, outputErr)
	}
	return r.conclude(err)
}

// passed shows a watch's first pass, and then those that did something, or that leave more or fewer files waiting.
func (r *textReporter) passed(s job.Summary) {
	if r.bar != nil {
		r.bar.close()
	}
	if !r.watching || s.Files+s.Updated+s.Deleted+s.Removed+s.Failed > 0 || s.Waiting != r.waiting {
		fmt.Fprintln(r.Stderr, summaryLine(r.Options, s, nil))
	}
	r.waiting = s.Waiting
	r.bar, r.meter, r.logged, r.watching = nil, meter{}, time.Time{}, true
}

func (r *textReporter) progress(p job.Progress) {
	now := time.Now()
	if r.logged.IsZero() { // A further pass has begun.
		r.logged = now
	}
	st := r.meter.observe(now, p)
	st.unsized = r.FromStream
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
