package client

import (
	"io"
	"time"

	"haul/internal/job"
	"haul/internal/run"
)

const (
	// MaxLanes is the most connections that carry one job's data.
	MaxLanes = run.MaxLanes
	// DefaultRetryFor is how long a job that has started waits for its server to come back.
	DefaultRetryFor = run.DefaultRetryFor
	// DefaultSettle is the Settle of a watch that names none.
	DefaultSettle = run.DefaultSettle
)

// Options adjust a job. The zero value copies encrypted, verified and flushed,
// and tunes itself.
type Options struct {
	Credentials
	SSH SSHOptions

	// Recursive lets Copy take directories, and List descend into them.
	Recursive bool
	// Follow copies what symlinks point to instead of the links.
	Follow bool
	// Rules choose entries. The first match wins.
	Rules []Rule
	// FilesFrom, if not nil, lists the paths to take from the one source
	// directory: one a line, or ended by NULs if From0 is set.
	FilesFrom io.Reader
	From0     bool
	Preserve  Preserve
	// AllowPrivileged lets this host, or one reached through ssh, set owners, setuid and
	// setgid bits and privileged attributes when it receives.
	AllowPrivileged bool
	// OneFileSystem does not descend into other file systems.
	OneFileSystem bool

	Skip Skip
	// SizeOnly takes files of equal size for equal, unless they belong to a set or Checksum is set.
	// IgnoreTimes never takes an equal time as proof of equal contents. Without SizeOnly it is Checksum.
	SizeOnly, IgnoreTimes bool
	// LinkDest has earlier copies, each relative to the destination or absolute. A file that is unchanged
	// in one of them becomes a hard link to it, and is not sent.
	LinkDest []string

	Omit Omit
	// Chmod changes the source's modes, as in "Dg+s,ug+rw,Fo-x". Chown replaces its owners and groups, as in "ann:lab" or ":lab".
	Chmod, Chown string

	// Sets makes the sources of Copy and Sum the roots of many-file sets. Each is
	// taken with exactly its members, or not at all.
	Sets bool
	// Base is the directory, at the roots' end, that holds the sets and relative
	// to which their layout is kept. Empty is each root's own.
	Base string
	// Members takes only those with these numbers, such as "0-15,40".
	Members string
	// AllowIncomplete takes what there is of a set that lacks members.
	AllowIncomplete bool

	// Delete makes Sync remove what the source lacks.
	Delete bool
	// DeleteExcluded implies Delete, and also removes what the Rules exclude.
	DeleteExcluded bool
	// MaxDelete, if not nil, is the most files that Delete may remove. It
	// replaces the guards against an empty source and a mass deletion.
	MaxDelete *int64
	DryRun    bool
	// Checksum compares files of equal size by content instead of by time.
	Checksum bool
	// Update keeps files that are newer at the destination.
	Update  bool
	NoFsync bool

	// Settle, unless 0, has Copy and Sync take a file only if it has not changed for so long, and a
	// set only if it is complete and none of it has. The rest counts as Waiting: it is
	// no failure, and what the destination has of it stays.
	Settle time.Duration
	// Watch has Sync make a pass whenever more has settled, each with a Passed event, and with
	// DefaultSettle unless another is given. It also keeps live logs current, which never settle.
	// It returns the total when its context ends, or a whole pass fails.
	Watch bool
	// RemoveSourceFiles has Copy and Sync end with what RemoveSynced does. With Watch, it needs a Settle
	// on storage that does not show which files are open for writing.
	RemoveSourceFiles bool
	// BackupDir, unless empty, keeps each file that the job replaces or deletes, under its own path. It is
	// relative to the destination, or absolute. A job that is Draining has haul-backup/DATE by default,
	// and does not keep a file that its new version begins with.
	BackupDir string
	// Overwrite has a job that is Draining keep no old versions.
	Overwrite bool
	// Draining says that files are removed from the source once they are copied, which RemoveSourceFiles
	// implies. It implies Checksum. With Settle, a set is then complete also if the destination has the members that the source lacks.
	Draining bool

	// Relay sends the data of a job between two servers through this host, for where neither can dial the other.
	Relay bool
	// Clear sends file data unencrypted, if the server allows it.
	Clear bool
	// Transport is "rdma", "rdma-ud", "tcp", "quic" or "udp", and the job fails if that
	// cannot work. Empty takes the best that does.
	Transport string
	// RDMADevice is DEVICE or DEVICE:PORT. Empty takes the one on the route to the server.
	RDMADevice string
	// RDMATrafficClass (0 to 255) and RDMAServiceLevel (0 to 15) mark the RDMA packets that this host and the far end
	// of ssh send. Nil follows each host's RoCE configuration.
	RDMATrafficClass, RDMAServiceLevel *int
	// Via has further addresses of the server, as HOST or HOST:PORT, and Bind addresses
	// of this host to send from. They are paired in order if there are as many of
	// each, counting the location's, and else each with each. Data is striped over all.
	Via, Bind []string
	// RetryFor is how long a job that has started goes on trying to reconnect, and any request
	// waits for a busy server. Zero is DefaultRetryFor, and a negative value is not at all.
	RetryFor time.Duration
	// Delta says when only the changed parts of a large file are sent.
	Delta Delta
	// Compress uses zstd where the data shrinks and the processor keeps up.
	Compress bool
	// Lanes fixes the number of connections or queue pairs. Zero tunes it.
	Lanes int
	// BytesPerSecond caps the rate of file data. Zero is no cap.
	BytesPerSecond int64
	// Shard, if not nil, makes this one of several processes that share the job.
	Shard *Shard

	// OnEvent is called for each event, by one goroutine at a time. The job
	// waits for it.
	OnEvent func(Event)
	// FailedList, Manifest and LogFile name files on this host, which docs/records.md describes. FailedList gets the
	// paths that failed, for FilesFrom. Manifest gets each file's SHA-256 checksum, for CheckSums. LogFile is appended to.
	FailedList, Manifest, LogFile string
	// Itemize asks for Copied, Updated, Deleted and Removed events, which a dry run always has.
	Itemize bool
}

// Credentials say what a client logs in with: a token, a password or a certificate.
type Credentials struct {
	// TokenFiles and Tokens hold tokens, one line a server. If both are empty,
	// the user's default token file is read.
	TokenFiles []string
	Tokens     []string
	// PasswordFile, whose first line counts, is preferred to Password.
	Password, PasswordFile string
	// AskPassword, if not nil, is called when a location names a user and there is neither password nor token.
	AskPassword func(user string) (string, error)
	// CertFile and KeyFile are a client certificate in PEM form. KeyFile may be empty if CertFile has both.
	CertFile, KeyFile string
	// CAFile replaces the system's root certificates. A login by token pins its server's key, and needs neither.
	CAFile string
}

// SSHOptions say how haul is started through ssh. The zero value runs `ssh HOST haul`.
type SSHOptions struct {
	// Shell is the program that logs in, with its arguments. Spaces separate them, and
	// quotes keep them together, as in rsync's -e. No shell reads it. Empty is "ssh".
	Shell string
	// RemoteHaul is the path of haul on the far host. Empty looks in its PATH, and then in ~/.local/bin.
	RemoteHaul string
	// Ports, as A-B or A, are those on which the far end may take lanes. Empty is any.
	Ports string
	// Stderr, unless nil, gets what ssh and the far host say, with control characters spelt out.
	Stderr io.Writer
}

// Rule is one include or exclude pattern, in rsync's syntax.
type Rule struct {
	Include bool
	Pattern string
	Side    Side
}

// Side says at which end of a job a Rule applies.
type Side uint8

// The sides.
const (
	// BothSides keeps what a Rule excludes from being copied and, unless DeleteExcluded is set, from being deleted.
	BothSides Side = iota
	// SourceSide decides only what is copied, as rsync's hide and show rules do.
	SourceSide
	// DestSide decides only what Delete may remove, as rsync's protect and risk rules do.
	DestSide
)

// Preserve chooses the optional metadata that a job carries. NumericIDs matches users and groups by number instead of by name.
type Preserve struct {
	Owner, Group, NumericIDs, Xattrs, ACLs bool
	// Specials makes named pipes and sockets. Devices makes device files, which needs AllowPrivileged.
	Specials, Devices bool
}

// Skip names the files that a job leaves alone. Such a file is not copied, and what the
// destination has under its name is not deleted.
type Skip struct {
	// Existing skips what the destination has already, and Missing skips what it lacks, directories included.
	Existing, Missing bool
	// SmallerThan and LargerThan skip regular files by their size in bytes. Nil is no upper limit.
	SmallerThan int64
	LargerThan  *int64
}

// Omit names what a job leaves out, of all that it keeps by default.
type Omit struct {
	// Modes leaves the mode of an existing entry as it is. A new entry gets the source's mode,
	// less what the receiver's umask or the directory's default ACL takes away.
	Modes bool
	// Times sets no modification times. DirTimes and LinkTimes set none on directories and on symlinks.
	Times, DirTimes, LinkTimes bool
	// Symlinks skips each symlink, with a notice.
	Symlinks bool
	// HardLinks copies each name of a file as a file of its own.
	HardLinks bool
	// Forbidden leaves out, without a notice, the owners, groups and attributes that the receiver has no right to set.
	// It also skips a special file among the sources that the job does not make, which would otherwise fail.
	Forbidden bool
}

// Delta says when only the changed parts of a file are sent.
type Delta uint8

// The choices of Delta.
const (
	AutoDelta   = Delta(job.AutoDelta) // It goes by the link, the storage and a sample of the file.
	AlwaysDelta = Delta(job.AlwaysDelta)
	NeverDelta  = Delta(job.NeverDelta)
)

// Shard makes a Copy or a Sync one of Count that share the work. They must have the same
// source, options and Job, and destinations that are one directory. Each succeeds
// only once the whole job is published. If a shard is missing, and none has been
// at work for Options.RetryFor, the others return ErrPartial, and it can be run alone.
type Shard struct {
	// Index counts from 0.
	Index, Count int
	Job          string
}
