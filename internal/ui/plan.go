package ui

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"haul/internal/job"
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
	if !r.watching || before.State == c.State && before.Files == c.Files && before.Deleted == c.Deleted {
		return
	}
	switch events := r.events.(type) {
	case *jsonReporter:
		events.emit(newCopyObject(c))
	case *textReporter:
		if c.Err != nil {
			events.printStderr(message("", c.Location, job.AsError(c.Err).Error()))
		} else if !r.opts.Quiet {
			events.printStderr(message("", c.Location, fmt.Sprintf("%s, after %s, %s", c.State, plural(c.Files-before.Files, "file"), size(c.Bytes-before.Bytes))))
		}
	}
}

// Finish shows each copy's state, and returns like Reporter.Finish. There are no copies for a plan that was refused.
func (r *PlanReporter) Finish(copies []job.CopyReport, err error) error {
	writes := !r.opts.DryRun && !r.opts.Verify
	total := job.Summary{Elapsed: time.Since(r.started), Verified: err == nil && !r.opts.DryRun, Durable: err == nil && writes}
	for i, c := range copies {
		total.Files, total.Bytes, total.BytesSent = total.Files+c.Files, total.Bytes+c.Bytes, total.BytesSent+c.BytesSent+c.BytesRelayed
		total.Failed, total.Deleted, total.Waiting = total.Failed+c.Failed, total.Deleted+c.Deleted, total.Waiting+c.Waiting
		total.Verified, total.Durable = total.Verified && !c.Unverified, total.Durable && !c.Unflushed
		if i == 0 || copies[i-1].Source != c.Source {
			total.Removed += c.Removed
		}
	}
	if r.opts.Verify {
		total.Differing, total.Files, total.Bytes, total.Deleted = total.Files+total.Deleted, 0, 0, 0
	}
	printStderr := func(line string) { fmt.Fprint(r.opts.Stderr, line) }
	switch events := r.events.(type) {
	case *jsonReporter:
		for _, c := range copies {
			events.emit(newCopyObject(c))
		}
	case *textReporter:
		printStderr = events.printStderr
		if len(copies) > 0 && (!r.opts.Quiet || err != nil) {
			events.result(planTable(copies, writes))
		}
	}
	for _, c := range copies {
		if c.Err != nil {
			printStderr(message("", c.Location, job.AsError(c.Err).Error()))
		}
	}
	return r.events.Finish(total, err)
}

// planTable indents each copy under the one that feeds it.
func planTable(copies []job.CopyReport, writes bool) string {
	var text bytes.Buffer
	table := newTable(&text, "SOURCE\tSITE\tCOPY\tSTATE\tLAG\tFILES\tSIZE\tSENT\tRELAYED")
	var branch func(parent job.CopyReport, indent string)
	branch = func(c job.CopyReport, indent string) {
		lag, sent, relayed := "unknown", "-", "-"
		if !c.CurrentAt.IsZero() {
			lag = time.Since(c.CurrentAt).Round(time.Second).String()
		}
		if writes {
			sent, relayed = size(c.BytesSent), size(c.BytesRelayed)
		}
		fmt.Fprintf(table, "%s\t%s\t%s%s\t%s\t%s\t%d\t%s\t%s\t%s\n", job.Printable(c.Source), job.Printable(c.Site),
			indent, job.Printable(c.Location), c.State, lag, c.Files, size(c.Bytes), sent, relayed)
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
}

func newCopyObject(c job.CopyReport) copyObject {
	o := copyObject{
		Type: "copy", Source: c.Source, Site: c.Site, Location: c.Location, Via: c.Via, State: c.State, CurrentAt: c.CurrentAt.UTC(),
		Files: c.Files, Failed: c.Failed, Deleted: c.Deleted, Waiting: c.Waiting, Bytes: c.Bytes, BytesSent: c.BytesSent, BytesRelayed: c.BytesRelayed,
	}
	if c.Err != nil {
		o.Cause = job.AsError(c.Err).Error()
	}
	if !c.CurrentAt.IsZero() {
		o.Lag = new(time.Since(c.CurrentAt).Round(time.Millisecond).Seconds())
	}
	return o
}
