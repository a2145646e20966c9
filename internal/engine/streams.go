package engine

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/reorder"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	// maxStreams bounds the digests that are asked for at once, for one file.
	maxStreams = 128
	// farTasks is how many files are worked on at once if the sender is far away. Each waits for it for a round trip or two.
	farTasks = 128
)

// streams is the receiver's part for a job in which one end is storage that streams: see job.Streaming.
// A destination of that kind fetches each file from a feed. What comes from such a source is written as usual,
// and then checked against the source's digests. Either kind is compared by its own digests, and so need not be read.
//
// A file stays in the table while a task works on it, so that the sender can replace it at any time.
type streams struct {
	env       *Receiving
	streaming job.Streaming
	// uploading says that it is the destination that streams.
	uploading bool
	// inParts says that the sender is too old for Answer.Stream. A destination that reads in one pass then asks for parts.
	inParts bool
	tasks   pipeline.Tasks
	budget  *reorder.Budget
	// hashing bounds the reads of the destination's files.
	hashing *semaphore.Weighted
	// unproved says that a file has been accepted on its size alone.
	unproved atomic.Bool
}

// newStreams returns nil if both ends have random access.
func newStreams(env *Receiving, begin *wire.Begin) *streams {
	caps, source := env.Dest.Caps(), begin.Streaming
	if caps.Streaming.Streams == 0 && source == nil {
		return nil
	}
	s := &streams{
		env: env, streaming: caps.Streaming, uploading: caps.Streaming.Streams > 0, tasks: pipeline.NewTasks(&env.waits),
		budget: reorder.NewBudget(env.Session.RTT(), env.Spec.BytesPerSecond), hashing: semaphore.NewWeighted(int64(caps.IO)),
	}
	if caps.Streaming.OnePass {
		s.inParts = !begin.Features.Has(wire.FeatureStream)
		s.budget = reorder.NewBudget(env.Session.RTT(), 0) // Its one stream has no others to make way for under a cap.
	}
	if !s.uploading {
		s.streaming = *source
	}
	s.streaming.Streams = min(max(s.streaming.Streams, 1), maxStreams)
	return s
}

// workers is how many goroutines should run the tasks.
func (s *streams) workers() int {
	if s.uploading && s.env.Session.RTT() < nearby {
		return min(s.env.Dest.Caps().IO, farTasks)
	}
	return farTasks
}

// proved reports whether digests have vouched for all that was written.
func (s *streams) proved() bool { return s.streaming.Digest != "" && !s.unproved.Load() }

// receive puts a file that must be written into the table, and sees to the rest.
func (s *streams) receive(ctx context.Context, f *File) {
	f.streamed, f.inParts = true, s.inParts
	if s.uploading {
		f.feed = reorder.NewBuffer(s.budget, func(wanted ranges.Set) { s.request(f, wanted) })
		s.env.table.add(f, nil)
		if f.Entry.Unsized {
			f.feed.Want(ranges.Whole(wire.MaxUnsized))
		}
		s.tasks.Add(func(ctx context.Context) error { return s.upload(ctx, f) })
		return
	}
	lacking := ranges.Whole(f.Entry.Size)
	leftover, _ := s.env.resume(ctx, f)
	if resumed, ok := leftover.(storage.Resumed); ok {
		// The source cannot hash chunks without reading them, so only what is known to be there counts.
		lacking = resumed.Synced(ctx).Complement(f.Entry.Size)
	}
	s.env.table.add(f, nil)
	s.download(f, lacking)
}

func (s *streams) request(f *File, wanted ranges.Set) {
	s.env.table.await(f, wanted)
	want := []wire.Want{{File: f.ID, Ranges: wanted}}
	if f.inParts {
		s.env.answers.Add(wire.Answer{Part: want})
	} else {
		s.env.answers.Add(wire.Answer{Stream: want})
	}
}

// uploadFeed is the storage.Feed of one file.
type uploadFeed struct {
	*reorder.Buffer
	streams *streams
	file    *File
}

func (u uploadFeed) Want(wanted ranges.Set) {
	u.streams.env.table.setArrived(u.file, u.file.Entry.Size-wanted.Len())
	u.Buffer.Want(wanted)
}

func (u uploadFeed) Digest(ctx context.Context, within ranges.Range) ([]byte, error) {
	return u.streams.sourceDigest(u.file)(ctx, within)
}

func (s *streams) upload(ctx context.Context, f *File) error {
	var proved bool
	finished, err := f.runTask(ctx, func(task context.Context) error {
		s.env.resume(ctx, f)
		to, err := f.create(ctx, s.env.Dest)
		if err != nil {
			return err
		}
		defer f.feed.Want(nil)
		proved, err = to.(storage.Uploader).Upload(task, uploadFeed{f.feed, s, f})
		return err
	})
	if !finished {
		return nil
	}
	return s.finish(ctx, f, proved, err)
}

// download asks for what a file lacks. The write stage calls arrived once that has been written.
func (s *streams) download(f *File, lacking ranges.Set) {
	s.env.table.setArrived(f, f.Entry.Size-lacking.Len())
	if len(lacking) == 0 {
		s.arrived(f)
		return
	}
	s.request(f, lacking)
}

func (s *streams) arrived(f *File) {
	s.tasks.Add(func(ctx context.Context) error { return s.check(ctx, f) })
}

// check compares a file that has been downloaded with the source. That covers what an earlier job has left in it too.
func (s *streams) check(ctx context.Context, f *File) error {
	found, finished, err := s.compareDigests(ctx, f, func(context.Context) (storage.Reader, error) { return f.Writer().Open() })
	switch {
	case !finished:
		return nil
	case err != nil || len(found.Wrong) == 0:
	case !f.mismatched:
		f.mismatched = true
		s.download(f, found.Wrong)
		return nil
	default:
		err = &job.Error{Code: job.ErrFailed, Cause: fmt.Sprintf("cannot copy it: %v", storage.ErrMismatch), Remedy: "run the same command again"}
	}
	return s.finish(ctx, f, !found.Unproved, err)
}

// finish seals a file that is in the table, or fails it.
func (s *streams) finish(ctx context.Context, f *File, proved bool, err error) error {
	if err != nil {
		return s.env.writer.abort(ctx, f, err)
	}
	taken := s.env.table.take(f)
	if !taken {
		return nil
	}
	if !proved {
		s.noteUnproved()
	}
	s.env.needsNoMore(f)
	f.Pieced = f.mismatched || !f.sawHead.Load()
	return s.env.writer.seal(ctx, f)
}

func (s *streams) noteUnproved() {
	alreadyNoted := s.unproved.Swap(true)
	if alreadyNoted {
		return
	}
	lack := "has no checksums"
	if s.streaming.Digest != "" {
		lack = "does not give every checksum"
	}
	s.env.Results.Notice("", "the server "+lack+", so only sizes are checked; `haul verify` reads the files back and compares them")
}

type opener func(context.Context) (storage.Reader, error)

// compareDigests compares the source's file with one at the destination, as a task of the file: see File.runTask.
//
// It waits for all of the source's digests even if the destination's file cannot be read. The sender may give the
// file up for as long as it owes one, and its replacement must find the file in the table.
func (s *streams) compareDigests(ctx context.Context, f *File, open opener) (found storage.Comparison, finished bool, err error) {
	var readErr atomic.Pointer[error]
	own := func(ctx context.Context, within ranges.Range) ([]byte, error) {
		if s.streaming.Digest == "" || readErr.Load() != nil {
			return nil, nil
		}
		digest, err := s.destDigest(ctx, open, within)
		if err == nil || storage.IsFatal(err) {
			return digest, err
		}
		readErr.CompareAndSwap(nil, &err)
		return nil, nil
	}
	finished, err = f.runTask(ctx, func(ctx context.Context) (err error) {
		found, err = storage.CompareDigests(ctx, s.streaming, f.Entry.Size, own, s.sourceDigest(f))
		return err
	})
	if err == nil && readErr.Load() != nil {
		err = *readErr.Load()
	}
	return found, finished, err
}

func (s *streams) destDigest(ctx context.Context, open opener, within ranges.Range) ([]byte, error) {
	if err := s.hashing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.hashing.Release(1)
	reader, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return storage.Digest(ctx, reader, s.streaming.Digest, within)
}

// sourceDigest asks the sender. If that gives the file up, it sends no answer but a replacement, which interrupts the file's task.
func (s *streams) sourceDigest(f *File) storage.DigestFunc {
	return func(ctx context.Context, within ranges.Range) ([]byte, error) {
		request := wire.DigestRequest{File: f.ID, Range: within, Algorithm: s.streaming.Digest}
		reply := make(chan []byte, 1)
		s.env.owedDigests.Store(request, reply)
		defer s.env.owedDigests.Delete(request)
		s.env.answers.Add(wire.Answer{Digest: []wire.DigestRequest{request}})
		select {
		case digest := <-reply:
			return digest, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// receiveDigest does not block. It drops a digest that nobody waits for any more.
func (r *Receiving) receiveDigest(d *wire.Digest) {
	reply, isOwed := r.owedDigests.LoadAndDelete(d.Request)
	if isOwed {
		reply.(chan []byte) <- d.Sum
	}
}
