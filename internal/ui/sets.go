package ui

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/run"
)

// SetView is what is shown of sets.
type SetView int

const (
	// SetNames is a path a line, and SetDetails adds states, numbers and sizes.
	SetNames SetView = iota
	SetDetails
	// SetFaults shows what is not known to be whole.
	SetFaults
	// SetChanges shows what is removed or moved.
	SetChanges
)

const (
	// memberSortLimit is the most members of a set that are held in order to sort them.
	memberSortLimit = 2_000_000
	// maxShownFaults bounds the warnings of a listing, which is not the place to read them all.
	maxShownFaults = 10
)

var statesThatHideMembers = []string{fileset.Damaged.String(), fileset.Unsupported.String(), fileset.Unreadable.String()}

// SetReport shows an operation on sets. It is used by one goroutine at a time.
type SetReport struct {
	output
	view    SetView
	summary setSummaryObject

	root      string
	held      []heldMember
	streaming bool
	faults    int
	// did is the verb for what has been changed.
	did string
	// mayLackMembers says that some file could not be read, and so may name members that are not listed.
	mayLackMembers bool
}

type heldMember struct {
	path, state string
	size        int64
	piece       int
}

// NewSetReport returns a report, which Finish must end.
func NewSetReport(o Options, view SetView) *SetReport {
	return &SetReport{output: bufferedOutput(o), view: view, summary: setSummaryObject{Type: "summary", DryRun: o.DryRun}}
}

type memberObject struct {
	Type string `json:"type"`
	jsonPath
	Root   string `json:"root"`
	State  string `json:"state"`
	Size   int64  `json:"size"`
	Number *int   `json:"number,omitempty"`
	Cause  string `json:"cause,omitempty"`
}

type setInfoObject struct {
	Format      string `json:"format"`
	Members     int64  `json:"members"`
	Bytes       int64  `json:"bytes"`
	Faults      int64  `json:"faults"`
	Unmeasured  int64  `json:"presence_only"`
	Unsupported int64  `json:"unsupported,omitempty"`
}

type setObject struct {
	Type string `json:"type"`
	jsonPath
	setInfoObject
}

type movedObject struct {
	changeObject
	To string `json:"to"`
}

type setSummaryObject struct {
	Type       string `json:"type"`
	Sets       int    `json:"sets"`
	Incomplete int    `json:"sets_incomplete"`
	Files      int64  `json:"files"`
	Bytes      int64  `json:"bytes"`
	DryRun     bool   `json:"dry_run,omitempty"`
}

// printStderr writes to standard error. It flushes standard output first, to keep the two in order.
func (r *SetReport) printStderr(label, path, text string) {
	r.flush()
	fmt.Fprint(r.Stderr, message(label, path, text))
}

// Event shows one event. It returns an error once the output cannot be written.
func (r *SetReport) Event(e job.SetEvent) error {
	switch e.Type {
	case job.SetBegun:
		r.root, r.held, r.streaming, r.faults = e.Path, nil, false, 0
	case job.SetMember:
		r.member(e)
	case job.SetEnded:
		r.ended(e)
	case job.SetRemoved, job.SetMoved:
		r.changed(e)
	case job.SetFailed:
		r.failed(e)
	case job.SetNotice:
		if r.JSON && !r.Quiet {
			r.emit(messageObject{"notice", newJSONPath(e.Path), e.Detail})
		} else if !r.Quiet {
			r.printStderr("notice: ", e.Path, e.Detail)
		}
	}
	return r.failure()
}

func (r *SetReport) member(e job.SetEvent) {
	object := memberObject{Type: "member", jsonPath: newJSONPath(e.Path), Root: r.root, State: e.State, Size: e.Size, Cause: e.Detail}
	if e.Piece >= 0 {
		object.Number = &e.Piece
	}
	r.emit(object)
	absent := e.State == fileset.Absent.String()
	r.mayLackMembers = r.mayLackMembers || slices.Contains(statesThatHideMembers, e.State)
	if e.Fault {
		r.faults++
		if r.view == SetFaults || r.faults <= maxShownFaults {
			r.printStderr("", e.Path, e.Detail)
		}
	}
	switch {
	case r.JSON || e.Again:
	case r.view == SetFaults && (e.Fault || r.Quiet || e.State == fileset.Whole.String()):
	case r.view == SetNames && absent:
	case r.streaming:
		r.printMember(heldMember{e.Path, e.State, e.Size, e.Piece})
	default:
		r.held = append(r.held, heldMember{e.Path, e.State, e.Size, e.Piece})
		if len(r.held) == memberSortLimit {
			r.printHeld(heldMember{path: r.root, state: "root", piece: -1})
		}
	}
}

func (r *SetReport) printHeld(root heldMember) {
	if !r.streaming && r.view != SetFaults {
		r.printMember(root)
	}
	slices.SortFunc(r.held, func(a, b heldMember) int { return strings.Compare(a.path, b.path) })
	for _, m := range r.held {
		r.printMember(m)
	}
	r.held, r.streaming = nil, true
}

func (r *SetReport) printMember(m heldMember) {
	var lead string
	switch {
	case r.view == SetDetails && m.piece < 0:
		lead = fmt.Sprintf("%-9s %7s %14d ", job.Printable(m.state), "-", m.size)
	case r.view == SetDetails:
		lead = fmt.Sprintf("%-9s %7d %14d ", job.Printable(m.state), m.piece, m.size)
	case r.view == SetFaults && m.state == fileset.Absent.String():
		lead = "absent, as it may be: "
	case r.view == SetFaults:
		lead = "checked only for presence: "
	}
	r.printf("%s%s\n", lead, job.Printable(m.path))
}

func (r *SetReport) failed(e job.SetEvent) {
	r.emit(causeObject{Type: "error", jsonPath: newJSONPath(e.Path), Cause: e.Detail})
	r.printStderr("", e.Path, e.Detail)
}

func (r *SetReport) ended(e job.SetEvent) {
	r.summary.Sets++
	if e.Set == nil || e.Set.Faults > 0 {
		r.summary.Incomplete++
	}
	if e.Set == nil {
		r.mayLackMembers = true
		r.failed(e)
		return
	}
	r.summary.Files, r.summary.Bytes = r.summary.Files+e.Set.Members+1, r.summary.Bytes+e.Set.Bytes
	r.printHeld(heldMember{e.Path, "root", e.Size, -1})
	if r.view == SetDetails || r.view == SetFaults && !r.Quiet {
		r.printf("%s: %s\n", job.Printable(e.Path), describeSet(e.Set))
	}
	r.emit(setObject{"set", newJSONPath(e.Path), setInfoObject(*e.Set)})
	if r.view != SetFaults && r.faults > 0 {
		r.printStderr("", e.Path, fmt.Sprintf("the set %s incomplete; `haul set check` names the members at fault (%d)", isOrMayBe(e.Set), e.Set.Faults))
	}
}

// isOrMayBe is the verb before "incomplete".
func isOrMayBe(s *job.SetInfo) string {
	if s.Faults == s.Unsupported {
		return "may be"
	}
	return "is"
}

func describeSet(s *job.SetInfo) string {
	text := fmt.Sprintf("%s, %s, %s", job.Printable(s.Format), plural(s.Members, "member"), size(s.Bytes))
	switch {
	case s.Faults > 0 && s.Faults == s.Unsupported:
		return fmt.Sprintf("%s, may be incomplete (%d not supported)", text, s.Unsupported)
	case s.Faults > 0:
		return fmt.Sprintf("%s, incomplete (%d at fault)", text, s.Faults)
	case s.Unmeasured > 0:
		return fmt.Sprintf("%s, complete (%d checked only for presence)", text, s.Unmeasured)
	}
	return text + ", complete"
}

func (r *SetReport) verb(t job.SetEventType) string {
	if t == job.SetRemoved {
		return r.tense("removed", "would remove")
	}
	return r.tense("moved", "would move")
}

func (r *SetReport) changed(e job.SetEvent) {
	r.summary.Files, r.summary.Bytes, r.did = r.summary.Files+1, r.summary.Bytes+e.Size, r.verb(e.Type)
	if !r.shows(job.Deleted) {
		return
	}
	change := changeObject{Type: "deleted", jsonPath: newJSONPath(e.Path), Kind: job.File.String(), Size: e.Size, DryRun: r.DryRun}
	if e.Type == job.SetRemoved {
		r.printf("%s %s\n", r.did, job.Printable(e.Path))
		r.emit(change)
		return
	}
	change.Type = "moved"
	r.printf("%s %s to %s\n", r.did, job.Printable(e.Path), job.Printable(e.Detail))
	r.emit(movedObject{change, e.Detail})
}

// Finish reports the outcome, and returns like Reporter.Finish. A listing does
// not fail for members that are merely not there.
func (r *SetReport) Finish(err error) error {
	if r.view <= SetDetails && !r.mayLackMembers && errors.Is(err, job.ErrDiffers) {
		err = nil
	}
	if err != nil && !errors.Is(err, job.ErrPartial) && (!run.RanToEnd(err) || r.summary.Incomplete == 0) {
		r.emit(newFailureObject(err))
	}
	r.emit(r.summary)
	r.flush()
	if r.did != "" && !r.JSON && !r.Quiet {
		fmt.Fprintf(r.Stderr, "%s %s, %s\n", r.did, plural(r.summary.Files, "file"), size(r.summary.Bytes))
	}
	return r.conclude(err)
}
