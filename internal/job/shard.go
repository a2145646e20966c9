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

// ErrUnfinished ends a last pass that found work which is not its own to do.
const ErrUnfinished Code = "unfinished"

// Shard is one pass of one of the processes that share a job. In the first pass the process
// copies its share and waits for the others. In the last pass one of them finishes the job.
type Shard struct {
	Job   string `cbor:"1,keyasint"`
	Index int    `cbor:"2,keyasint,omitempty"`
	Count int    `cbor:"3,keyasint"`
	// Options is a hash of the options on which the shards must agree.
	Options uint64 `cbor:"4,keyasint,omitempty"`
	// Wait is how long a shard may be missing while none is at work.
	Wait time.Duration `cbor:"5,keyasint,omitempty"`
	// Tried says that a last pass has found the job unfinished.
	Tried bool `cbor:"6,keyasint,omitempty"`
	// Turn makes this the last pass.
	Turn *Turn `cbor:"7,keyasint,omitempty"`
	// Deletes says that the last pass will delete files. A first pass then needs that right too.
	Deletes bool `cbor:"8,keyasint,omitempty"`
	// Checksum says that the job compares contents, even if its last pass is spared most of that.
	Checksum bool `cbor:"9,keyasint,omitempty"`
}

// Manifest is the digest of all that a scan has found, in whatever order.
type Manifest [16]byte

// Turn is how a first pass ends: with the job published, or with the turn to finish it.
type Turn struct {
	Published bool     `cbor:"1,keyasint,omitempty"`
	Manifest  Manifest `cbor:"2,keyasint"`
	// Claim is the number under which the others await the outcome, or 0.
	Claim int `cbor:"3,keyasint,omitempty"`
	// Compared says that no file needs to be compared by content again.
	Compared bool `cbor:"4,keyasint,omitempty"`
}

// IsFirstPass reports whether this is a shard's first pass.
func (s *Shard) IsFirstPass() bool { return s != nil && s.Turn == nil }

// Check refuses a shard that cannot be one.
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
