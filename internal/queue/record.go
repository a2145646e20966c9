package queue

import (
	"slices"
	"time"
	"unicode/utf8"

	"haul/internal/job"
)

// State is where a job stands. Its text is stored, sent and shown.
type State string

// The states.
const (
	// Queued waits for its turn.
	Queued State = "queued"
	// Running is being worked on.
	Running State = "running"
	// Waiting cannot go on for now, and will be tried again until its deadline.
	Waiting State = "waiting"
	// Succeeded has copied all that was asked for.
	Succeeded State = "succeeded"
	// Partial ran to its end, and some files failed.
	Partial State = "partial"
	// Failed was ended by an error, or by its deadline.
	Failed State = "failed"
	// Cancelled was ended by its user or by the operator.
	Cancelled State = "cancelled"
)

// HasEnded reports whether a job in this state stays so unless it is retried.
func (s State) HasEnded() bool { return s != Queued && s != Running && s != Waiting }

// Record is all that is known of a job, except its secrets. Its CBOR form is stored and sent, and has all of the Summary.
type Record struct {
	// ID comes from NewID. Name is the user's own, and may be empty.
	ID   string `cbor:"1,keyasint"`
	Name string `cbor:"2,keyasint,omitempty"`
	User string `cbor:"3,keyasint,omitempty"`
	// Scope is that of the Service which took the submission. See Queue.For.
	Scope string `cbor:"21,keyasint,omitempty"`
	// Command is "cp", "sync" or "replicate". Source and Dest say what is copied where, for people to read.
	Command string `cbor:"4,keyasint,omitempty"`
	Source  string `cbor:"5,keyasint,omitempty"`
	Dest    string `cbor:"6,keyasint,omitempty"`

	State State `cbor:"7,keyasint"`
	// WaitingFor says in plain words what a job that is Waiting or Queued needs. It completes "waiting for".
	WaitingFor string `cbor:"8,keyasint,omitempty"`
	// Node is the host that runs the job, or ran it last. No other host may run a job that IsPinned.
	Node      string    `cbor:"9,keyasint,omitempty"`
	IsPinned  bool      `cbor:"10,keyasint,omitempty"`
	Submitted time.Time `cbor:"11,keyasint,omitzero"`
	Started   time.Time `cbor:"12,keyasint,omitzero"`
	Ended     time.Time `cbor:"13,keyasint,omitzero"`
	// Deadline is when the job fails unless it makes progress. It is zero unless the job is Running or Waiting.
	Deadline time.Time `cbor:"14,keyasint,omitzero"`
	// Attempts counts the times that it has been started.
	Attempts int `cbor:"15,keyasint,omitempty"`

	// Progress includes the work of earlier attempts.
	Progress       job.Progress `cbor:"16,keyasint,omitzero"`
	BytesPerSecond int64        `cbor:"17,keyasint,omitempty"`
	// Summary adds up the attempts so far.
	Summary job.Summary `cbor:"18,keyasint,omitzero"`
	// Error is why a job that has ended did not succeed. Its code gives the exit status.
	Error *job.Error `cbor:"19,keyasint,omitempty"`
	// Events are the most recent ones, the oldest first.
	Events []Event `cbor:"20,keyasint,omitempty"`
}

// TimeLeft estimates how long the job will still run. It is 0 if that is unknown.
func (r Record) TimeLeft() time.Duration {
	const longest = 365 * 24 * time.Hour
	work := r.Progress.BytesTotal - r.Progress.Bytes
	if r.State != Running || r.Progress.Scanning || work <= 0 || r.BytesPerSecond <= 0 {
		return 0
	}
	seconds := max(work/r.BytesPerSecond, 1)
	if seconds > int64(longest.Seconds()) {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// Event is a notice, a file that has failed, or a change of state.
type Event struct {
	Time      time.Time `cbor:"1,keyasint"`
	Path      string    `cbor:"2,keyasint,omitempty"`
	Detail    string    `cbor:"3,keyasint,omitempty"`
	IsFailure bool      `cbor:"4,keyasint,omitempty"`
}

const (
	// maxEvents is how many events a job keeps.
	maxEvents = 50
	// maxText is the most bytes that a record keeps of a path or a message.
	maxText = 2048
)

func newEvent(path, detail string, isFailure bool) Event {
	return Event{Time: time.Now(), Path: shorten(path), Detail: shorten(detail), IsFailure: isFailure}
}

// mergeEvents returns the latest events of two lists in a new one.
func mergeEvents(a, b []Event) []Event {
	all := slices.Concat(a, b)
	slices.SortStableFunc(all, func(x, y Event) int { return x.Time.Compare(y.Time) })
	return all[max(0, len(all)-maxEvents):]
}

// boundSummary leaves out what a record does not need, and limits what may come from a peer.
func boundSummary(s job.Summary) job.Summary {
	const maxPaths = 64
	s.Turn, s.WaitingPaths = nil, nil
	s.Transport, s.LimitedBy = shorten(s.Transport), job.Limit(shorten(string(s.LimitedBy)))
	s.Paths = slices.Clone(s.Paths[:min(len(s.Paths), maxPaths)])
	for i, p := range s.Paths {
		s.Paths[i].Name, s.Paths[i].Transport = shorten(p.Name), shorten(p.Transport)
	}
	return s
}

// shorten cuts a text to about maxText bytes, between two characters.
func shorten(text string) string {
	if len(text) <= maxText {
		return text
	}
	end := maxText
	for end > maxText-utf8.UTFMax && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "…"
}
