package remote

import (
	"crypto/rand"
	"time"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
	"haul/pipeline"
)

const (
	memoryName = "memory"
	// memoryWorkers is as for a file system in memory.
	memoryWorkers = 2
)

// noise is a source of one random file that outlasts any measurement.
type noise []byte

func newNoise() noise {
	n := make(noise, pipeline.Payload)
	_, _ = rand.Read(n)
	return n
}

func (noise) Origins() []job.Origin                     { return []job.Origin{{}} }
func (n noise) Scan(emit func(*store.Item) error) error { return emit(n.Stat(memoryName)) }
func (n noise) Open(*store.Item) (store.Reader, error)  { return n, nil }
func (noise) Parallelism() int                          { return memoryWorkers }
func (noise) Close()                                    {}

func (noise) Stat(path string) *store.Item {
	return &store.Item{Entry: job.Entry{Path: path, Size: 1 << 55}}
}

func (noise) DataIn(r ranges.Range) (ranges.Set, error) { return ranges.Set{r}, nil }

func (n noise) ReadAt(p []byte, _ int64) error {
	copy(p, n)
	return nil
}

// sink is a destination that stays empty, whatever it is given.
type sink struct{}

func (sink) Begin([]job.Origin, func(path, text string)) error { return nil }
func (sink) Parallelism() int                                  { return memoryWorkers }
func (sink) MetadataParallelism() int                          { return 1 }
func (sink) Stat(string) (*store.Item, error)                  { return nil, nil }
func (sink) Open(*store.Item) (store.Reader, error)            { return nil, store.ErrChanged }
func (sink) Names(string, func(string) error) (_, _ error)     { return nil, nil }
func (sink) SameName(_, a, b string) (bool, error)             { return a == b, nil }
func (sink) TimeResolution(*store.Item) time.Duration          { return time.Nanosecond }
func (sink) MakeDir(*job.Entry, *store.Item) (bool, error)     { return true, nil }
func (sink) Stage(*job.Entry) (store.Staged, error)            { return drain{}, nil }
func (sink) Resume(*job.Entry) (store.Staged, ranges.Set)      { return nil, nil }
func (sink) Sweep(string)                                      {}
func (sink) Forget(*job.Entry)                                 {}
func (sink) DropLeftovers(func(string) bool)                   {}
func (sink) Publish(batch []store.Staged) []error              { return make([]error, len(batch)) }
func (sink) Adjust(*job.Entry, *store.Item, bool) error        { return nil }
func (sink) Link(*job.Entry) error                             { return nil }
func (sink) Remove(string, job.Kind) error                     { return nil }
func (sink) FinishDir(*job.Entry) error                        { return nil }
func (sink) FlushDir(string) error                             { return nil }
func (sink) Flush() error                                      { return nil }
func (sink) Durable() bool                                     { return false }

// drain is a sink's file.
type drain struct{}

func (drain) WriteAt([]byte, int64) error                { return nil }
func (drain) Zero(ranges.Range) error                    { return nil }
func (drain) CopyFrom(store.Reader, []byte, int64) error { return nil }
func (drain) Open() (store.Reader, error)                { return nil, store.ErrChanged }
func (drain) Checkpoint() error                          { return nil }
func (drain) Contents(func(fileset.Contents))            {}
func (drain) Seal() error                                { return nil }
func (drain) Discard()                                   {}
func (drain) Leave()                                     {}
