package job

// FileOperation is what is done to a spec's operands where they lie. Its numbers are part of the wire protocol.
type FileOperation uint8

// The operations.
const (
	// MatchFiles expands the wildcards in the operands.
	MatchFiles FileOperation = iota + 1
	RemoveFiles
	MoveFiles
	MakeDirs
	// CountFiles adds up the sizes in each directory.
	CountFiles
)

// FileRequest asks for an operation. The Operands, Dest, Recursive, DryRun and Itemize of a spec give the rest.
type FileRequest struct {
	Operation FileOperation `cbor:"1,keyasint"`
	// Force lets a removal or a move break a set. A removal then also passes over operands that do not exist.
	Force bool `cbor:"2,keyasint,omitempty"`
	// Parents has MakeDirs make the directories above each operand too, and accept those that exist.
	Parents bool `cbor:"3,keyasint,omitempty"`
	// Depth is how many levels below an operand CountFiles reports. If it is negative, all are reported.
	Depth int `cbor:"4,keyasint,omitempty"`
	// Expanded says that the operands' wildcards have been expanded, so that one which still has any has matched nothing.
	Expanded bool `cbor:"5,keyasint,omitempty"`
}

// FileEventType says what a FileEvent reports. Its numbers are part of the wire protocol.
type FileEventType uint8

const (
	// FileMatched names a match of the operand with the index Operand.
	FileMatched FileEventType = iota
	// FileRemoved, FileMoved and DirMade report a change, or in a dry run one that would be made. They need Spec.Itemize.
	FileRemoved
	FileMoved
	DirMade
	// FileCounted has the Size and the number of Files of an operand, or of a directory in one, with all that is below it.
	FileCounted
	// FileNotice is something that the user should know and that fails nothing.
	FileNotice
	// FileFailed names an entry that has failed alone.
	FileFailed
)

// FileEvent is one step of a FileOperation. Its strings may come from the peer, and may hold any bytes.
type FileEvent struct {
	Type FileEventType `cbor:"1,keyasint,omitempty"`
	// Path begins as the operand that the user gave. To is the new path of what has been moved.
	Path  string `cbor:"2,keyasint,omitempty"`
	To    string `cbor:"3,keyasint,omitempty"`
	Kind  Kind   `cbor:"4,keyasint,omitempty"`
	Size  int64  `cbor:"5,keyasint,omitempty"`
	Files int64  `cbor:"6,keyasint,omitempty"`
	// Detail is the text of a notice, or the cause and the remedy of a failure.
	Detail  string `cbor:"7,keyasint,omitempty"`
	Operand int    `cbor:"8,keyasint,omitempty"`
}

// FileTotals is the outcome of a FileOperation.
type FileTotals struct {
	// Files counts the entries that are no directories, and Bytes is their size.
	Files  int64 `cbor:"1,keyasint,omitempty"`
	Dirs   int64 `cbor:"2,keyasint,omitempty"`
	Bytes  int64 `cbor:"3,keyasint,omitempty"`
	Failed int64 `cbor:"4,keyasint,omitempty"`
	// Durable says that there were changes, and that they are on stable storage.
	Durable bool `cbor:"5,keyasint,omitempty"`
}

// Unnamed is the Name of an operand that is copied nowhere.
const Unnamed = "operand"
