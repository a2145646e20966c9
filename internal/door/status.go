package door

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"slices"
	"time"

	"haul/internal/job"
	"haul/internal/queue"
	"haul/prefork"
)

// Status is what a server is doing.
type Status struct {
	Listen   string    `json:"listen"`
	Started  time.Time `json:"started"`
	Draining bool      `json:"draining"`
	// Sessions counts the clients that are logged in, and Waiting those of them that have no worker yet.
	Sessions int            `json:"sessions"`
	Waiting  int            `json:"waiting"`
	Workers  []WorkerStatus `json:"workers"`
	Jobs     []JobStatus    `json:"jobs"`
	// Clients has each session, also those that only manage jobs or tokens.
	Clients []SessionStatus `json:"clients"`
	// Queue is nil if the server has none, or cannot read it.
	Queue *QueueStatus `json:"queue,omitempty"`
}

// QueueStatus counts the detached jobs that have not ended, on all nodes that share the state directory.
type QueueStatus struct {
	Running int `json:"running"`
	Queued  int `json:"queued"`
	Waiting int `json:"waiting"`
}

// SessionStatus describes a client that is logged in.
type SessionStatus struct {
	// ID is that by which the operator ends the session.
	ID       string `json:"id"`
	User     string `json:"user"`
	Client   string `json:"client"`
	Protocol string `json:"protocol"`
	// Login is "token", "password", "certificate" or "none". TokenID is empty unless the token can be revoked.
	Login   string `json:"login"`
	TokenID string `json:"token_id,omitempty"`
	// Job is the detached job whose credential has logged in.
	Job     string    `json:"job,omitempty"`
	Started time.Time `json:"started"`
}

func (cc *clientConn) status() SessionStatus {
	s := SessionStatus{ID: cc.name, User: cc.user, Client: cc.client.RemoteAddr().String(), Protocol: cc.protocol, Login: cc.by, Started: cc.began}
	if cc.issued != nil {
		s.TokenID = cc.issued.ID()
	}
	if cc.isJobCredential() {
		s.Job = cc.derived.Job
	}
	return s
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
	// Session is the ID of a SessionStatus.
	Session string `json:"session"`
}

func (d *door) queueStatus() *QueueStatus {
	if d.queue == nil {
		return nil
	}
	counts, err := d.queue.Counts()
	if err != nil { // The queue logs its problems itself.
		return nil
	}
	return &QueueStatus{Running: counts[queue.Running], Queued: counts[queue.Queued], Waiting: counts[queue.Waiting]}
}

// status leaves out the queue, for which a directory must be read.
func (d *door) status() Status {
	s := Status{
		Listen: d.listener.Addr().String(), Started: d.started, Draining: d.draining.Load(), Waiting: d.pool.Waiting(),
		Workers: []WorkerStatus{}, Jobs: []JobStatus{}, Clients: []SessionStatus{},
	}
	for _, cc := range d.allClients() {
		s.Clients = append(s.Clients, cc.status())
	}
	slices.SortFunc(s.Clients, func(a, b SessionStatus) int { return a.Started.Compare(b.Started) })
	d.mu.Lock()
	defer d.mu.Unlock()
	s.Sessions = len(d.sessions)
	for w := range d.workers {
		r := w.registrations
		s.Workers = append(s.Workers, WorkerStatus{w.pid, w.user, w.started, len(w.clients), r.Bytes, r.Hits, r.Misses})
		for _, a := range w.jobs {
			cc := a.conn
			s.Jobs = append(s.Jobs, JobStatus{cc.user, cc.client.RemoteAddr().String(), cc.protocol, a.Action, job.Printable(a.Path), a.began, a.bytes, w.pid, cc.name})
		}
	}
	slices.SortFunc(s.Workers, func(a, b WorkerStatus) int { return a.Started.Compare(b.Started) })
	slices.SortFunc(s.Jobs, func(a, b JobStatus) int { return a.Started.Compare(b.Started) })
	return s
}

// sendStatus writes the status to a socket, which it owns.
func (d *door) sendStatus(ctx context.Context, file *os.File) {
	if asker, err := prefork.Socket[*net.UnixConn](file); err == nil {
		defer asker.Close()
		defer context.AfterFunc(ctx, func() { asker.Close() })()
		status := d.status()
		status.Queue = d.queueStatus()
		_ = json.NewEncoder(asker).Encode(status) // If this fails, the reader notices.
	}
}
