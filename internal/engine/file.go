package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"haul/internal/compare"
	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/reorder"
	"haul/internal/storage"
)

// File is one attempt at receiving an entry. A file that changes at the source gets a further attempt.
//
// One goroutine at a time owns it, except while it is in the fileTable.
type File struct {
	// ID numbers the attempts of a job, alike at both ends.
	ID    uint64
	Entry job.Entry
	// Old is what the destination had under the name when the file was compared, or nil.
	Old *storage.Info
	// Retried says that an earlier attempt has failed.
	Retried bool
	// Hashed says that its contents have been compared with those of Old, or of a file in an earlier copy.
	Hashed bool
	// Replaces says that publishing it replaces another version.
	Replaces bool
	// Pieced says that some of its bytes have not come in blocks, so Publisher.Head may not have seen it.
	Pieced bool
	// Flags belong to the Publisher.
	Flags uint8

	// cost is its share of the list window. A detached file has given that back.
	cost     int64
	detached bool
	// blocked says that a directory has its name until the deletions are done.
	blocked bool
	// inNewDir says that this job has made its directory.
	inNewDir bool
	// earlier, unless nil, is what an earlier copy has at its path.
	earlier *compare.Earlier
	// inParts says that it is asked for in parts, since the destination may have some of it.
	inParts bool
	// comparison is set while the sender owes its hash.
	comparison atomic.Pointer[comparison]
	// streamed says that the receiver's streams look after it. It has a feed if it is uploaded.
	streamed bool
	feed     *reorder.Buffer
	// mismatched says that a digest has proved it wrong once, and sawHead that Publisher.Head has seen it.
	mismatched bool
	sawHead    atomic.Bool
	// counted says that it is in the totals of the job's progress, with so many expected bytes.
	counted  bool
	expected int64

	// The table's lock guards these while the file is in the table.
	missing                       ranges.Set
	arrived, unwritten, holeBytes int64
	// size is that of an Unsized file, and wire.MaxUnsized until the sender tells it. reached is the furthest that its data has got.
	size, reached int64

	// task is held while runTask runs. interrupted says that no task may run any more, and cancelTask ends the latest.
	task        sync.Mutex
	interrupted atomic.Bool
	cancelTask  atomic.Pointer[context.CancelFunc]

	// mu guards the rest.
	mu     sync.Mutex
	writer storage.Writer
	// ended says that no writer may be created any more.
	ended bool
}

// expect makes so many bytes the file's share of the job's totals, and returns the change to the job's progress.
func (f *File) expect(bytes int64) job.Progress {
	change := job.Progress{BytesTotal: bytes - f.expected}
	if !f.counted {
		change.FilesTotal = 1
	}
	f.counted, f.expected = true, bytes
	return change
}

// runTask lets work use a file that stays in the table. Whoever ends the file meanwhile interrupts work, and waits for it.
// If that has happened, or the job has ended, the task has not finished and the caller must leave the file alone.
func (f *File) runTask(ctx context.Context, work func(context.Context) error) (finished bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.task.Lock()
	defer f.task.Unlock()
	f.cancelTask.Store(&cancel)
	if f.interrupted.Load() {
		return false, nil
	}
	err = work(ctx)
	return ctx.Err() == nil, err
}

// interrupt ends the file's task, and does not block.
func (f *File) interrupt() {
	f.interrupted.Store(true)
	if cancel := f.cancelTask.Load(); cancel != nil {
		(*cancel)()
	}
}

// Writer returns the new version, or nil if none has been created.
func (f *File) Writer() storage.Writer {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writer
}

// Writers returns the new version of each file.
func Writers(files []*File) []storage.Writer {
	writers := make([]storage.Writer, len(files))
	for i, f := range files {
		writers[i] = f.Writer()
	}
	return writers
}

func (f *File) setWriter(w storage.Writer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writer = w
}

// create returns the new version, which it creates at first use. It returns nil once the attempt has ended.
func (f *File) create(ctx context.Context, dest storage.WriteFS) (_ storage.Writer, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writer == nil && !f.ended {
		f.writer, err = dest.Create(ctx, &f.Entry)
	}
	return f.writer, err
}

func (f *File) discard() { f.endWriter(storage.Writer.Discard) }

// KeepForResume ends the writing, and leaves what a rerun can use.
func (f *File) KeepForResume() { f.endWriter(storage.Writer.KeepForResume) }

func (f *File) endWriter(end func(storage.Writer)) {
	f.interrupt()
	f.task.Lock()
	defer f.task.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.writer != nil {
		end(f.writer)
	}
	f.writer, f.ended = nil, true
}

// needsZerosSent reports whether the file is asked for with Answer.Stream by, or from, storage that streams.
func (f *File) needsZerosSent() bool { return f.streamed && !f.inParts }

func (f *File) oldIsDir() bool { return f.Old != nil && f.Old.Kind == job.Dir }
