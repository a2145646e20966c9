// Package queuerpc offers a queue.Service as methods of package rpc, and makes a queue.Service of such methods.
package queuerpc

import (
	"time"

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
)

// submission is a queue.Submission. Its list follows as the call's upload.
type submission struct {
	ID, Name, Command, Source, Dest string
	Task, Secrets                   []byte
	HasList                         bool
	Patience                        time.Duration
}

type submitted struct {
	Job   queue.Record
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
