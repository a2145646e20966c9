package engine

import "haul/internal/job"

// leftoverStorage is a destination that keeps account of what other jobs have staged. The methods are those of store.Dest.
type leftoverStorage interface {
	Spare(*job.Entry)
	LetGo()
	TellOfLeftovers()
}

// spareLeftovers keeps what an earlier run has staged for an entry that this one has failed to bring.
func (r *receiver) spareLeftovers(e *job.Entry) {
	if storage, able := r.dest.(leftoverStorage); able {
		storage.Spare(e)
	}
}

// letGo comes when the job stages nothing more.
func (r *receiver) letGo() {
	if storage, able := r.dest.(leftoverStorage); able {
		storage.LetGo()
	}
}

// tellOfLeftovers reports the hidden files that stay after a job that has succeeded. One that has failed is to be run again anyway.
func (r *receiver) tellOfLeftovers() {
	r.mu.Lock()
	failures := r.summary.Failed
	r.mu.Unlock()
	if storage, able := r.dest.(leftoverStorage); able && failures == 0 {
		storage.TellOfLeftovers()
	}
}
