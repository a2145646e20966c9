package pipe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash"
	"io"

	"haul/fileset"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// Output is a storage.WriteFS that takes one file, and writes its bytes in order. What has been written cannot be taken
// back, so a further attempt carries on from there, and only with the same version or one that has grown. It outlasts the attempts of its job.
//
// It needs no lock, since the receiver ends one attempt at a file before it begins the next.
type Output struct {
	to      io.Writer
	written int64
	// digest is that of the written bytes, and version is the entry that they belong to.
	digest  hash.Hash
	version job.Entry
	failure error
}

// NewOutput returns a destination that has written nothing yet.
func NewOutput(to io.Writer) *Output {
	return &Output{to: to, digest: storage.NewDigest(storage.QuickDigest)}
}

// Written returns how many bytes the writer has taken.
func (o *Output) Written() int64 { return o.written }

// CanResume reports whether a further attempt could be held to the version that has been begun.
// The first release of haul does not say which version it sends.
func (o *Output) CanResume() bool { return o.written == 0 || o.version.ChangeStamp != 0 }

// Err returns the failure of the writer, or nil.
func (o *Output) Err() error { return o.failure }

// Caps says that the destination streams, and wants each byte only once.
func (o *Output) Caps() storage.Caps {
	return storage.Caps{IO: 2, Metadata: 1, Streaming: job.Streaming{Streams: 1, Digest: storage.QuickDigest, OnePass: true}}
}

var errDirectory = &job.Error{Code: job.ErrUsage, Cause: "it is a directory, and only a file can be written to a stream", Remedy: "name a file in it"}

// Begin refuses a directory.
func (o *Output) Begin(_ context.Context, origins []job.Origin, _ func(path, text string)) error {
	if origins[0].Dir {
		return errDirectory
	}
	return nil
}

var errChanged = storage.Fatal(&job.Error{Code: job.ErrFailed, Cause: storage.ErrChanged.Error()})

// Create takes the file, or takes it again after a lost connection or a change at the source.
func (o *Output) Create(_ context.Context, e *job.Entry) (storage.Writer, error) {
	if e.Kind != job.File {
		return nil, storage.Fatal(job.Violation("it sent a %v in place of a file", e.Kind))
	}
	if o.written > 0 && (!o.CanResume() || !o.isVersion(e) && e.Size <= o.version.Size) {
		return nil, errChanged
	}
	return outputFile{o, e}, nil
}

func (o *Output) isVersion(e *job.Entry) bool {
	return e.ChangeStamp == o.version.ChangeStamp && e.Size == o.version.Size && e.ModTime == o.version.ModTime
}

// Stage has nothing to make durable.
func (o *Output) Stage(_ context.Context, files []storage.Writer) ([]storage.Staged, []error) {
	return make([]storage.Staged, len(files)), make([]error, len(files))
}

// Commit has no name to give.
func (o *Output) Commit(_ context.Context, files []storage.Staged) []error {
	return make([]error, len(files))
}

// An Output holds no names, so the other methods of storage.WriteFS find nothing, do nothing or are never called.

func (*Output) Optional() storage.Optional                             { return storage.Optional{} }
func (*Output) Stat(context.Context, string) (*storage.Info, error)    { return nil, nil }
func (*Output) List(context.Context, string, func(string) error) error { return nil }
func (*Output) Discard(context.Context, storage.Staged)                {}
func (*Output) SyncDir(context.Context, string) error                  { return nil }
func (*Output) Sync(context.Context) error                             { return nil }
func (*Output) Close()                                                 {}
func (*Output) FinishDir(context.Context, *job.Entry) error            { return errDirectory }
func (*Output) Mkdir(context.Context, *job.Entry, *storage.Info) (bool, error) {
	return false, errDirectory
}
func (*Output) SetMeta(context.Context, *job.Entry, *storage.Info, bool) error {
	return errors.ErrUnsupported
}
func (*Output) Remove(context.Context, string, job.Kind) error { return errors.ErrUnsupported }
func (*Output) Open(context.Context, *storage.Info) (storage.Reader, error) {
	return nil, errors.ErrUnsupported
}

// outputFile is the storage.Uploader of one attempt.
type outputFile struct {
	*Output
	entry *job.Entry
}

// Upload writes what the earlier attempts have not. Each block has passed its checksum, which proves the file.
func (f outputFile) Upload(ctx context.Context, from storage.Feed) (proved bool, err error) {
	if f.written > 0 && !f.isVersion(f.entry) { // It has grown, as a live log does. Its start must still be what has been written.
		start, err := from.Digest(ctx, ranges.Range{End: f.written})
		if err != nil {
			return false, err
		}
		if !bytes.Equal(start, f.digest.Sum(nil)) {
			return false, errChanged
		}
	}
	f.version = *f.entry
	from.Want(ranges.Whole(f.written).Complement(f.version.Size))
	for err == nil && f.written < f.version.Size {
		err = ctx.Err()
		if err == nil {
			err = from.Next(ctx, f.write)
		}
	}
	return true, err
}

func (f outputFile) write(part []byte, _ int64) error {
	n, err := f.to.Write(part)
	f.written += int64(n)
	_, _ = f.digest.Write(part[:n]) // It never fails.
	if err == nil && n < len(part) {
		err = io.ErrShortWrite
	}
	if err == nil {
		return nil
	}
	f.failure = fmt.Errorf("cannot write the output: %w", err)
	return storage.Fatal(job.AsError(f.failure))
}

// An Uploader takes no writes, and this one has nothing to read back, to seal or to remove.

func (outputFile) WriteAt([]byte, int64) (int, error)           { return 0, errors.ErrUnsupported }
func (outputFile) Zero(ranges.Range) error                      { return errors.ErrUnsupported }
func (outputFile) CopyFrom(storage.Reader, []byte, int64) error { return errors.ErrUnsupported }
func (outputFile) Open() (storage.Reader, error)                { return nil, errors.ErrUnsupported }
func (outputFile) Contents(func(fileset.Contents))              {}
func (outputFile) ID() storage.FileID                           { return storage.FileID{} }
func (outputFile) Checkpoint() error                            { return nil }
func (outputFile) Seal() error                                  { return nil }
func (outputFile) Discard()                                     {}
func (outputFile) KeepForResume()                               {}
