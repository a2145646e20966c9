// Package queuerpc offers a queue.Service as methods of package rpc, and makes a queue.Service of such methods.
package queuerpc

import (
	"time"

	"haul/internal/job"
	"haul/internal/queue"
)

// The methods. Their names, and those of the fields below, are part of the wire protocol.
const (
	methodSubmit = "jobs.submit"
	methodList   = "jobs.list"
	methodShow   = "jobs.show"
	methodFollow = "jobs.follow"
	methodCancel = "jobs.cancel"
	methodRetry  = "jobs.retry"
	methodFetch  = "jobs.fetch"
	methodReach  = "jobs.reach"
)

// submission is a queue.Submission. Its list follows as the call's upload.
type submission struct {
	ID, Name, Command, Source, Dest string
	Task, Secrets                   []byte
	HasList                         bool
	Patience                        time.Duration
}

type submitted struct {
	Job   record
	IsNew bool
}

type jobRequest struct{ ID string }

type retryRequest struct {
	ID      string
	Secrets []byte
}

type fetchRequest struct {
	ID   string
	File queue.File
}

type reachRequest struct {
	// Peer is HOST:PORT.
	Peer string
}

// record is a queue.Record, together with the fields that a job.Summary leaves out of its own encoding.
type record struct {
	Record    queue.Record
	Elapsed   time.Duration   `cbor:",omitempty"`
	LimitedBy job.Limit       `cbor:",omitempty"`
	Transport string          `cbor:",omitempty"`
	Removed   int64           `cbor:",omitempty"`
	Lanes     int             `cbor:",omitempty"`
	Paths     []job.PathShare `cbor:",omitempty"`
}

func pack(r queue.Record) record {
	s := &r.Summary
	return record{r, s.Elapsed, s.LimitedBy, s.Transport, s.Removed, s.Lanes, s.Paths}
}

func (r record) unpack() queue.Record {
	s := &r.Record.Summary
	s.Elapsed, s.LimitedBy, s.Transport = r.Elapsed, r.LimitedBy, r.Transport
	s.Removed, s.Lanes, s.Paths = r.Removed, r.Lanes, r.Paths
	return r.Record
}
