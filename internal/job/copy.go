package job

import "time"

// CopyState sums up a copy that a plan asks for.
type CopyState string

const (
	// CopyCurrent holds all that had settled at the source when its pass began.
	CopyCurrent CopyState = "current"
	// CopyBehind lacks something, or has not had its pass yet.
	CopyBehind CopyState = "behind"
	// CopyDiffers was found by a verification to differ from the source.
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
	// Via is the copy that this one was made from, or in a dry run would be. Empty means the source.
	Via   string
	State CopyState
	// Err is nil if the copy is current, or only behind.
	Err error
	// CurrentAt is the last time at which the copy is known to have been complete, or zero.
	CurrentAt time.Time
	// These add up over a run. BytesSent came from the source, and BytesRelayed from other
	// copies. Removed counts files of the source, and is the same for all its copies.
	Files, Bytes, BytesSent, BytesRelayed, Deleted, Removed int64
	// These count the last pass only.
	Failed, Waiting, Growing int64
	// WaitingPaths is that of Summary.
	WaitingPaths []string
	// Verified counts the files that a verification has found equal, and VerifiedBytes their size. Differing counts the other entries.
	Verified, VerifiedBytes, Differing int64
	// Unverified and Unflushed say that the destination is a server other than haul, which could not hash the files or
	// sync them to stable storage.
	Unverified, Unflushed bool
	// LacksRoom is that of the last pass's Summary.
	LacksRoom bool
}
