package job

// Skip names the files that the receiver leaves alone. Such a file is not copied, and what the
// destination has under its name is not deleted.
type Skip struct {
	// Existing skips what the destination has already, and Missing skips what it lacks, directories included.
	Existing bool `cbor:"1,keyasint,omitempty"`
	Missing  bool `cbor:"2,keyasint,omitempty"`
	// SmallerThan and LargerThan skip regular files by their size in bytes. Nil is no upper limit.
	SmallerThan int64  `cbor:"3,keyasint,omitempty"`
	LargerThan  *int64 `cbor:"4,keyasint,omitempty"`
}

// Omit names what a job leaves out, of all that it keeps by default.
type Omit struct {
	// Modes leaves the mode of an existing entry as it is. A new entry gets the source's mode,
	// less what the receiver's umask or the directory's default ACL takes away.
	Modes bool `cbor:"1,keyasint,omitempty"`
	// Times sets no modification times. DirTimes and LinkTimes set none on directories and on symlinks.
	Times     bool `cbor:"2,keyasint,omitempty"`
	DirTimes  bool `cbor:"3,keyasint,omitempty"`
	LinkTimes bool `cbor:"4,keyasint,omitempty"`
	// Symlinks skips each symlink, with a notice.
	Symlinks bool `cbor:"5,keyasint,omitempty"`
	// HardLinks copies each name of a file as a file of its own.
	HardLinks bool `cbor:"6,keyasint,omitempty"`
	// Forbidden leaves out, without a notice, the owners, groups and attributes that the receiver has no right to set.
	// It also skips a special file that the user has named and the job does not make, which would otherwise fail.
	Forbidden bool `cbor:"7,keyasint,omitempty"`
}

// Dirs says what a job that is not recursive does with a directory among its operands.
type Dirs uint8

// The choices. Their numbers are part of the wire protocol.
const (
	// RefuseDirs refuses the job.
	RefuseDirs Dirs = iota
	// SkipDirs skips the directory, with a notice.
	SkipDirs
	// ShallowDirs copies the directory without what it holds. An operand that stands for
	// its contents gives the entries directly in it.
	ShallowDirs
)
