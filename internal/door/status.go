package door

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"slices"
	"time"

	"haul/internal/job"
	"haul/prefork"
)

// Status is what a server is doing.
type Status struct {
	Listen   string    `json:"listen"`
	Started  time.Time `json:"started"`
	Draining bool      `json:"draining"`
	// Sessions are logged in. Waiting of them have no worker yet.
	Sessions int            `json:"sessions"`
	Waiting  int            `json:"waiting"`
	Workers  []WorkerStatus `json:"workers"`
	Jobs     []JobStatus    `json:"jobs"`
}

// WorkerStatus describes one worker.
type WorkerStatus struct {
	// PID is 0 while it starts.
	PID      int       `json:"pid"`
	User     string    `json:"user"`
	Started  time.Time `json:"started"`
	Sessions int       `json:"sessions"`
	// These are the counts of its cache of memory that is registered for RDMA.
	RegisteredBytes    int64 `json:"registered_bytes"`
	RegistrationHits   int64 `json:"registration_hits"`
	RegistrationMisses int64 `json:"registration_misses"`
}

// JobStatus describes a job that runs.
type JobStatus struct {
	User     string `json:"user"`
	Client   string `json:"client"`
	Protocol string `json:"protocol"`
	Action   string `json:"action"`
	// Path is quoted unless it is plain text.
	Path      string    `json:"path"`
	Started   time.Time `json:"started"`
	BytesSent int64     `json:"bytes_sent"`
	// Worker is a PID.
	Worker int `json:"worker"`
}

func (d *door) status() Status {
	s := Status{
		Listen: d.listener.Addr().String(), Started: d.started, Draining: d.draining.Load(), Waiting: d.pool.Waiting(),
		Workers: []WorkerStatus{}, Jobs: []JobStatus{},
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s.Sessions = len(d.sessions)
	for l := range d.workers {
		r := l.registrations
		s.Workers = append(s.Workers, WorkerStatus{l.pid, l.user, l.started, len(l.guests), r.Bytes, r.Hits, r.Misses})
		for _, a := range l.jobs {
			g := a.guest
			s.Jobs = append(s.Jobs, JobStatus{g.user, g.client.RemoteAddr().String(), g.protocol, a.Action, job.Printable(a.Path), a.began, a.bytes, l.pid})
		}
	}
	slices.SortFunc(s.Workers, func(a, b WorkerStatus) int { return a.Started.Compare(b.Started) })
	slices.SortFunc(s.Jobs, func(a, b JobStatus) int { return a.Started.Compare(b.Started) })
	return s
}

// tellStatus owns the file.
func (d *door) tellStatus(ctx context.Context, file *os.File) {
	if asker, err := prefork.Socket[*net.UnixConn](file); err == nil {
		defer asker.Close()
		defer context.AfterFunc(ctx, func() { asker.Close() })()
		_ = json.NewEncoder(asker).Encode(d.status()) // the asker notices
	}
}
