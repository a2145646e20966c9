package storage

import (
	"context"

	"haul/internal/job"
)

// Snapshots is for a back end that follows job.Spec.LinkDest. Without it, a job that has one is refused.
type Snapshots interface {
	// Snapshots returns one for each directory of the spec, after Begin. It is nil for the destination itself,
	// and for a directory that cannot be entered, of which Begin has given a notice.
	Snapshots() []Snapshot
	// HoldsSnapshot reports whether a directory of the destination is one of them, or leads to one.
	HoldsSnapshot(dir *Info) bool
}

// Snapshot is an earlier copy of the tree that a job writes, with the same paths. Nothing that the job does through
// it changes the contents or the metadata of its files. It is safe for concurrent use, and is closed with its WriteFS.
type Snapshot interface {
	// Stat is that of FS.
	Stat(ctx context.Context, path string) (*Info, error)
	Opener
	// MayLink reports whether a file has all the metadata that the job would give to a copy of e, and may get a further name from this job.
	MayLink(ctx context.Context, e *job.Entry, file *Info) bool
	// Link is Create, followed by all the writes, for a further name of a file. Seal leaves the metadata as it is, and writes
	// fail. The Writer and its Staged are never resumed or shortened, and no Group may hold them. Contents lends nothing of an offline file.
	// Link fails with ErrChanged if the file is no longer that version, and with ErrNoHardLinks where it must be copied instead.
	Link(ctx context.Context, e *job.Entry, file *Info) (Writer, error)
}

// MissingSnapshot is the notice for a directory of job.Spec.LinkDest that cannot be entered.
func MissingSnapshot(dir string, cause error) string {
	return "nothing is linked to " + job.Printable(dir) + " (" + cause.Error() + "); a relative directory begins at the destination"
}
