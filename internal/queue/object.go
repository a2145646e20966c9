package queue

import (
	"time"
	"unicode/utf8"

	"haul/internal/job"
)

// Object is the public JSON form of a Record. Scripts depend on it: fields may be added, but never renamed or removed.
// A text that is not UTF-8 is also given exactly, in base64.
type Object struct {
	Type        string `json:"type"`
	ID          string `json:"id"`
	Name        string `json:"name,omitempty"`
	ExactName   []byte `json:"name_base64,omitempty"`
	User        string `json:"user"`
	Command     string `json:"command"`
	Source      string `json:"source"`
	ExactSource []byte `json:"source_base64,omitempty"`
	Dest        string `json:"destination"`
	ExactDest   []byte `json:"destination_base64,omitempty"`

	State      State     `json:"state"`
	WaitingFor string    `json:"waiting_for,omitempty"`
	Node       string    `json:"node,omitempty"`
	IsPinned   bool      `json:"pinned,omitempty"`
	Submitted  time.Time `json:"submitted"`
	Started    time.Time `json:"started,omitzero"`
	Ended      time.Time `json:"ended,omitzero"`
	Deadline   time.Time `json:"deadline,omitzero"`
	Attempts   int       `json:"attempts"`

	Files          int64 `json:"files"`
	FilesTotal     int64 `json:"files_total"`
	Bytes          int64 `json:"bytes"`
	BytesTotal     int64 `json:"bytes_total"`
	Scanning       bool  `json:"scanning"`
	BytesPerSecond int64 `json:"bytes_per_second"`
	SecondsLeft    int64 `json:"seconds_left,omitempty"`

	Skipped   int64     `json:"files_skipped"`
	Failed    int64     `json:"files_failed"`
	Deleted   int64     `json:"files_deleted"`
	Differing int64     `json:"files_differing"`
	Removed   int64     `json:"files_removed,omitempty"`
	Waiting   int64     `json:"files_waiting,omitempty"`
	BytesSent int64     `json:"bytes_sent"`
	Seconds   float64   `json:"seconds"`
	Transport string    `json:"transport,omitempty"`
	LimitedBy job.Limit `json:"limited_by,omitempty"`
	Verified  bool      `json:"verified"`
	Durable   bool      `json:"durable"`

	Error  *ErrorObject  `json:"error,omitempty"`
	Events []EventObject `json:"events,omitempty"`
}

// ErrorObject says why a job did not succeed.
type ErrorObject struct {
	Code      job.Code `json:"code"`
	Path      string   `json:"path,omitempty"`
	ExactPath []byte   `json:"path_base64,omitempty"`
	Cause     string   `json:"cause"`
}

// EventObject is the JSON form of an Event.
type EventObject struct {
	Time      time.Time `json:"time"`
	Path      string    `json:"path,omitempty"`
	ExactPath []byte    `json:"path_base64,omitempty"`
	Message   string    `json:"message"`
	IsFailure bool      `json:"failure,omitempty"`
}

// Object returns the record's JSON form. Its times are in UTC, and in whole seconds, which more programs can parse.
func (r Record) Object() Object {
	p, s := r.Progress, r.Summary
	o := Object{
		Type: "job", ID: r.ID, Name: r.Name, ExactName: bytesUnlessUTF8(r.Name), User: r.User, Command: r.Command,
		Source: r.Source, ExactSource: bytesUnlessUTF8(r.Source), Dest: r.Dest, ExactDest: bytesUnlessUTF8(r.Dest),
		State: r.State, WaitingFor: r.WaitingFor, Node: r.Node, IsPinned: r.IsPinned, Attempts: r.Attempts,
		Submitted: publicTime(r.Submitted), Started: publicTime(r.Started), Ended: publicTime(r.Ended), Deadline: publicTime(r.Deadline),
		Files: p.Files, FilesTotal: p.FilesTotal, Bytes: p.Bytes, BytesTotal: p.BytesTotal, Scanning: p.Scanning,
		BytesPerSecond: r.BytesPerSecond, SecondsLeft: int64(r.TimeLeft().Seconds()),
		Skipped: s.Skipped, Failed: s.Failed, Deleted: s.Deleted, Differing: s.Differing, Removed: s.Removed, Waiting: s.Waiting,
		BytesSent: s.BytesSent, Seconds: float64(s.Elapsed.Microseconds()) / 1e6, Transport: s.Transport, LimitedBy: s.LimitedBy,
		Verified: s.Verified, Durable: s.Durable,
	}
	if e := r.Error; e != nil {
		o.Error = &ErrorObject{e.Code, e.Path, bytesUnlessUTF8(e.Path), e.Detail()}
	}
	for _, e := range r.Events {
		o.Events = append(o.Events, EventObject{publicTime(e.Time), e.Path, bytesUnlessUTF8(e.Path), e.Detail, e.IsFailure})
	}
	return o
}

// publicTime gives zero for a year that JSON cannot hold, which only a broken peer sends.
func publicTime(t time.Time) time.Time {
	t = t.UTC().Truncate(time.Second)
	if t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func bytesUnlessUTF8(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}
