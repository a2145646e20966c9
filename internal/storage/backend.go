package storage

import (
	"context"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
)

// Backend is a whole place that holds files, such as the local file system or one export of
// a server. The paths in a job.Spec are resolved in it. Its methods are safe for concurrent use.
//
// OpenSource and OpenDest are all that a copy, a sync, a verification or a listing needs.
type Backend interface {
	// OpenSource checks a job's operands, and returns the tree that they make up. A selection,
	// which may be nil, chooses paths inside the one operand, and stays the caller's to close.
	OpenSource(ctx context.Context, spec *job.Spec, selection *filter.Selection) (Source, error)
	// OpenDest returns the tree at spec.Dest, and changes nothing before WriteFS.Begin. Only
	// a privileged job may set owners, setuid and setgid bits, and privileged attributes.
	OpenDest(ctx context.Context, spec *job.Spec, privileged bool) (WriteFS, error)
	// Optional returns the further abilities of the back end.
	Optional() BackendOptional
	// Close releases the back end, after all that it has opened.
	Close()
}

// BackendOptional holds the abilities that a Backend may lack. A field is nil if it
// lacks that one, and a request that needs the ability is then refused with Unsupported.
type BackendOptional struct {
	Trees    Trees
	Files    Files
	Measurer Measurer
}

// Unsupported is the refusal of a request that needs an ability which the back end lacks.
// The feature completes the sentence "this storage does not support".
func Unsupported(feature string) *job.Error {
	return &job.Error{Code: job.ErrUsage, Cause: "this storage does not support " + feature, Remedy: "copy the files to a file system first"}
}

// Measurer times the storage, for `haul perf`.
type Measurer interface {
	// MeasureStorage writes and reads a scratch file in a directory for about so long, and leaves nothing behind.
	MeasureStorage(ctx context.Context, dir string, limit time.Duration) (Speed, error)
}

// Speed is in bytes a second.
type Speed struct{ Write, Read int64 }
