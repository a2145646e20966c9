package storage

import (
	"context"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
)

// Optional holds the abilities that a WriteFS may lack. A field is nil if it lacks that
// one, and the comment on each type says what a job then does. The rules of WriteFS on
// concurrent use apply to them too.
type Optional struct {
	Resumer    Resumer
	Linker     Linker
	Prober     Prober
	TimeSetter TimeSetter
	Refresher  Refresher
	TopChecker TopChecker
	TopRemover TopRemover
	Space      Space
	Backups    Backups
	Snapshots  Snapshots
	Marker     Marker
	Confirmer  Confirmer
	Swapper    Swapper
	Shelf      Shelf
	Locker     Locker
	Grouper    Grouper
	Cloner     Cloner
	Owners     Owners
	Specials   Specials
	Itemizer   Itemizer
	// Originals is what an OriginalsUser has been given. Without it, files are looked into where they lie.
	Originals Originals
}

// SameName asks the Prober, if there is one.
func (o Optional) SameName(ctx context.Context, dir, a, b string) (bool, error) {
	if o.Prober == nil {
		return a == b, nil
	}
	return o.Prober.SameName(ctx, dir, a, b)
}

// TimeResolution asks the Prober, if there is one.
func (o Optional) TimeResolution(ctx context.Context, file *Info) time.Duration {
	if o.Prober == nil {
		return time.Nanosecond
	}
	return o.Prober.TimeResolution(ctx, file)
}

// Resumer keeps the hidden files of a job that was cut, its leftovers, for the next job.
// It never harms those of a job that may be running. Without it, each file is sent whole.
type Resumer interface {
	// FindLeftovers notes the leftovers in a directory, and removes those that no job can use.
	// It is called for each directory that existed before the job, ahead of its files.
	FindLeftovers(ctx context.Context, dir string)
	// Resume is Create for a file that has a leftover of the same size and time. It returns nil if
	// there is none. The ranges may be right already, and the caller must check them. The Writer is a Resumed,
	// unless it is an Uploader.
	Resume(ctx context.Context, e *job.Entry) (Writer, ranges.Set)
	// StagedByLiveJob reports whether a job that is known to run has a hidden file for an entry's name.
	StagedByLiveJob(ctx context.Context, e *job.Entry) bool
	// KeepForResume turns a staged file of some size into a leftover.
	KeepForResume(ctx context.Context, file Staged, size int64)
	// DropLeftoversOf removes the leftovers of an entry that is now in place.
	DropLeftoversOf(ctx context.Context, e *job.Entry)
	// KeepLeftoversOf saves the leftovers of an entry that has failed from DropLeftovers.
	KeepLeftoversOf(e *job.Entry)
	// DropLeftovers removes the leftovers that no entry has claimed, in the directories that the job covers whole.
	DropLeftovers(ctx context.Context, covers func(dir string) bool)
	// EndStaging says that the job will create no more files. It runs alone, before any FinishDir.
	EndStaging(ctx context.Context)
	// ReportLeftovers gives a notice for the leftovers that stay. It follows EndStaging in a job that has succeeded.
	ReportLeftovers(ctx context.Context, covers func(dir string) bool)
}

// Resumed is a Writer for which an earlier job has left data.
type Resumed interface {
	// OpenKept reads that data, which may lie in a file of the other job's.
	OpenKept() (Reader, error)
	// Keep takes in a part that has been read from there and found right.
	Keep(kept Reader, p []byte, offset int64) error
	// Synced is for a source that cannot check the data. It returns the ranges that the
	// other job is known to have made durable, and the Writer forgets that it may hold more.
	Synced(ctx context.Context) ranges.Set
}

// Linker makes hard links. Without it, each name of a file is sent as a file of its own.
type Linker interface {
	// Link makes e.Path another name of the file at e.LinkTo, in place of what has that name.
	// That is durable after SyncDir. It fails with ErrNoHardLinks where the file must be copied instead.
	Link(ctx context.Context, e *job.Entry) error
}

// Cloner makes files that share their blocks with those of a source in this process. Without it, the data is read and written.
type Cloner interface {
	// Clone is Create, followed by all the writes, for the version of a file that the source has described. It returns nil,
	// and leaves nothing behind, if the storage cannot share those blocks, if the file has changed, or if anything else fails.
	// The caller then copies the file, which reports what is wrong.
	Clone(ctx context.Context, e *job.Entry, source Opener, file *Info) Writer
}

// TimesNotKept is the resolution of storage that does not let times be set.
const TimesNotKept time.Duration = 0

// Prober tells how exactly storage keeps names and times. Without it, both count as exact.
type Prober interface {
	// SameName reports whether two names in a directory lead to one file, as they
	// do on storage that folds letter case. Neither name need exist.
	SameName(ctx context.Context, dir, a, b string) (bool, error)
	// TimeResolution is the unit to which the storage that holds a file rounds times.
	TimeResolution(ctx context.Context, file *Info) time.Duration
}

// Itemizer tells what a job changes, or in a dry run would change. Without it, only modes and times are compared, and exactly.
type Itemizer interface {
	// MetaChanges returns what SetMeta or FinishDir would change about old, which is of e's kind. It leaves
	// out what the job may not set, and what cannot be read. It changes nothing itself.
	MetaChanges(ctx context.Context, e *job.Entry, old *Info) job.Changes
	// TopIsNew reports whether Begin found the top missing.
	TopIsNew() bool
}

// TimeSetter is for a back end whose SetMeta would drop metadata that Stat does not describe.
type TimeSetter interface {
	// SetTime gives a file a modification time, and changes nothing else about it.
	SetTime(ctx context.Context, path string, t job.Time) error
}

// Refresher is for a back end whose Stat answers from earlier listings.
type Refresher interface {
	// Refresh makes Stat show what other programs have done to some paths.
	Refresh(ctx context.Context, paths []string) error
}

// TopChecker is for a tree that another program can rename while the job writes to it.
type TopChecker interface {
	// CheckTop fails if the job's files are not where the user will look for them.
	// It is called about once a second, and with final at the end of the job.
	CheckTop(ctx context.Context, final bool) error
}

// Space shares out the last free space. Without it, a file is known not to fit only once it has been sent.
type Space interface {
	// WhenFull names a function for a write to call when there is no room. That function waits for
	// the files that are about to replace others, and reports whether there were any.
	WhenFull(awaitRoom func() bool)
	// CheckRoom returns an error if a file cannot fit now. It is slow, and meant for storage that has proved full.
	CheckRoom(ctx context.Context, e *job.Entry) error
	// UseHolder names one more source of room, which Create, Mkdir, CheckRoom and writes ask when there is none.
	UseHolder(RoomHolder)
	// Shorten cuts a staged file down to a size. It may then be kept for a rerun, and never be committed.
	Shorten(ctx context.Context, file Staged, size int64) error
}

// RoomHolder has staged files that the job will not commit, and keeps for a rerun. It is safe for concurrent use.
type RoomHolder interface {
	// Offers returns how much room it would give up for a file.
	Offers(path string) int64
	// GiveUp frees so much room, if it has that.
	GiveUp(amount int64)
}

// Backups is for a back end that follows job.Spec.Backup: its Commit, Link and Remove keep the old version.
type Backups interface {
	// BackUp keeps a file that is about to lose its name in some other way.
	BackUp(ctx context.Context, path string) error
	// HoldsBackups reports whether a directory is the backup directory, or leads to it.
	HoldsBackups(dir *Info) bool
	// MarkBackups makes a marker for a backup directory outside the tree. It returns
	// nil if there is no such directory, or if the marker cannot be made.
	MarkBackups(ctx context.Context) *BackupMarker
}

// BackupMarker is a marker in a backup directory, or above one that is yet to be made.
type BackupMarker struct {
	Name string
	// Above says that the marker is not in the backup directory itself.
	Above bool
	// Remove takes the marker away.
	Remove func()
}

// Marker makes markers: empty hidden directories that a Searcher looks for in the source, to
// find out whether the two overlap. Without it, a job assumes that they do not.
type Marker interface {
	// Mark makes a marker in a directory, and returns its name and a sample of the other names there.
	Mark(ctx context.Context, dir string) (job.Marker, error)
	// Unmark removes a marker, or leaves that to a later job.
	Unmark(ctx context.Context, dir, name string)
	// HasNames reports whether a directory has all of these names, hidden or not.
	HasNames(ctx context.Context, dir string, names []string) bool
	// LocalName is the name that an entry at the top takes in the tree. It differs only if the job renames its one file.
	LocalName(name string) string
}

// Confirmer vouches for copies. Without it, a job cannot remove its sources.
type Confirmer interface {
	// Confirm makes a file that was found equal to the source's durable, with the names that
	// lead to it. It fails if the file has changed since, or if it is the source's file itself.
	Confirm(ctx context.Context, e *job.Entry, file *Info) error
}

// Swapper lets a group of files be replaced together. Without it, the root of a set is published like any file.
type Swapper interface {
	// Withdraw moves a file from its final name to a hidden one. That is durable after SyncDir.
	// If the job dies, the next one removes the file.
	Withdraw(ctx context.Context, path string) (Staged, error)
	// Tree opens the tree as a program that reads it would see it. The caller closes it before the WriteFS.
	Tree(ctx context.Context) Tree
}

// Shelf hides a file in such a way that no job removes it, even if this one dies. Without it, a root that
// only the destination has stands while its members are replaced. Each change is durable after SyncDir.
type Shelf interface {
	// Shelve moves a file from its final name to its HiddenPath.
	Shelve(ctx context.Context, path string) error
	// Unshelve moves it back. If the name has been taken meanwhile, the file gets it with a suffix.
	Unshelve(ctx context.Context, path string) error
	// Shelved returns the final names of the files that this job has shelved, or has come across in FindLeftovers.
	Shelved() []string
	HiddenPath(path string) string
}

// Tree is a tree as the readers of set formats see it. It follows the symlinks that stay inside.
type Tree interface {
	fileset.Tree
	// Lstat describes a name without following it. It fails with fs.ErrNotExist if nothing is there.
	Lstat(path string) (*Info, error)
	Close()
}

// TopRemover takes back the directories that Begin has made.
type TopRemover interface {
	// RemoveUnusedTop removes the top and those above it, as far as this job has made them and they are empty. Only Close may follow it.
	RemoveUnusedTop(ctx context.Context)
}
