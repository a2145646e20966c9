package remote

import (
	"context"
	"crypto/rand"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/pipeline"
)

const memoryName = "memory"

// memoryCaps are those of a file system in memory.
var memoryCaps = storage.Caps{IO: 2, Metadata: 1}

// noise is a source with one file of random bytes, which is too long for any measurement to finish.
type noise []byte

func newNoise() noise {
	n := make(noise, pipeline.Payload)
	_, _ = rand.Read(n)
	return n
}

func (noise) Caps() storage.Caps               { return memoryCaps }
func (noise) Optional() storage.SourceOptional { return storage.SourceOptional{} }
func (noise) Origins() []job.Origin            { return []job.Origin{{}} }
func (noise) Close()                           {}

func (n noise) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	return emit(n.Stat(ctx, memoryName))
}

func (noise) Stat(_ context.Context, path string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: path, Size: 1 << 55}}
}

func (n noise) Open(context.Context, *storage.Info) (storage.Reader, error) {
	return noiseReader(n), nil
}

type noiseReader []byte

func (n noiseReader) ReadAt(p []byte, _ int64) (int, error)   { return copy(p, n), nil }
func (noiseReader) DataIn(r ranges.Range) (ranges.Set, error) { return ranges.Set{r}, nil }
func (noiseReader) Close() error                              { return nil }

// sink is a destination that discards what it is given. It implements every method,
// because the sender of a measurement may be any client, and may list anything.
type sink struct{}

func (sink) Caps() storage.Caps                                                 { return memoryCaps }
func (sink) Optional() storage.Optional                                         { return storage.Optional{} }
func (sink) Begin(context.Context, []job.Origin, func(path, text string)) error { return nil }
func (sink) Stat(context.Context, string) (*storage.Info, error)                { return nil, nil }
func (sink) List(context.Context, string, func(string) error) error             { return nil }
func (sink) Open(context.Context, *storage.Info) (storage.Reader, error) {
	return nil, storage.ErrChanged
}
func (sink) Mkdir(context.Context, *job.Entry, *storage.Info) (bool, error) { return true, nil }
func (sink) FinishDir(context.Context, *job.Entry) error                    { return nil }
func (sink) SetMeta(context.Context, *job.Entry, *storage.Info, bool) error { return nil }
func (sink) Remove(context.Context, string, job.Kind) error                 { return nil }
func (sink) Create(context.Context, *job.Entry) (storage.Writer, error)     { return sinkFile{}, nil }
func (sink) Discard(context.Context, storage.Staged)                        {}
func (sink) SyncDir(context.Context, string) error                          { return nil }
func (sink) Sync(context.Context) error                                     { return nil }
func (sink) Close()                                                         {}

func (sink) Stage(_ context.Context, files []storage.Writer) ([]storage.Staged, []error) {
	return make([]storage.Staged, len(files)), make([]error, len(files))
}

func (sink) Commit(_ context.Context, files []storage.Staged) []error {
	return make([]error, len(files))
}

type sinkFile struct{}

func (sinkFile) WriteAt(p []byte, _ int64) (int, error)       { return len(p), nil }
func (sinkFile) Zero(ranges.Range) error                      { return nil }
func (sinkFile) CopyFrom(storage.Reader, []byte, int64) error { return nil }
func (sinkFile) Open() (storage.Reader, error)                { return nil, storage.ErrChanged }
func (sinkFile) Checkpoint() error                            { return nil }
func (sinkFile) Contents(func(fileset.Contents))              {}
func (sinkFile) ID() storage.FileID                           { return storage.FileID{} }
func (sinkFile) Seal() error                                  { return nil }
func (sinkFile) Discard()                                     {}
func (sinkFile) KeepForResume()                               {}
