package job

import "time"

// EventType says what an event reports.
type EventType uint8

// The event types. Their numbers are part of the wire protocol.
const (
	// Progressed carries the job's counts, a few times a second.
	Progressed EventType = iota
	// Copied names an entry that is now in place, or in a dry run would be.
	Copied
	// Deleted names an entry that was removed, or in a dry run would be.
	Deleted
	// Differs names an entry that verification found unequal. Detail says how.
	Differs
	// Failed names an entry that failed alone. Detail is the cause and remedy.
	Failed
	// Notice is something that the user should know and that fails nothing.
	// Path may be empty.
	Notice
	// Tuned describes a tuning decision about the link. It is for information only.
	Tuned
	// Updated names an entry whose contents were right and whose metadata was corrected, or in a dry run would be.
	// It also reports the top of the destination, as "." with IsNew, if the job makes that.
	Updated
	// NoRoom takes the place of Failed once so many entries have not fitted that the user needs no further names.
	NoRoom
	// Summed gives the Digest of a file that the destination holds, in a job with Spec.Digests. Its Path has any new name that the job gives.
	Summed
	// HeldBack names a file of a set that has failed, whether or not the file has failed itself. It may come more than once.
	HeldBack
)

// The event types of watching and of removing sources.
const (
	// Confirmed says that one Version of a source file is equal and durable at the destination.
	Confirmed EventType = 40 + iota
	// Removed names a file that was removed from the source, by its path there.
	Removed
	// Passed ends one pass of a watch, and carries its Summary.
	Passed
)

// Skipped names a file that was left alone because of Spec.Skip, so that it is not removed from the source. The user does not see it.
const Skipped EventType = 80

// Event is one thing that happened in a job. Path and Detail may come from the
// peer and hold any bytes: escape them before showing them.
type Event struct {
	Type EventType `cbor:"1,keyasint,omitempty"`
	// Path is relative to the destination.
	Path     string    `cbor:"2,keyasint,omitempty"`
	Kind     Kind      `cbor:"3,keyasint,omitempty"`
	Size     int64     `cbor:"4,keyasint,omitempty"`
	Detail   string    `cbor:"5,keyasint,omitempty"`
	Progress *Progress `cbor:"6,keyasint,omitempty"`
	Version  uint64    `cbor:"40,keyasint,omitempty"`
	Summary  *Summary  `cbor:"-"`
	Topic    Topic     `cbor:"140,keyasint,omitempty"`
	// Linked says that the Copied entry is a hard link to a file, and needed no data.
	Linked bool `cbor:"50,keyasint,omitempty"`
	// Earlier is the directory of Spec.LinkDest from which a Copied file was taken, without being sent. With Linked it is a hard link to the file there.
	Earlier string `cbor:"80,keyasint,omitempty"`
	// Changes says why an entry was Copied or Updated. It is zero if the receiver is too old to say.
	Changes Changes `cbor:"51,keyasint,omitempty"`
	// Target is a symlink's text, or the first name of an entry that is Linked, or that has Failed to be.
	Target string `cbor:"52,keyasint,omitempty"`
	// SpecialType is that of an entry which is Copied, Updated or Deleted.
	SpecialType SpecialType `cbor:"133,keyasint,omitempty"`
	// Vanished says that what Failed is a file which the source had listed, and has lost since.
	Vanished bool `cbor:"130,keyasint,omitempty"`
	// Extra says that what Failed lies only at the destination, and was to be deleted.
	Extra  bool   `cbor:"131,keyasint,omitempty"`
	Digest []byte `cbor:"132,keyasint,omitempty"`
	// Interim comes with Progress, unless a server is too old to give it. A runner then also sets Summary, which adds its earlier attempts.
	Interim *Interim `cbor:"170,keyasint,omitempty"`
}

// Interim is how far the present attempt at a job has got. It stands in for the Summary of an attempt whose end is never reported.
type Interim struct {
	Counts Summary `cbor:"1,keyasint"`
	// The end that has dialled fills in these two.
	LimitedBy Limit  `cbor:"2,keyasint,omitempty"`
	Transport string `cbor:"3,keyasint,omitempty"`
}

// Summary returns the counts, with what is known of the link.
func (i *Interim) Summary() Summary {
	s := i.Counts
	s.LimitedBy, s.Transport = i.LimitedBy, i.Transport
	return s
}

// IsChange reports whether an event is one of those that only an itemized job has.
func (e *Event) IsChange() bool {
	return e.Type == Copied || e.Type == Updated || e.Type == Deleted || e.Type == Removed
}

// IsFromReceiver reports whether an event is one that the receiving end of a job may send, and is complete.
func (e *Event) IsFromReceiver() bool {
	switch e.Type {
	case Progressed:
		return e.Progress != nil
	case Copied, Deleted, Differs, Failed, Notice, Updated, NoRoom, Summed, HeldBack, Skipped:
		return true
	}
	return false
}

// Progress counts a job's work. "Files" are all entries but directories.
type Progress struct {
	// Files and Bytes are done. Bytes includes parts of unfinished files. In a
	// verification they count what was found equal.
	Files int64 `cbor:"1,keyasint,omitempty"`
	Bytes int64 `cbor:"2,keyasint,omitempty"`
	// FilesTotal and BytesTotal are what is known to need work. They grow
	// while Scanning.
	FilesTotal int64 `cbor:"3,keyasint,omitempty"`
	BytesTotal int64 `cbor:"4,keyasint,omitempty"`
	Scanning   bool  `cbor:"5,keyasint,omitempty"`
}

// Limit names what a job spent most of its time waiting for.
type Limit string

const (
	LimitSource      Limit = "source storage"
	LimitNetwork     Limit = "network"
	LimitDestination Limit = "destination storage"
	LimitCPU         Limit = "cpu"
	LimitBandwidth   Limit = "bwlimit"
)

// MaxWaitingPaths is how many of the files that wait a Summary names.
const MaxWaitingPaths = 3

// LocalTransport is the Transport of a job that involves no network.
const LocalTransport = "local"

// Summary is the outcome of a job. "Files" are all entries but directories,
// except that a directory can fail or differ.
type Summary struct {
	// Files were moved, would be in a dry run, or were equal in a verification.
	Files     int64 `cbor:"1,keyasint,omitempty"`
	Skipped   int64 `cbor:"2,keyasint,omitempty"`
	Failed    int64 `cbor:"3,keyasint,omitempty"`
	Deleted   int64 `cbor:"4,keyasint,omitempty"`
	Differing int64 `cbor:"5,keyasint,omitempty"`
	// Bytes is the size of Files, and BytesSent the file data that crossed.
	Bytes     int64 `cbor:"6,keyasint,omitempty"`
	BytesSent int64 `cbor:"7,keyasint,omitempty"`
	// Verified says that Files were checked against the source, and Durable
	// that they are on stable storage.
	Verified bool `cbor:"8,keyasint,omitempty"`
	Durable  bool `cbor:"9,keyasint,omitempty"`
	// Partial says that a root was copied without some of its members, as the user asked. Incomplete says that a set
	// was refused because members are missing.
	Partial    bool `cbor:"10,keyasint,omitempty"`
	Incomplete bool `cbor:"11,keyasint,omitempty"`
	// Turn is the outcome of a shard's first pass. It is nil in the Summary that package client returns.
	Turn *Turn `cbor:"30,keyasint,omitempty"`
	// Waiting counts the files that had not settled, and are left for a later job.
	Waiting int64 `cbor:"40,keyasint,omitempty"`
	// Growing counts those of the copied and skipped files that were being appended to. Their copies are earlier states of them.
	Growing int64 `cbor:"120,keyasint,omitempty"`
	// WaitingPaths names the first MaxWaitingPaths of them. They may come from the peer, and may hold any bytes.
	WaitingPaths []string `cbor:"137,keyasint,omitempty"`
	// SkippedBytes is the size of Skipped.
	SkippedBytes int64 `cbor:"138,keyasint,omitempty"`
	// Linked is the part of Files that are hard links to an earlier copy. Bytes leaves them out.
	Linked int64 `cbor:"80,keyasint,omitempty"`
	// Updated is the part of Skipped whose metadata was corrected. Only a job with Spec.Itemize counts it.
	Updated int64 `cbor:"130,keyasint,omitempty"`
	// Vanished is the part of Failed that the source had listed, and has lost since.
	Vanished int64 `cbor:"131,keyasint,omitempty"`
	// Listed is all that the source has listed, and ListedBytes the size of its files and the length of its symlinks.
	Listed      Kinds `cbor:"132,keyasint,omitzero"`
	ListedBytes int64 `cbor:"133,keyasint,omitempty"`
	// Moved is the part of Files that is no further name of another. Created is what had no name at the destination before.
	Moved   Kinds `cbor:"134,keyasint,omitzero"`
	Created Kinds `cbor:"135,keyasint,omitzero"`
	// DeletedKinds is Deleted, and the directories too.
	DeletedKinds Kinds `cbor:"136,keyasint,omitzero"`
	// LacksRoom says that some entry has failed because the destination's disk or quota is full.
	LacksRoom bool `cbor:"170,keyasint,omitempty"`

	// The client fills in the remaining fields itself.
	Elapsed   time.Duration `cbor:"-"`
	LimitedBy Limit         `cbor:"-"`
	// Transport is the one that carried most, or "local" when no network was involved.
	Transport string `cbor:"-"`
	// Idle says that a watch was stopped between two passes, so that no work was cut short.
	Idle bool `cbor:"-"`
	// Removed counts the files that were removed from the source.
	Removed int64 `cbor:"-"`
	// Lanes is the number of lanes that the job used in the end.
	Lanes int `cbor:"-"`
	// Paths are the network paths that carried any data.
	Paths []PathShare `cbor:"-"`
}

// PathShare is what one transport carried between one pair of addresses, repeats and framing included.
type PathShare struct {
	Name      string `cbor:"1,keyasint"`
	Transport string `cbor:"2,keyasint"`
	Bytes     int64  `cbor:"3,keyasint"`
}
