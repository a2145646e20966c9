package job

import "time"

// CopyState sums up a copy that a plan asks for.
type CopyState string

// The states.
const (
	// CopyCurrent holds all that had settled at the source when its pass began.
	CopyCurrent CopyState = "current"
	// CopyBehind has something to be moved to it, or has not had its pass.
	CopyBehind CopyState = "behind"
	// CopyDiffers is what a verification found.
	CopyDiffers CopyState = "differs"
	// CopyPartial has all but some files or sets, which failed.
	CopyPartial CopyState = "partial"
	// CopyDown could not be reached, or its source could not.
	CopyDown CopyState = "down"
	// CopyFailed had a job that failed as a whole.
	CopyFailed CopyState = "failed"
)

// CopyReport is the state of one source at one destination.
type CopyReport struct {
	// Source and Site are names in the plan, and Location is where the copy lies.
	Source, Site, Location string
	// Via is the copy that fed it, or in a dry run would. Empty is the source.
	Via   string
	State CopyState
	// Err is nil if it is current, or only behind.
	Err error
	// CurrentAt is the last time as of which it is known to have lacked nothing, or zero.
	CurrentAt time.Time
	// These add up over a run. BytesSent came from the source, and BytesRelayed from other
	// copies. Removed counts files of the source, and is the same for all its copies.
	Files, Bytes, BytesSent, BytesRelayed, Deleted, Removed int64
	// These are the last pass's.
	Failed, Waiting int64
	// Unverified and Unflushed are for a foreign server, which may be unable to hash or to flush.
	Unverified, Unflushed bool
}
