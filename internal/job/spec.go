package job

import (
	"strings"
	"time"
)

// Mode is what a job does with the differences that it finds.
type Mode uint8

// The modes. Their numbers are part of the wire protocol.
const (
	// Copy puts each operand into the destination under its own name.
	Copy Mode = iota
	// Sync makes the destination directory hold what the one operand holds.
	Sync
	// Verify reports how the destination differs from the one operand.
	Verify
	// List has no destination: it describes the one operand.
	List
)

// MaxOperands is the most sources that one job may name.
const MaxOperands = 100_000

// Operand is one source of a job.
type Operand struct {
	// Path locates the operand at the source's end.
	Path string `cbor:"1,keyasint"`
	// Name is what it is called in the destination, or "." for the
	// destination itself. Verify and List use it only when the operand is no directory.
	// In a copy it may be a whole path, and several operands may have one name.
	Name string `cbor:"2,keyasint"`
	// Contents says that the path ends in a slash. That matters to KeepNamedLinks and to ShallowDirs.
	Contents bool `cbor:"70,keyasint,omitempty"`

	// Package union sets these for a back end. As is the Name that the job has given. Implied marks a directory that only leads to an operand.
	As      string `cbor:"-"`
	Implied bool   `cbor:"-"`
}

// Rule is one --include or --exclude pattern.
type Rule struct {
	Include bool   `cbor:"1,keyasint,omitempty"`
	Pattern string `cbor:"2,keyasint"`
	Side    Side   `cbor:"70,keyasint,omitempty"`
}

// Side says at which end of a job a Rule applies. Its numbers are part of the wire protocol.
type Side uint8

// The sides.
const (
	// BothSides is SourceSide and, unless the job deletes what is excluded, DestSide too.
	BothSides Side = iota
	// SourceSide decides only what is copied.
	SourceSide
	// DestSide decides only what may be deleted.
	DestSide
)

// Preserve chooses the optional metadata that a job carries.
type Preserve struct {
	Owner bool `cbor:"1,keyasint,omitempty"`
	Group bool `cbor:"2,keyasint,omitempty"`
	// NumericIDs matches users and groups by number instead of by name.
	NumericIDs bool `cbor:"3,keyasint,omitempty"`
	Xattrs     bool `cbor:"4,keyasint,omitempty"`
	ACLs       bool `cbor:"5,keyasint,omitempty"`
	// Specials makes named pipes and sockets. Devices makes device files, which needs privileges at the receiver.
	Specials bool `cbor:"6,keyasint,omitempty"`
	Devices  bool `cbor:"7,keyasint,omitempty"`
}

// Spec is a job as both ends know it.
type Spec struct {
	// ID is random, and binds blocks to this job.
	ID       uint64    `cbor:"1,keyasint"`
	Mode     Mode      `cbor:"2,keyasint,omitempty"`
	Operands []Operand `cbor:"3,keyasint"`
	// Dest locates the destination at its end. A final slash makes it a directory.
	Dest      string   `cbor:"4,keyasint"`
	Recursive bool     `cbor:"5,keyasint,omitempty"`
	Follow    bool     `cbor:"6,keyasint,omitempty"`
	Rules     []Rule   `cbor:"7,keyasint,omitempty"`
	Preserve  Preserve `cbor:"8,keyasint"`
	Delete    bool     `cbor:"9,keyasint,omitempty"`
	MaxDelete *int64   `cbor:"10,keyasint,omitempty"`
	DryRun    bool     `cbor:"11,keyasint,omitempty"`
	Checksum  bool     `cbor:"12,keyasint,omitempty"`
	Update    bool     `cbor:"13,keyasint,omitempty"`
	NoFsync   bool     `cbor:"14,keyasint,omitempty"`
	// Itemize asks for an event for each entry that is copied, updated or deleted.
	Itemize bool `cbor:"15,keyasint,omitempty"`
	// BytesPerSecond caps the rate of file data. Zero is no cap.
	BytesPerSecond int64 `cbor:"16,keyasint,omitempty"`
	// Selected says that only the paths of a list, as from --files-from, are taken from the one operand.
	Selected bool `cbor:"17,keyasint,omitempty"`
	// Sets, if not nil, names the sets that make up the source. The one operand is then a placeholder with the name
	// ".".
	Sets *Sets `cbor:"18,keyasint,omitempty"`
	// Algorithm, in a listing, asks for each file's Digest.
	Algorithm string `cbor:"19,keyasint,omitempty"`
	// GroupSets, in a listing, shows each set as its root alone.
	GroupSets bool `cbor:"20,keyasint,omitempty"`
	// Clean makes a listing one of staged files, and removes the abandoned ones unless it is a dry run.
	Clean    bool  `cbor:"21,keyasint,omitempty"`
	Delta    Delta `cbor:"22,keyasint,omitempty"`
	Compress bool  `cbor:"23,keyasint,omitempty"`
	// Shard, if not nil, makes this one pass of a job that several processes share.
	Shard *Shard `cbor:"30,keyasint,omitempty"`
	// StageOnly has the receiver leave the files of unfinished sets staged, and skip the end of the job.
	// A later job, which has the whole sets, takes those files up.
	StageOnly bool `cbor:"50,keyasint,omitempty"`
	// AllowIncomplete has Settle hold back only what has changed recently. A set that is quiet
	// but incomplete is then treated as it would be without Settle.
	AllowIncomplete bool `cbor:"51,keyasint,omitempty"`
	// Settle, unless 0, is how long a file or a whole set must have been quiet for the source to offer it.
	Settle time.Duration `cbor:"40,keyasint,omitempty"`
	// FollowEvery, unless 0, marks the job as a part of a watch. With Settle, the source offers a new state of each live log
	// so often. The receiver asks only for what has been appended to a file, and keeps no backup of a version that is merely extended.
	FollowEvery time.Duration `cbor:"120,keyasint,omitempty"`
	// Confirm makes a dry run hash each file at both ends, sync the equal ones to stable storage, and report them as
	// Confirmed.
	Confirm bool `cbor:"41,keyasint,omitempty"`
	// AllowMovedMembers, with Settle, says that members which a set lacks at the source
	// may have been moved to the destination by an earlier job.
	AllowMovedMembers bool `cbor:"42,keyasint,omitempty"`
	// RemovesSources says that the job is followed by the removal of its sources. The source first restores the names
	// of the files that an interrupted removal had set aside.
	RemovesSources bool `cbor:"43,keyasint,omitempty"`
	// MustSeeWriters says that the user has not chosen Settle. A file may then be removed only if the source can
	// detect whether a process has it open for writing.
	MustSeeWriters bool `cbor:"44,keyasint,omitempty"`
	// WillRerun says that the client runs the job again if a set changes during it. The receiver then counts that set as waiting, not failed.
	WillRerun bool `cbor:"60,keyasint,omitempty"`
	// NeedsSearch has the job end with ErrUnchecked before it replaces, deletes or confirms anything, if markers cannot show an overlap.
	NeedsSearch bool `cbor:"61,keyasint,omitempty"`
	// Backup, if not nil, has the receiver keep what it replaces or deletes.
	Backup *Backup `cbor:"24,keyasint,omitempty"`

	// NamesOnly is for a destination in which names are only looked up, removed, or made as directories. Its Begin does not make
	// a missing top. It makes no directory writable, and Remove takes with a directory the hidden files of jobs that are not known to run.
	NamesOnly bool `cbor:"-"`

	// OneFileSystem has the scan list a mount point as an empty directory, and spares those at the destination.
	OneFileSystem bool `cbor:"70,keyasint,omitempty"`
	// DeleteExcluded has Delete also remove what the Rules exclude.
	DeleteExcluded bool `cbor:"71,keyasint,omitempty"`
	Dirs           Dirs `cbor:"72,keyasint,omitempty"`
	// MissingFailsAlone lets the other operands be copied if one cannot be looked up. It also lets the Rules exclude them all.
	MissingFailsAlone bool `cbor:"73,keyasint,omitempty"`
	// NeedsParent refuses the job if the directory above the destination does not exist.
	NeedsParent bool `cbor:"74,keyasint,omitempty"`
	// FirstWins settles a path that several operands have, without a failure: a directory is taken, or else the first.
	FirstWins bool `cbor:"75,keyasint,omitempty"`
	// KeepNamedLinks copies an operand that is a symlink to a directory as a link.
	KeepNamedLinks bool `cbor:"76,keyasint,omitempty"`

	// UpdateFilesOnly has Update keep only regular files. Another kind of entry is replaced if it differs, whatever its time.
	UpdateFilesOnly bool `cbor:"140,keyasint,omitempty"`

	Skip Skip `cbor:"80,keyasint,omitzero"`
	// SizeOnly takes files of equal size for equal, unless they belong to a set. Checksum overrides it.
	SizeOnly bool `cbor:"81,keyasint,omitempty"`
	// NameSkipped asks for an event for each file that is left alone because of Skip.
	NameSkipped bool `cbor:"82,keyasint,omitempty"`
	// LinkDest has directories, placed as Backup.Dir is, in which an unchanged file is looked for and then hard-linked.
	LinkDest []string `cbor:"83,keyasint,omitempty"`

	Omit Omit `cbor:"90,keyasint,omitzero"`
	// Chmod changes the source's modes, as in "Dg+s,ug+rw,Fo-x". Chown replaces its owners and groups, as in "ann:lab" or ":lab".
	Chmod string `cbor:"91,keyasint,omitempty"`
	Chown string `cbor:"92,keyasint,omitempty"`
	// Umask is the client's. It limits the changes in Chmod that name no class of users, such as "+w".
	Umask uint32 `cbor:"93,keyasint,omitempty"`

	// Digests has the sender list each file with its SHA-256 Digest. The receiver compares contents by that, and reports each file as Summed.
	Digests bool `cbor:"130,keyasint,omitempty"`
	// FromStream says that the one operand is a stream of unknown size, and that Dest is the name of its file.
	FromStream bool `cbor:"110,keyasint,omitempty"`
	// ChecksAccess makes a dry run fail, as the job itself would, if the destination may not be written.
	ChecksAccess bool `cbor:"170,keyasint,omitempty"`
	// WasFull says that an earlier attempt has found the destination full. The receiver then tests for room before it asks for a file.
	WasFull bool `cbor:"171,keyasint,omitempty"`
}

// Backup says where a destination's old versions go.
type Backup struct {
	// Dir is relative to the destination directory, or absolute. On a server, an
	// absolute path begins at what is served.
	Dir string `cbor:"1,keyasint"`
	// UnlessExtended is for a job that removes its sources. An old version is then not kept if the new version only
	// appends to it, and each one that is kept gets a notice.
	UnlessExtended bool `cbor:"2,keyasint,omitempty"`
}

// Delta says when only the changed parts of a file are sent. Its numbers are part of the wire protocol.
type Delta uint8

// The choices.
const (
	AutoDelta Delta = iota
	AlwaysDelta
	NeverDelta
)

// Writes reports whether the job may change the destination.
func (s *Spec) Writes() bool { return s.Mode <= Sync && !s.DryRun }

// AwaitsSets reports whether an incomplete set is left for a later job.
func (s *Spec) AwaitsSets() bool { return s.Settle > 0 && !s.AllowIncomplete }

// Origin is what the sender found out about an operand. Its file identifiers let a receiver on the same host detect
// that source and destination overlap. They are valid only within their job.
type Origin struct {
	Dir bool `cbor:"1,keyasint,omitempty"`
	// Lineage identifies a directory, and then each directory above it.
	Lineage []uint64 `cbor:"2,keyasint,omitempty"`
	// Self identifies the operand's own name and, if that is a symlink, its target.
	Self []uint64 `cbor:"3,keyasint,omitempty"`
	// Notices and Partial are what the sender reports about the job's sets.
	Notices []Event `cbor:"4,keyasint,omitempty"`
	Partial bool    `cbor:"5,keyasint,omitempty"`
	// Failure, unless empty, says why the operand could not be looked up, in a job that carries on without it.
	Failure string `cbor:"70,keyasint,omitempty"`
	// Manifest is set on the first origin, in a shard's first pass.
	Manifest *Manifest `cbor:"30,keyasint,omitempty"`
	// Special says that the operand is a pipe, socket or device that the job takes.
	Special bool `cbor:"90,keyasint,omitempty"`
}

// TopName is the path under which operand i is listed.
func (s *Spec) TopName(i int, isDir bool) string {
	if isDir && s.Mode != Copy {
		return "."
	}
	return s.Operands[i].Name
}

// Check refuses a spec that no correct client sends.
func (s *Spec) Check() error {
	if s.Mode > List || len(s.Operands) == 0 || ((s.Mode != Copy || s.Selected) && len(s.Operands) > 1) ||
		(s.Delete && (s.Mode > Sync || s.StageOnly)) || s.BytesPerSecond < 0 || s.Settle < 0 || s.FollowEvery < 0 || (s.Confirm && !s.DryRun) || (s.Clean && (s.Mode != List || s.Sets != nil || s.Follow)) ||
		(s.Sets != nil && (s.Mode == Sync || s.Mode == Verify || s.Selected || s.Operands[0].Name != ".")) {
		return Violation("its request is inconsistent")
	}
	if err := s.CheckMetadata(); err != nil {
		return err
	}
	if s.FromStream && (s.Mode != Copy || len(s.Operands) > 1 || s.Recursive || s.Selected || s.Sets != nil || s.Shard != nil || s.Confirm || s.StageOnly) {
		return Violation("its request for a stream is inconsistent")
	}
	if s.Shard != nil && (!s.Writes() || s.Shard.Check() != nil) {
		return Violation("its shard is inconsistent")
	}
	if s.Backup != nil && (s.Backup.Dir == "" || len(s.Backup.Dir) > MaxPath || strings.IndexByte(s.Backup.Dir, 0) >= 0) {
		return Violation("its backup directory is malformed")
	}
	if err := s.checkLinkDest(); err != nil {
		return err
	}
	if err := s.CheckOperands(); err != nil {
		return err
	}
	return nil
}
