package ui

import (
	"bytes"
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"haul/internal/job"
	"haul/internal/run"
)

// jsonInterval is the least time between progress objects.
const jsonInterval = time.Second

// jsonReporter writes one object a line for programs, and errors as text too.
type jsonReporter struct {
	output
	meter    meter
	reported time.Time
	// itemized says that an entry was reported as failed or differing.
	itemized bool
}

func newJSONReporter(o Options) *jsonReporter {
	return &jsonReporter{output: output{Options: o}, reported: time.Now()}
}

func (r *jsonReporter) Event(e job.Event) {
	if !r.shows(e.Type) {
		return
	}
	name := newJSONPath(e.Path)
	switch e.Type {
	case job.Progressed:
		if e.Progress != nil {
			r.progress(*e.Progress)
		}
	case job.Copied:
		r.emit(newChangeObject("copied", e, r.DryRun))
	case job.Updated:
		if e.Changes&job.IsNew == 0 { // The top of the destination is no entry of the source.
			r.emit(newChangeObject("updated", e, r.DryRun))
		}
	case job.Deleted:
		r.emit(newChangeObject("deleted", e, r.DryRun))
	case job.Removed:
		r.emit(newChangeObject("removed", e, r.DryRun))
	case job.Passed:
		pass := newSummaryObject(*e.Summary, false)
		pass.Type, r.meter = "pass", meter{}
		r.emit(pass)
	case job.Differs:
		r.itemized = true
		r.emit(causeObject{Type: "differs", jsonPath: name, Cause: e.Detail})
	case job.Failed:
		r.itemized = true
		r.emit(causeObject{Type: "error", jsonPath: name, Cause: e.Detail, Vanished: e.Vanished})
		fmt.Fprint(r.Stderr, message("", e.Path, e.Detail))
	case job.Notice:
		r.emit(messageObject{"notice", name, e.Detail})
	case job.Tuned:
		r.emit(messageObject{"tuned", name, e.Detail})
	}
}

func (r *jsonReporter) Finish(s job.Summary, err error) error {
	// An error that only counts the failures already listed gets no object of its own.
	if err != nil && (!run.RanToEnd(err) || !r.itemized) {
		r.emit(newFailureObject(err))
	}
	r.emit(newSummaryObject(s, r.DryRun))
	return r.conclude(err)
}

func (r *jsonReporter) progress(p job.Progress) {
	now := time.Now()
	st := r.meter.observe(now, p)
	if now.Sub(r.reported) >= jsonInterval {
		r.reported = now
		r.emit(newProgressObject(st))
	}
}

// jsonLine encodes one of this package's objects. It escapes all that is not
// ASCII text, because encoding/json passes some characters that steer terminals.
func jsonLine(object any) []byte {
	var raw bytes.Buffer
	enc := json.NewEncoder(&raw)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(object); err != nil {
		panic(err) // The objects hold only strings, booleans and finite numbers.
	}
	line := make([]byte, 0, raw.Len())
	for _, c := range raw.String() {
		if c < utf8.RuneSelf && c != '\x7f' {
			line = append(line, byte(c))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, c) {
			line = fmt.Appendf(line, `\u%04x`, unit)
		}
	}
	return line
}
