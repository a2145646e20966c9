package job

import (
	"fmt"
	"time"
)

const (
	// MaxShards is the most processes that may share one job.
	MaxShards = 4096
	// MaxJobID is the longest id of such a job, in bytes.
	MaxJobID = 200
)

// ErrUnfinished ends a last pass that found work left which belongs to a first pass.
const ErrUnfinished Code = "unfinished"

// Shard is one pass of one of the processes that share a job. In the first pass the process
// copies its share and waits for the others. In the last pass one of them finishes the job.
type Shard struct {
	Job   string `cbor:"1,keyasint"`
	Index int    `cbor:"2,keyasint,omitempty"`
	Count int    `cbor:"3,keyasint"`
	// Options is a hash of the options on which the shards must agree.
	Options uint64 `cbor:"4,keyasint,omitempty"`
	// Wait is how long to wait for a missing shard while no other shard is working.
	Wait time.Duration `cbor:"5,keyasint,omitempty"`
	// Tried says that a last pass has found the job unfinished.
	Tried bool `cbor:"6,keyasint,omitempty"`
	// Turn, unless nil, makes this the last pass.
	Turn *Turn `cbor:"7,keyasint,omitempty"`
	// Deletes says that the last pass will delete files. A first pass then needs that right too.
	Deletes bool `cbor:"8,keyasint,omitempty"`
	// Checksum says that the job compares contents, even if its last pass can skip most comparisons.
	Checksum bool `cbor:"9,keyasint,omitempty"`
}

// Manifest is the digest of all that a scan has found, in whatever order.
type Manifest [16]byte

// Turn is the outcome of a first pass. Either the job has been published, or this shard is the one to finish it.
type Turn struct {
	Published bool     `cbor:"1,keyasint,omitempty"`
	Manifest  Manifest `cbor:"2,keyasint"`
	// Claim is the number of this shard's claim to finish the job, under which the others await the outcome, or 0.
	Claim int `cbor:"3,keyasint,omitempty"`
	// Compared says that no file needs to be compared by content again.
	Compared bool `cbor:"4,keyasint,omitempty"`
}

// IsFirstPass reports whether this is a shard's first pass.
func (s *Shard) IsFirstPass() bool { return s != nil && s.Turn == nil }

// Check refuses an invalid count, index or job id.
func (s *Shard) Check() error {
	e := &Error{Code: ErrUsage}
	switch {
	case s.Count < 1 || s.Count > MaxShards:
		e.Cause, e.Remedy = fmt.Sprintf("a job cannot have %d shards", s.Count), fmt.Sprintf("use 1 to %d", MaxShards)
	case s.Index < 0 || s.Index >= s.Count:
		e.Cause, e.Remedy = fmt.Sprintf("there is no shard %d of %d", s.Index, s.Count), fmt.Sprintf("count from 0 to %d", s.Count-1)
	case s.Job == "":
		e.Cause, e.Remedy = "the shards have no job id", "give them all the same --job ID, which no other running job has"
	case len(s.Job) > MaxJobID || Printable(s.Job) != s.Job:
		e.Cause, e.Remedy = "the job id is too long or not plain text", fmt.Sprintf("give --job up to %d printable bytes", MaxJobID)
	default:
		return nil
	}
	return e
}
