package client

import (
	"time"

	"haul/internal/job"
)

// Event is one thing that happened in a job. Path and Detail may hold any bytes: escape them before showing them.
type Event struct {
	Type EventType
	// Path is relative to the destination.
	Path   string
	Kind   Kind
	Size   int64
	Detail string
	// Linked says that what was Copied is a further name of a file, and took no data.
	Linked bool
	// Earlier is the directory of Options.LinkDest from which a Copied file was taken. With Linked it is a hard link to the file there.
	Earlier string
	// Changes says why an entry was Copied or Updated. It is zero if the haul at the destination is too old to say.
	Changes Changes
	// Target is a symlink's text, or the first name of a file that is Linked.
	Target string
	// Vanished says that what Failed was removed from the source during the job.
	Vanished bool
	Progress *Progress
	Summary  *Summary
}

// Changes says how an entry differed from what the destination had. It may hold several of the values below.
type Changes uint16

// The values of Changes.
const (
	IsNew       = Changes(job.IsNew)       // The destination had nothing under the name.
	NewKind     = Changes(job.NewKind)     // It had another kind of entry, such as a symlink in place of a file.
	NewContents = Changes(job.NewContents) // Hashes showed a difference, or a symlink had another target.
	NewSize     = Changes(job.NewSize)
	NewTime     = Changes(job.NewTime)
	NewMode     = Changes(job.NewMode)
	NewOwner    = Changes(job.NewOwner)
	NewGroup    = Changes(job.NewGroup)
	NewACL      = Changes(job.NewACL)
	NewXattrs   = Changes(job.NewXattrs)
	NewLinks    = Changes(job.NewLinks)    // The file had other hard links than at the source.
	NotCompared = Changes(job.NotCompared) // The old file could not be read to compare it.
)

// Names returns one word for each change, as in the command's JSON.
func (c Changes) Names() []string { return job.Changes(c).Names() }

// EventType says what an Event reports.
type EventType uint8

// The types of Event.
const (
	Progressed = EventType(job.Progressed) // Progress has the job's counts, a few times a second.
	Copied     = EventType(job.Copied)     // The entry is now in place, or in a dry run would be.
	Updated    = EventType(job.Updated)    // Only the entry's metadata was corrected. The top comes as "." with IsNew if the job makes it.
	Deleted    = EventType(job.Deleted)    // The entry was removed, or in a dry run would be.
	Differs    = EventType(job.Differs)    // A verification found the entry unequal. Detail says how.
	Failed     = EventType(job.Failed)     // The entry failed alone. Detail is the cause and remedy.
	Notice     = EventType(job.Notice)     // The user should know of Detail, which fails nothing. Path may be empty.
	Tuned      = EventType(job.Tuned)      // Detail describes a decision about the link.
	Removed    = EventType(job.Removed)    // A file has gone from the source. Path is its path there.
	Passed     = EventType(job.Passed)     // Summary is that of one pass of a watch.
)

// Progress counts the files and bytes that are done, and those that are known to need work. The totals grow while Scanning.
type Progress struct {
	Files, Bytes, FilesTotal, BytesTotal int64
	Scanning                             bool
}

// Summary is the outcome of a job. It counts all entries but directories, except that a directory can fail or differ.
type Summary struct {
	// Files were moved, would be in a dry run, or were equal in a verification.
	// Waiting had not settled, and Removed have gone from the source.
	Files, Skipped, Failed, Deleted, Differing, Waiting, Removed int64
	// Growing counts those of Files and Skipped that were being appended to. Their copies are earlier states of them.
	Growing int64
	// Linked is the part of Files that are hard links to a copy in Options.LinkDest. Bytes leaves them out.
	Linked int64
	// Updated is the part of Skipped whose metadata was corrected, if the job is itemized.
	// Vanished is the part of Failed that was removed from the source during the job.
	Updated, Vanished int64
	// Bytes is the size of Files, and BytesSent the file data that crossed.
	Bytes, BytesSent int64
	// Verified says that Files were checked against the source, and Durable that they are on stable storage.
	Verified, Durable bool
	// Partial says that a root went without some of its members, as was asked
	// for. Incomplete says that a set was refused for lack of some.
	Partial, Incomplete bool
	Elapsed             time.Duration
	LimitedBy           Limit
	// Transport is the one that carried most, or "local". Lanes is the number that the job came to use.
	Transport string
	Lanes     int
	Paths     []PathShare
}

// Limit names what a job spent most of its time waiting for.
type Limit string

// The values of Limit.
const (
	LimitSource      = Limit(job.LimitSource)
	LimitNetwork     = Limit(job.LimitNetwork)
	LimitDestination = Limit(job.LimitDestination)
	LimitCPU         = Limit(job.LimitCPU)
	LimitBandwidth   = Limit(job.LimitBandwidth)
)

// PathShare is what one transport carried between one pair of addresses, repeats and framing included.
type PathShare struct {
	Name, Transport string
	Bytes           int64
}

// SetEvent is one step of an operation on sets. Its texts may hold any bytes.
type SetEvent struct {
	Type SetEventType
	// Path is relative as the root's was given.
	Path, Detail string
	Size         int64
	// State is whole, present (and no length is recorded), absent (rightly), missing, empty,
	// truncated, damaged, unsupported, outside or unreadable. All but the first three are a Fault.
	State string
	Fault bool
	// Piece is the member's number for Options.Members, or -1 if every subset takes it.
	Piece int
	// Again marks a further fault of a member that has been reported.
	Again bool
	Set   *SetInfo
}

// SetEventType says what a SetEvent reports.
type SetEventType uint8

// The types of SetEvent.
const (
	SetBegun   = SetEventType(job.SetBegun)   // Path is a root, whose members follow in no order.
	SetMember  = SetEventType(job.SetMember)  // The member has a State, and for a fault its cause in Detail.
	SetEnded   = SetEventType(job.SetEnded)   // The root has a Set, or else in Detail why it cannot be read.
	SetRemoved = SetEventType(job.SetRemoved) // The file has been removed.
	SetMoved   = SetEventType(job.SetMoved)   // Detail says where the file now is.
	SetNotice  = SetEventType(job.SetNotice)  // The user should know of Detail, which fails nothing.
	SetFailed  = SetEventType(job.SetFailed)  // The file stays, and Detail says why.
)

// SetInfo sums up a set.
type SetInfo struct {
	Format string
	// Members are those that are there or should be, and Bytes their size with the root's.
	Members, Bytes int64
	// Faults counts the members that make it incomplete, and Unmeasured those that could be checked
	// only for presence. Unsupported counts the Faults that may be sound files, in a format that haul cannot follow.
	Faults, Unmeasured, Unsupported int64
}
