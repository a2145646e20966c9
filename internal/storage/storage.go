// Package storage says what haul needs of a place that holds files. Each kind of
// place, such as a POSIX file system or an FTP server, is a back end that implements
// these interfaces. Their comments are the contract, and package storagetest checks it.
//
// A file reaches its name in four steps, so that a final name never holds a part of a file:
//
//	Create  begins a new version under a hidden name
//	Seal    ends the writing, and sets the metadata
//	Stage   makes the hidden file durable
//	Commit  gives it the final name, durably
//
// Paths are relative to the top of a tree, and pass job.ValidPath.
//
// An error concerns one file, and the job carries on with the others, unless IsFatal
// reports it. An error that a user will read is a *job.Error with a cause and a remedy.
//
// A call that reads, or that writes data, returns when its context ends. A call that gives or
// removes a name is carried out even then, since an interrupted job still has to leave the tree
// in order. The back end limits those waits by itself.
package storage

import (
	"context"
	"io"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
)

// Caps states what a back end can do, and how it is best used.
type Caps struct {
	// IO is how many reads or writes should be in flight at once. It is at least 1.
	IO int
	// Request is the size and the alignment of the reads or writes that suit it best, or 0 if it has no preference.
	Request int
	// Metadata is the same as IO for lookups, and for making and removing names.
	Metadata int
	// Lookups, unless 0, is a higher number that suits lookups alone.
	Lookups int
	// Durable says that all which has been committed or synced is on stable storage.
	// It becomes false during a job if the storage turns out to be unable to sync.
	Durable bool
	// SlowOpen says that opening a file costs a transfer, so that callers should open few.
	SlowOpen bool
	// Streaming is set by a back end without random access. See Downloader and Uploader.
	Streaming job.Streaming
}

// FS is a tree that can be read. Its methods are safe for concurrent use.
// None of them follows a symlink, and List shows none of haul's own hidden files.
type FS interface {
	// Caps may be called often, and must be cheap.
	Caps() Caps
	// Stat describes what is at a path. It returns nil and no error if nothing is there.
	Stat(ctx context.Context, path string) (*Info, error)
	// List calls each with every name in a directory, in any order. It returns the first
	// error of each as it is. If it returns nil, no name has been left out.
	List(ctx context.Context, dir string, each func(name string) error) error
	Opener
}

// Opener opens the files that it has described.
type Opener interface {
	// Open opens that version of a file. If the file has changed since, Open or a read fails with ErrChanged.
	// If it has gone, a destination may give another error. Once ctx has ended, a read may fail rather than wait.
	Open(ctx context.Context, file *Info) (Reader, error)
}

// WriteFS is the tree that one job writes or compares. Where it sets metadata, it leaves out what job.Spec.Omit names. Its methods are safe for
// concurrent use, except that Begin and Close run alone, and that calls of Stage,
// Commit and Sync do not overlap each other.
type WriteFS interface {
	FS
	// Begin comes before all other calls. It finds the top of the tree, or makes it if the job
	// writes. The back end calls notice, once for each kind, to report metadata that it cannot keep.
	Begin(ctx context.Context, origins []job.Origin, notice func(path, text string)) error
	// Optional returns the further abilities of the back end.
	Optional() Optional

	// Mkdir makes e a directory that the job can write to, and reports whether the directory
	// is new. Old is what Stat has found under that name, or nil. A file there is removed.
	Mkdir(ctx context.Context, e *job.Entry, old *Info) (made bool, err error)
	// FinishDir gives a directory the metadata of e, once nothing more will change in it.
	// That is durable after the next Sync, and so are the names in the directory.
	FinishDir(ctx context.Context, e *job.Entry) error
	// SetMeta gives the metadata of e to a file or symlink whose contents are right already.
	// With touch it sets the time even if that is right, which renews Info.ChangeTime.
	SetMeta(ctx context.Context, e *job.Entry, old *Info, touch bool) error
	// Remove removes a file, a symlink or an empty directory. A name that is gone already is no error.
	Remove(ctx context.Context, path string, kind job.Kind) error

	// Create begins a new version of a file or symlink. The caller must not change e while it has the Writer.
	Create(ctx context.Context, e *job.Entry) (Writer, error)
	// Stage takes over sealed files and makes them durable under their hidden names. It returns a
	// Staged and an error for each. A file with an error needs no further call.
	Stage(ctx context.Context, files []Writer) ([]Staged, []error)
	// Commit gives staged files their final names, durably, and returns an error for each. A name passes
	// from the old version to the new in one step. An empty directory is replaced, and any other
	// directory fails the file with ErrDirInTheWay. A file with an error needs no further call.
	Commit(ctx context.Context, files []Staged) []error
	// Discard removes a staged file. If it cannot, the file is left for the next job to remove.
	Discard(ctx context.Context, file Staged)

	// SyncDir makes the names in a directory durable, at the latest when Sync next returns.
	SyncDir(ctx context.Context, dir string) error
	// Sync completes what SyncDir and FinishDir have begun.
	Sync(ctx context.Context) error
	// Close releases the tree, after all its Readers and Writers have ended.
	Close()
}

// Reader reads one version of a file. It is safe for concurrent use.
type Reader interface {
	// ReadAt fills p, which must lie within the file. It fails with ErrChanged if the file
	// is no longer that version, so all that it has returned is of one version.
	io.ReaderAt
	// DataIn returns the parts of a range that hold data. They may include holes.
	DataIn(ranges.Range) (ranges.Set, error)
	io.Closer
}

// Writer is a new version of a file or symlink, under a hidden name. Its life ends
// in WriteFS.Stage, Discard or KeepForResume.
type Writer interface {
	// WriteAt takes the parts of the file in any order. It is safe for concurrent use, also with Discard.
	io.WriterAt
	// Zero is WriteAt for a range of zeros, which may become a hole.
	Zero(ranges.Range) error
	// CopyFrom is WriteAt for bytes that have just been read from the same offset
	// of the old version. The back end may share their blocks instead of writing them.
	CopyFrom(old Reader, p []byte, offset int64) error
	// Checkpoint makes what has been written so far outlast a crash, for Resumer.Resume.
	Checkpoint() error
	// Open reads what has been written.
	Open() (Reader, error)
	// Contents lends the whole file to use, after the last write. It does not call use if it cannot read the file.
	Contents(use func(fileset.Contents))
	// ID returns the Info.ID that the file will have under its final name, or zero if the storage does not tell.
	ID() FileID
	// Seal sets the metadata, after the last write.
	Seal() error
	// Discard removes the file. Later writes fail.
	Discard()
	// KeepForResume is Discard, except that it leaves the file for a later job if that is worth resuming.
	KeepForResume()
}

// Staged is a complete and durable file under a hidden name. It holds no resources,
// so that any number can wait. Its life ends in Commit, Discard or Resumer.KeepForResume.
type Staged struct {
	// Path is the final path. Name is the hidden name, in the same directory.
	Path, Name string
}

// HiddenPath is the path under which Stat and Tree find the file until it is committed.
func (s Staged) HiddenPath() string {
	dir, _ := job.Split(s.Path)
	return job.Join(dir, s.Name)
}

// Publish stages and commits sealed files, and returns an error for each.
func Publish(ctx context.Context, fs WriteFS, files []Writer) []error {
	staged, errs := fs.Stage(ctx, files)
	var ready []Staged
	var places []int
	for i, err := range errs {
		if err == nil {
			ready = append(ready, staged[i])
			places = append(places, i)
		}
	}
	for i, err := range fs.Commit(ctx, ready) {
		errs[places[i]] = err
	}
	return errs
}
