package ui

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"haul/internal/job"
	"haul/internal/wording"
)

// PlanReporter shows a run of a plan: its jobs' events, and then each copy's state.
type PlanReporter struct {
	opts     Options
	events   Reporter
	watching bool
	started  time.Time
	// last has each copy's previous report in a watch.
	last map[string]job.CopyReport
}

// NewPlanReporter returns one that, for a watch, also reports each change as it comes.
func NewPlanReporter(o Options, watching bool) *PlanReporter {
	return &PlanReporter{opts: o, events: New(o), watching: watching, started: time.Now(), last: make(map[string]job.CopyReport)}
}

// Event shows an event of one of the plan's jobs.
func (r *PlanReporter) Event(e job.Event) { r.events.Event(e) }

// Copy takes the report of a copy whose pass has ended.
func (r *PlanReporter) Copy(c job.CopyReport) {
	before := r.last[c.Location]
	r.last[c.Location] = c
	if !r.watching || before.State == c.State && before.Files == c.Files && before.Deleted == c.Deleted && before.Waiting == c.Waiting {
		return
	}
	switch events := r.events.(type) {
	case *jsonReporter:
		events.emit(newCopyObject(c))
	case *textReporter:
		if c.Err != nil {
			events.printStderr(message("", c.Location, job.AsError(c.Err).Error()))
		} else if !r.opts.Quiet {
			events.printStderr(message("", c.Location, passLine(before, c)))
		}
	}
}

// passLine says what one pass of a watch has done to a copy, and what it has left.
func passLine(before, c job.CopyReport) string {
	line := fmt.Sprintf("%s, after %s, %s", c.State, plural(c.Files-before.Files, "file"), size(c.Bytes-before.Bytes))
	if c.Deleted > before.Deleted {
		line += fmt.Sprintf("; %d deleted", c.Deleted-before.Deleted)
	}
	if left := wording.Unfinished(c); left != "" {
		line += "; " + left
	}
	return line
}

// Finish shows each copy's state, and returns like Reporter.Finish. There are no copies for a plan that was refused.
func (r *PlanReporter) Finish(copies []job.CopyReport, err error) error {
	total := r.total(copies, err)
	printStderr := func(line string) { fmt.Fprint(r.opts.Stderr, line) }
	switch events := r.events.(type) {
	case *jsonReporter:
		for _, c := range copies {
			events.emit(newCopyObject(c))
		}
	case *textReporter:
		printStderr = events.printStderr
		if len(copies) > 0 && (!r.opts.Quiet || err != nil) {
			events.result(planTable(copies, r.opts))
			for _, c := range copies {
				if left := wording.Unfinished(c); left != "" {
					events.result(job.Printable(c.Location) + ": " + left + "\n")
				}
			}
		}
	}
	for _, c := range copies {
		if c.Err != nil {
			printStderr(message("", c.Location, job.AsError(c.Err).Error()))
		}
	}
	return r.events.Finish(total, err)
}

// total adds up the copies. For a verification it counts as `haul verify` does.
func (r *PlanReporter) total(copies []job.CopyReport, err error) job.Summary {
	writes := !r.opts.DryRun && !r.opts.Verify
	total := job.Summary{Elapsed: time.Since(r.started), Verified: err == nil && !r.opts.DryRun, Durable: err == nil && writes}
	for i, c := range copies {
		if r.opts.Verify {
			c.Files, c.Bytes, c.Deleted = c.Verified, c.VerifiedBytes, 0
		}
		total.Files, total.Bytes, total.BytesSent = total.Files+c.Files, total.Bytes+c.Bytes, total.BytesSent+c.BytesSent+c.BytesRelayed
		total.Failed, total.Deleted, total.Waiting = total.Failed+c.Failed, total.Deleted+c.Deleted, total.Waiting+c.Waiting
		total.Differing, total.Growing = total.Differing+c.Differing, total.Growing+c.Growing
		total.Verified, total.Durable = total.Verified && !c.Unverified, total.Durable && !c.Unflushed
		if i == 0 || copies[i-1].Source != c.Source {
			total.Removed += c.Removed
		}
	}
	return total
}

// planTable indents each copy under the one that feeds it.
func planTable(copies []job.CopyReport, o Options) string {
	var text bytes.Buffer
	heading := "FILES\tSIZE\tSENT\tRELAYED"
	if o.Verify {
		heading = "VERIFIED\tSIZE\tDIFFERING"
	}
	table := newTable(&text, "SOURCE\tSITE\tCOPY\tSTATE\tLAG\t"+heading)
	var branch func(parent job.CopyReport, indent string)
	branch = func(c job.CopyReport, indent string) {
		lag := "unknown"
		if !c.CurrentAt.IsZero() {
			lag = time.Since(c.CurrentAt).Round(time.Second).String()
		}
		counts := fmt.Sprintf("%d\t%s\t%s\t%s", c.Files, size(c.Bytes), o.tense(size(c.BytesSent), "-"), o.tense(size(c.BytesRelayed), "-"))
		if o.Verify {
			counts = fmt.Sprintf("%d\t%s\t%d", c.Verified, size(c.VerifiedBytes), c.Differing)
		}
		fmt.Fprintf(table, "%s\t%s\t%s%s\t%s\t%s\t%s\n", job.Printable(c.Source), job.Printable(c.Site), indent, job.Printable(c.Location), c.State, lag, counts)
		for _, child := range copies {
			if child.Via == c.Location {
				branch(child, strings.Repeat(" ", len(indent))+"-> ")
			}
		}
	}
	for _, c := range slices.DeleteFunc(slices.Clone(copies), func(c job.CopyReport) bool { return c.Via != "" }) {
		branch(c, "")
	}
	_ = table.Flush() // It writes to memory, and cannot fail.
	return text.String()
}

type copyObject struct {
	Type         string        `json:"type"`
	Source       string        `json:"source"`
	Site         string        `json:"site"`
	Location     string        `json:"location"`
	Via          string        `json:"via,omitempty"`
	State        job.CopyState `json:"state"`
	Cause        string        `json:"cause,omitempty"`
	CurrentAt    time.Time     `json:"current_at,omitzero"`
	Lag          *float64      `json:"lag_seconds"`
	Files        int64         `json:"files"`
	Failed       int64         `json:"files_failed"`
	Deleted      int64         `json:"files_deleted"`
	Waiting      int64         `json:"files_waiting"`
	Bytes        int64         `json:"bytes"`
	BytesSent    int64         `json:"bytes_sent"`
	BytesRelayed int64         `json:"bytes_relayed"`

	Growing       int64 `json:"files_growing,omitempty"`
	Verified      int64 `json:"files_verified,omitempty"`
	VerifiedBytes int64 `json:"bytes_verified,omitempty"`
	Differing     int64 `json:"files_differing,omitempty"`
}

func newCopyObject(c job.CopyReport) copyObject {
	o := copyObject{
		Type: "copy", Source: c.Source, Site: c.Site, Location: c.Location, Via: c.Via, State: c.State, CurrentAt: c.CurrentAt.UTC(),
		Files: c.Files, Failed: c.Failed, Deleted: c.Deleted, Waiting: c.Waiting, Bytes: c.Bytes, BytesSent: c.BytesSent, BytesRelayed: c.BytesRelayed,
		Growing: c.Growing, Verified: c.Verified, VerifiedBytes: c.VerifiedBytes, Differing: c.Differing,
	}
	if c.Err != nil {
		o.Cause = job.AsError(c.Err).Error()
	}
	if !c.CurrentAt.IsZero() {
		o.Lag = new(time.Since(c.CurrentAt).Round(time.Millisecond).Seconds())
	}
	return o
}
