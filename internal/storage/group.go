package storage

import (
	"context"

	"haul/internal/job"
	"haul/internal/ranges"
)

// Grouper lets several processes, on any hosts, write one job together. Without it, a job cannot have shards.
type Grouper interface {
	// Join makes this process a member of a group, which the first member creates. A group is known by its name
	// and by the names that the job writes in the top. Join comes right after Begin, and at most once.
	//
	// A member carries on the work of earlier members that had its number, and may resume their files.
	Join(ctx context.Context, group string, number int, role Role) (Group, error)
}

// Role is what a member does in its group.
type Role int

const (
	// Contributor writes files for the finisher, and removes nothing that any group has left. A failure
	// to sync a directory is fatal to it, since the finisher would find the names in place and trust them.
	Contributor Role = iota
	// Finisher takes those files, and clears up.
	Finisher
)

// Group is one member's view of a hidden place where processes meet. It is closed before its WriteFS.
//
// A job that is in no group removes the groups without a live member that wrote the same names.
// It treats their files as leftovers, and never harms those of a group with a live member.
type Group interface {
	Records
	Members
	SharedFiles
	// Groups returns the names of all groups that write the same names in the top, as far as they can be listed.
	Groups(ctx context.Context) []string
	// Remove removes the group with all its records, and the others of Groups that have no live member.
	Remove(ctx context.Context) error
	// Close leaves the group, if this member has not done so.
	Close()
}

// Records are small files that all members see at once. The caller chooses their names, which have only letters, digits
// and hyphens, and do not begin with "here-", "draft-" or "split-". The methods are safe for concurrent use.
//
// Once the group has been removed, List and Read find nothing, and the others do nothing and return no error.
type Records interface {
	// List returns the names of the records and of the members. It may include others that the caller must ignore.
	List(ctx context.Context) ([]string, error)
	// Read returns a record, or nil if it cannot be read.
	Read(ctx context.Context, name string) []byte
	// Create makes a record unless the name is taken, and reports whether it did. Of several members only one succeeds.
	// A reader may find the record empty at first. On full storage it stays empty, which is no error.
	Create(ctx context.Context, name string, contents []byte) (made bool, err error)
	// Replace makes a record appear whole, in place of any with that name. It is durable after Sync.
	// It fails with a NoRoomError on full storage.
	Replace(ctx context.Context, name string, contents []byte) error
	// Overwrite is a cheap Replace for records of one length, which a reader may find mixed.
	Overwrite(ctx context.Context, name string, contents []byte) error
	// Sync makes the names of the records durable.
	Sync(ctx context.Context) error
}

// Members tells who is in a group. Each member has a name that Records.List returns until it leaves, even if it dies.
type Members interface {
	// Self returns the name of this member.
	Self() string
	// Member describes the member that has or had a name. It is cheap, and false for any other name.
	Member(name string) (Member, bool)
	// HasDied asks the storage whether a listed member is known to be dead. That may show for a member on another host.
	HasDied(ctx context.Context, name string) bool
	// KeepAlive shows other hosts that this member runs. It is called about once a minute, and may overlap other calls.
	KeepAlive(ctx context.Context)
	// Inherit lets this member remove all that some earlier ones have staged, and those that had its number.
	Inherit(names []string)
	// Leave removes this member's name.
	Leave()
}

// Member describes a member of a group.
type Member struct {
	Number int
	// Dead says that its process ran on this host, and has ended.
	Dead bool
}

// SharedFiles are the hidden files that contributors leave to the finisher. Each belongs to one version of an entry,
// by its path, size, ModTime and ChangeStamp, and outlasts the group that wrote it. The methods are safe for concurrent use.
type SharedFiles interface {
	// Hold leaves a staged file to the finisher.
	Hold(ctx context.Context, file Staged, e *job.Entry) error
	// Holds reports whether a member has left this version whole, and nothing has written to it since.
	Holds(ctx context.Context, e *job.Entry) bool
	// Key is equal for one version of one path in all members.
	Key(e *job.Entry) string
	// OpenPart opens the file that all members write for an entry, in order to write the entry's Part.
	OpenPart(ctx context.Context, e *job.Entry) (Part, error)
	// Take returns a file that is ready to be sealed, or nil if it cannot be had. The name is a Part.Name that the
	// caller knows to be complete, or empty for the file that Hold has left. Take refuses any other name.
	Take(ctx context.Context, e *job.Entry, name string) Writer
	// AbandonRest says that the files which have not been taken may be removed like leftovers.
	AbandonRest()
}

// Part is one member's way into a file that several write.
type Part struct {
	// Writer makes the part durable in Seal, and is not staged. Nothing that it does removes the file.
	Writer Writer
	// Name is the same for all members that have written to this very file. A file that is made anew has another.
	Name string
	// Kept has the ranges of the part that may be right already.
	Kept ranges.Set
}
