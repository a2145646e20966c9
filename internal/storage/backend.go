package storage

import (
	"context"
	"time"

	"haul/internal/filter"
	"haul/internal/job"
	"haul/pipeline"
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
	Renamer  Renamer
}

// Unsupported is the refusal of a request that needs an ability which the back end lacks.
// The feature completes the sentence "this storage does not support".
func Unsupported(feature string) *job.Error {
	return &job.Error{Code: job.ErrUsage, Cause: "this storage does not support " + feature, Remedy: "copy the files to a file system first"}
}

// Measurer times the storage, for `haul perf`.
type Measurer interface {
	// MeasureStorage writes and reads scratch files in a directory for about so long, as a job would with
	// buffers from that pool. It leaves nothing behind.
	MeasureStorage(ctx context.Context, dir string, limit time.Duration, pool *pipeline.Pool) (Speed, error)
}

// Speed is the result of a measurement.
type Speed struct {
	// Write and Read are in bytes a second.
	Write, Read int64
	Method      Method
}

// Method is how storage was used for a measurement. The zero value is unknown.
type Method struct {
	// Write and Read are the routes that most of the data took.
	Write, Read Route
	// Request is the size of each request in bytes, and InFlight is how many were made at once.
	Request, InFlight int
}

// Route is the way that data takes between a job's buffers and storage. Its text is part of the wire protocol.
type Route string

// The routes.
const (
	// Direct goes round the page cache.
	Direct Route = "direct"
	// Cached goes through it.
	Cached Route = "cache"
)
