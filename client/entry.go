package client

import (
	"time"

	"haul/internal/job"
)

// Entry describes one name in a tree.
type Entry struct {
	// Path is relative and slash-separated, and may hold any byte but NUL.
	Path string
	Kind Kind
	Size int64
	// Mode is the twelve Unix permission bits, as chmod takes them.
	Mode    uint32
	ModTime Time
	// Target is a symlink's text. Cause says why the entry is Unreadable, and what to do about it.
	Target, Cause string
	Extra         *Extra
	// Digest is set by Sum, Set by a List of sets, and Leftover by Clean.
	Digest   []byte
	Set      *SetInfo
	Leftover Leftover
}

// Kind is the type of an Entry.
type Kind uint8

// The kinds of Entry.
const (
	File       = Kind(job.File)
	Dir        = Kind(job.Dir)
	Symlink    = Kind(job.Symlink)
	Special    = Kind(job.Special) // A device, socket or pipe.
	Unreadable = Kind(job.Unreadable)
)

func (k Kind) String() string { return job.Kind(k).String() }

// Time is a file's time. Unlike a count of nanoseconds it holds any year.
type Time struct{ Sec, Nsec int64 }

// Std returns t as a standard time.
func (t Time) Std() time.Time { return time.Unix(t.Sec, t.Nsec) }

// Leftover says whether the job that staged a file may still be running.
type Leftover uint8

// The values of Leftover.
const (
	Abandoned = Leftover(job.Abandoned)
	InUse     = Leftover(job.InUse)
)

// Extra is the metadata that Preserve asks for.
type Extra struct {
	Owner, Group    *Principal
	Attrs           []Attr
	ACL, DefaultACL []ACLEntry
}

// Principal is a user or a group. Name is empty where only the number counts.
type Principal struct {
	ID   uint32
	Name string
}

// Attr is an extended attribute.
type Attr struct {
	Name  string
	Value []byte
}

// ACLEntry is one line of a POSIX access control list, with Linux's tag values.
type ACLEntry struct {
	Tag, Perm uint16
	Who       Principal
}
