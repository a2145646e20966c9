package queue

import (
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"haul/internal/job"
)

const (
	// liveFile is the file in a job's directory that holds its liveState.
	liveFile = "progress"
	// rateWindow is the time over which the rate is averaged.
	rateWindow = 5 * time.Second
)

// liveState is what changes too often to be flushed. Its file is only a hint: it may be lost or damaged.
type liveState struct {
	// Record has only the fields that an attempt changes. Its Events are those of this attempt alone,
	// and its Attempts tell this attempt's state from an earlier one's.
	Record Record `cbor:"1,keyasint"`
	// Furthest and Stalled are as in stored.
	Furthest job.Progress  `cbor:"2,keyasint,omitzero"`
	Stalled  time.Duration `cbor:"3,keyasint,omitempty"`
}

// initialLive is the state of the job's present attempt before it has reported anything.
func (s *stored) initialLive() liveState {
	r := s.Record
	return liveState{Record{Attempts: r.Attempts, Progress: r.Progress, Summary: r.Summary, Deadline: r.Deadline}, s.Furthest, s.Stalled}
}

// hasNewsSince reports whether more than the time has changed.
func (live liveState) hasNewsSince(earlier liveState) bool {
	r := live.Record
	r.Deadline, r.Summary.Elapsed = earlier.Record.Deadline, earlier.Record.Summary.Elapsed
	return !reflect.DeepEqual(r, earlier.Record)
}

func (st store) writeLive(id string, live liveState) error {
	body, err := encoding.Marshal(live)
	if err != nil {
		return err
	}
	path := st.path(jobsDir, id, liveFile)
	if err := os.WriteFile(path+".new", seal(body), fileMode); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// readLive returns the last that the job's present attempt has reported.
func (st store) readLive(s *stored) liveState {
	var live liveState
	path := st.path(jobsDir, s.Record.ID, liveFile)
	data, err := os.ReadFile(path)
	if isGone(err) { // On NFS, the file may have been replaced during the read.
		data, _ = os.ReadFile(path)
	}
	body, err := unseal(data)
	if err != nil || decoding.Unmarshal(body, &live) != nil || live.Record.Attempts != s.Record.Attempts {
		return s.initialLive()
	}
	return live
}

// current returns a job's record, with what its present attempt has reported.
func (st store) current(s *stored) Record {
	r := s.Record
	if s.Holder != "" {
		live := st.readLive(s).Record
		r.Progress, r.BytesPerSecond, r.Deadline = live.Progress, live.BytesPerSecond, live.Deadline
		r.Summary = live.Summary
		r.Events = mergeEvents(r.Events, live.Events)
	}
	return r
}

// tracker turns what an Executor reports into a liveState. It is safe for concurrent use.
type tracker struct {
	patience time.Duration
	began    time.Time

	mu   sync.Mutex
	live liveState
	// samples of the bytes done cover the rateWindow, the oldest first.
	samples      []sample
	waitingFor   string
	waitingSince time.Time
	// idleSince is zero unless the attempt is idle.
	idleSince time.Time
}

type sample struct {
	at    time.Time
	bytes int64
}

func newTracker(s *stored) *tracker {
	t := &tracker{patience: s.Patience, began: time.Now(), live: s.initialLive()}
	t.live.Record.Deadline = time.Now().Add(s.Patience - s.Stalled)
	return t
}

func (t *tracker) report(e job.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.live.Record
	if e.Summary != nil {
		r.Summary = boundSummary(*e.Summary)
	}
	switch e.Type {
	case job.Progressed:
		if e.Progress != nil {
			t.count(*e.Progress)
		}
	case job.Deleted, job.Removed, job.Passed:
		t.advance()
	case job.Notice, job.Failed, job.Differs:
		r.Events = append(r.Events, newEvent(e.Path, e.Detail, e.Type != job.Notice))
		r.Events = r.Events[max(0, len(r.Events)-maxEvents):]
	}
}

func (t *tracker) count(p job.Progress) {
	t.live.Record.Progress = p
	// An attempt that resumes a file counts the part that is there already. That is no progress.
	if furthest := &t.live.Furthest; p.Files > furthest.Files || p.Bytes > furthest.Bytes {
		furthest.Files, furthest.Bytes = max(furthest.Files, p.Files), max(furthest.Bytes, p.Bytes)
		t.advance()
	}
}

func (t *tracker) advance() {
	t.live.Record.Deadline = time.Now().Add(t.patience)
	t.waitingFor = ""
}

func (t *tracker) setWaiting(what string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waitingFor == "" {
		t.waitingSince = time.Now()
	}
	t.waitingFor = shorten(what)
}

func (t *tracker) setIdle(isIdle bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.idleSince = time.Time{}
	if isIdle {
		t.idleSince = time.Now()
	}
}

// waiting returns what the attempt waits for, if anything.
func (t *tracker) waiting() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.waitingFor
}

// canYield reports whether the attempt makes so little use of its slot that another job may have it.
func (t *tracker) canYield() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waitingFor != "" {
		return time.Since(t.waitingSince) >= yieldAfter
	}
	return !t.idleSince.IsZero() && time.Since(t.idleSince) >= yieldAfter && time.Since(t.began) >= leastIdleTurn
}

// isOverdue reports whether the attempt still waits at its deadline. One that is at work may go on, as it may be catching up with an earlier one.
func (t *tracker) isOverdue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.live.Record.Deadline) <= 0 && t.waitingFor != ""
}

// snapshot returns the present state, and takes a sample for the rate.
func (t *tracker) snapshot() liveState {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.samples = append(t.samples, sample{now, t.live.Record.Progress.Bytes})
	for len(t.samples) > 2 && now.Sub(t.samples[1].at) >= rateWindow {
		t.samples = t.samples[1:]
	}
	live := t.live
	if first := t.samples[0]; now.After(first.at) {
		live.Record.BytesPerSecond = int64(float64(max(0, live.Record.Progress.Bytes-first.bytes)) / now.Sub(first.at).Seconds())
	}
	live.Stalled = t.patience - live.Record.Deadline.Sub(now)
	live.Record.Events = slices.Clone(live.Record.Events)
	return live
}
