package storage

import (
	"context"

	"haul/internal/job"
	"haul/internal/ranges"
)

// Sharder lets several processes share one job. Without it, a job cannot have shards.
type Sharder interface {
	// JoinShards enters the place where the shards of the job meet. The result must be closed before the WriteFS.
	JoinShards(ctx context.Context, manifest job.Manifest) (Shards, error)
}

// Shards is one shard's part in a job that several share. Only the methods that
// take an entry, Beat and Linger are safe for concurrent use.
type Shards interface {
	// Roll reads the state of all shards, and Records returns the record of each as of then, or nil.
	Roll() (Roll, error)
	Records() []*ShardRecord
	// Record notes this shard's success. All that it has written must be durable.
	Record(ShardRecord) error
	// Dissent says how other shards with this job's id differ from this one, if any do.
	Dissent() string
	// Beat shows that this shard is at work, and Linger that it still runs. Leave ends both.
	Beat()
	Linger()
	Leave()

	// Claim reports whether this shard is the one that has got a number, and with it the turn to finish the job.
	Claim(number int) (won bool, err error)
	// TakeUp puts a claim in the name of this process, so that its death shows.
	TakeUp(claim int) error
	// End tells the other shards how a claim has ended.
	End(claim int, outcome Outcome) error

	// Hold leaves a staged file to the last pass, and Holds reports whether a shard has left this version whole.
	Hold(file Staged, e *job.Entry) error
	Holds(e *job.Entry) bool
	// StagePart opens the shared file for an entry's Part. It returns the piece to record
	// once that is sealed, and the ranges in it that may be right already.
	StagePart(e *job.Entry) (_ Writer, piece Piece, kept ranges.Set, err error)
	// Take returns a file that the shards have left whole, ready to be sealed, or else nil.
	Take(e *job.Entry, pieces map[string][]Piece) Writer
	// Inherit lets a last pass that has all records clear up after those before it.
	Inherit()
	// Spend says that what is left of the shards' files is of no more use.
	Spend()

	// Clear removes the job's records, and Cleared reports whether they are gone.
	Clear() error
	Cleared() bool
	Close()
}

// Piece is a range of a split file that a shard has written and flushed.
type Piece struct {
	// File stands for the path and the version, and Staged is the name of the file that the shards share.
	File   string `json:"file"`
	Staged string `json:"staged"`
	Start  int64  `json:"start"`
	End    int64  `json:"end"`
}

// ShardRecord says that a shard has been through its share, and that what it wrote is flushed.
type ShardRecord struct {
	RecordHeader
	// Added counts the files that it gave their final names, and Open those for which it cannot vouch.
	Added   int64   `json:"added"`
	Open    int64   `json:"open"`
	Durable bool    `json:"durable"`
	Pieces  []Piece `json:"pieces"`
}

// RecordHeader says whose record it is. The back end sets and checks it.
type RecordHeader struct {
	Version  int    `json:"version"`
	Job      string `json:"job"`
	Shards   int    `json:"shards"`
	Manifest string `json:"manifest"`
	Shard    int    `json:"shard"`
}

// Outcome is how a claim has ended. The zero value gives the turn back.
type Outcome struct {
	Published bool `json:"published"`
	Durable   bool `json:"durable"`
	// Code and Cause are set if the job ran to its end and failed.
	Code  job.Code `json:"code,omitempty"`
	Cause string   `json:"cause,omitempty"`
}

// Roll is a job's directory at one moment.
type Roll struct {
	// Gone says that the job has been cleared away, with this shard's presence.
	Gone bool
	// Missing are the shards without a record, and Present counts the others that may be running.
	Missing []int
	Present int
	// Claim is the newest, or 0. Outcome is nil until that has ended, and Orphaned says that it never will.
	Claim    int
	Outcome  *Outcome
	Orphaned bool
	// Pulse changes while any shard is at work.
	Pulse string
}
