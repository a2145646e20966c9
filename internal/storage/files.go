package storage

import (
	"context"
	"errors"

	"haul/internal/job"
	"haul/internal/ranges"
)

// Files acts on one path at a time, for servers of protocols that have no jobs, such as FTP. The
// paths are operands. The methods follow the symlinks that stay inside the back end, cannot name
// haul's hidden files, and are safe for concurrent use. A change to a name is durable on return.
//
// A path that does not exist fails with job.ErrNoSource, and an error that says that the storage is full is Fatal.
type Files interface {
	// Describe returns what a path leads to.
	Describe(ctx context.Context, path string) (*Info, error)
	// DescribeMarker describes the marker at a path, or returns nil if there is none. Describe hides
	// markers, but a client has no other way to learn that its destination lies in this back end.
	DescribeMarker(ctx context.Context, path string) *Info
	// Exists fails unless something has the name, be it a symlink that leads nowhere.
	Exists(ctx context.Context, path string) error
	// List opens a directory, which the caller closes.
	List(ctx context.Context, dir string) (Listing, error)

	// Download opens a regular file, which the caller closes.
	Download(ctx context.Context, path string) (*Download, error)
	// Upload begins to write a file. It changes nothing that a client can see unless it writes in place.
	Upload(ctx context.Context, path string, spec UploadSpec) (Upload, error)
	// BeingReplaced reports whether a stream has begun to replace a file, and has not
	// finished. Its client would take that file's size for the place to resume at.
	BeingReplaced(ctx context.Context, path string, file *Info) bool

	// MakeDir makes one directory.
	MakeDir(ctx context.Context, path string) error
	// RemoveFile removes a name that is no directory, and what an interrupted upload to it has left.
	RemoveFile(ctx context.Context, path string) error
	// RemoveDir removes a directory that is empty but for abandoned staged files.
	RemoveDir(ctx context.Context, path string) error
	// Rename moves a name, over a file that has the new one.
	Rename(ctx context.Context, from, to string) error
	// Chmod returns the mode that it has set. A file gets setuid and setgid bits only if privileged.
	Chmod(ctx context.Context, path string, mode uint32, privileged bool) (uint32, error)
	// SetModTime sets the time of what a path leads to.
	SetModTime(ctx context.Context, path string, t job.Time) error
}

// Listing is a directory that is open for reading.
type Listing interface {
	// Each visits all but hidden files, devices, sockets and pipes, with the name as the Path. A symlink shows as
	// what it leads to, and keeps its Target, unless that is missing, outside the back end or above the link.
	Each(visit func(*Info) error) error
	Close()
}

// Download is one version of a regular file, open for reading.
type Download struct {
	Reader
	Size int64
	Requests
}

// ReadBatch implements BatchReader, which the embedded interface would hide.
func (d *Download) ReadBatch(parts [][]byte, offset int64) error {
	return ReadBatch(d.Reader, parts, offset)
}

// Requests describes the reads or writes that suit one file.
type Requests struct {
	// InFlight is how many there should be at once. It is at least 1.
	InFlight int
	// Bytes is their size and alignment, or 0 if the storage has no preference.
	Bytes int
}

// Upload is a file that a client of another protocol writes, staged or in place. It ends in Close, after Publish or without.
type Upload interface {
	// Offset is where in the file a stream continues.
	Offset() int64
	// OldSize is the size of the file that had the name when the upload began, or 0.
	OldSize() int64
	// Requests says how WriteBatch is best called.
	Requests() Requests
	// WriteBatch stores a range, in any order. It is safe for concurrent use, also with one call of Checkpoint.
	BatchWriter
	// Checkpoint syncs the data, and returns what a later upload can then count on.
	Checkpoint() (kept ranges.Set, err error)
	// Publish checks that no byte is missing, and makes the file durable under its
	// name. Before it replaces a file it calls confirm, and gives up if that fails.
	Publish(confirm func() error) error
	// Close leaves an upload that was not published where its client will look for it, unless
	// failure says that the storage is full. It returns what a restart can count on.
	Close(failure error) (kept ranges.Set)
}

// UploadKind says what an upload does to the file that is there.
type UploadKind uint8

// Where an upload to the name is unfinished, all kinds but UploadReplace continue that one or are refused.
const (
	// UploadReplace stages a new version.
	UploadReplace UploadKind = iota
	// UploadRestart sends what Have lacks. A stream may continue the file itself.
	UploadRestart
	// UploadAppend writes behind the file's end.
	UploadAppend
	// UploadPatch writes into the file from the end of Have on, and makes the file if it is missing.
	UploadPatch
)

// UploadSpec is what a client has asked for.
type UploadSpec struct {
	Kind UploadKind
	// Have is what the client believes to be stored already.
	Have ranges.Set
	// Size is the least that the file must have in the end.
	Size int64
	// Stream says that the data comes in order, from a client that resumes at the size of the file.
	Stream bool
	// Client names the only one who may continue the upload if it is interrupted.
	Client string
	// Privileged lets a file that is written in place keep its setuid and setgid bits.
	Privileged bool
}

// These are the refusals of an upload that a client can do something about.
var (
	ErrCannotResume = errors.New("the upload cannot be resumed")
	ErrBusy         = errors.New("another upload is appending to the file; try again when that has ended")
)
