package engine

import "haul/internal/job"

// leftoverStorage is a destination that keeps account of what other jobs have staged. The methods are those of store.Dest.
type leftoverStorage interface {
	Spare(*job.Entry)
	LetGo()
	SearchLeftovers(stop <-chan struct{}, covers func(dir string) bool)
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
func (p *planner) tellOfLeftovers() {
	p.mu.Lock()
	failures := p.summary.Failed
	p.mu.Unlock()
	storage, able := p.dest.(leftoverStorage)
	if !able || failures > 0 {
		return
	}
	storage.SearchLeftovers(p.done, func(dir string) bool {
		state, err := p.names.state(dir)
		return err == nil && state&(isDirectory|isPartial) == isDirectory
	})
	storage.TellOfLeftovers()
}
