package engine

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"haul/internal/async"
	"haul/internal/compare"
	"haul/internal/filter"
	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/overlap"
	"haul/internal/ranges"
	"haul/internal/recheck"
	"haul/internal/reuse"
	"haul/internal/room"
	"haul/internal/session"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// Publisher decides when complete files get their final names. Plain gives them at once.
// Other publishers embed it, and hold files back: for their set, or for another process.
//
// The methods stand in the order in which a file meets them.
type Publisher interface {
	// The planner calls the first two. An error ends the job.

	// Entered is called for a directory that is ready for its files. Old is what had its name before, or nil.
	Entered(dir *job.Entry, old *storage.Info) error
	// Listed is called for every other entry. Accepted says that it will be compared, unless Listed declines it.
	Listed(ctx context.Context, f *File, accepted bool) (decline bool, err error)

	// The next six are called for many files at once. An error fails the file, unless it is fatal.

	// Found is called when f.Old is known, before the file is compared.
	Found(ctx context.Context, f *File) error
	// SameSize is called for a file that only Spec.SizeOnly takes for the source's version.
	SameSize(ctx context.Context, f *File) (Trust, error)
	// Kept is called for a file whose old version has proved to be right.
	Kept(ctx context.Context, f *File) error
	// Prepare is called for a file that must be written, and says how it begins.
	Prepare(ctx context.Context, f *File) (Start, error)
	// Head lends the first piece of a file while that is in the processor's cache. It is not called for every file; see File.Pieced.
	Head(f *File, data []byte)
	// Written is called after the last write to a file, before it is sealed.
	Written(ctx context.Context, f *File) error

	// Publish takes over a batch of sealed files, and must see to it that Results hears of the end of each.
	// Calls do not overlap each other or Finish. An error ends the job.
	Publish(ctx context.Context, batch []*File) error
	// Ended is told of each outcome, by any goroutine, and reports whether that is to be counted and shown.
	Ended(e *job.Entry, outcome Outcome, detail string) (count bool)

	// The planner calls the rest. An error ends the job.

	// Compared follows each part of the list, and comes before its data is asked for. It has the paths
	// at which the destination holds a version that is known to differ.
	Compared(ctx context.Context, outdated []string) error
	// Advance is called about once a second, to publish what no longer has to wait.
	Advance(ctx context.Context) error
	// Finish is called when no file is under way any more, and takes the job through the steps of its Ending.
	Finish(ctx context.Context, end *Ending) error
	// Close is called last, however the job has ended. It leaves the files that are still held for a rerun.
	Close(ctx context.Context)
}

// NewPublisher returns the Publisher of a job whose destination has been opened. The context ends with the job.
type NewPublisher func(ctx context.Context, r *Receiving) (Publisher, error)

// Start says how a file that must be written begins. The zero value has it received as usual.
type Start struct {
	Action StartAction
	// Writer is the file itself, for Adopt and ReceivePart.
	Writer storage.Writer
	// Kept has the ranges of a part that may be right already.
	Kept ranges.Set
}

// StartAction is what the receiver does about a file that must be written.
type StartAction int

// The actions.
const (
	ReceiveWhole StartAction = iota
	// ReceivePart asks for the range that the entry's Part names, and no more.
	ReceivePart
	// Adopt seals a file that has all its data already.
	Adopt
	// Skip ends the file as Skipped, and Defer ends it as Deferred.
	Skip
	Defer
)

// Receiving is what a Publisher has of its job.
type Receiving struct {
	Spec    *job.Spec
	Session *session.Session
	Origins []job.Origin
	// Rules are the user's filters, whichever end applies them.
	Rules *filter.Filter

	Dest storage.WriteFS
	// Optional is that of Dest.
	storage.Optional
	// Source asks the sender whether files have changed. It is nil if the sender is too old to answer.
	Source *recheck.Asker

	Listing *listing.Listing
	Ledger  *listing.Ledger
	Results *Results

	// The rest is how the receiver's parts reach each other. Each part owns its state and its lock.
	job     *Job
	table   *fileTable
	hasher  *hasher
	reuser  *reuse.Checker
	writer  *writeStage
	sealed  *publishStage
	overlap *overlap.Guard
	links   hardlink.Table
	room    room.Shortage
	answers *async.Queue[wire.Answer]
	// owedDigests maps each wire.DigestRequest that is out to the channel for its digest.
	owedDigests sync.Map
	waits       pipeline.Gauge
	// toldOfOwnSource says that the user knows that an earlier copy shares files with the source.
	toldOfOwnSource atomic.Bool

	// These are set when the destination has been opened, before the first entry is taken.
	publisher Publisher
	consumer  consumer
	overrides overrides
	judge     compare.Judge
	// ownRules are the Rules, if this end applies them.
	ownRules *filter.Filter
	// protected excludes what the job must not delete.
	protected *filter.Filter
	// streams is nil if both ends have random access.
	streams *streams
}

// Requeue has a file that Publish has put off come to it again.
func (r *Receiving) Requeue(f *File) { r.sealed.queue.Add(f) }

// Awaited returns how many of the wanted bytes have not arrived.
func (r *Receiving) Awaited() int64 { return r.table.awaitedBytes() }

// OnStorage counts the caller as waiting for storage until it calls done.
func (r *Receiving) OnStorage() (done func()) {
	r.waits.Begin()
	return r.waits.End
}

// Plain is the Publisher that gives each file its name as soon as the file is complete.
type Plain struct{ *Receiving }

// NewPlain is the NewPublisher of Plain.
func NewPlain(_ context.Context, r *Receiving) (Publisher, error) { return Plain{r}, nil }

// Publish stages and commits the whole batch.
func (p Plain) Publish(ctx context.Context, batch []*File) (fatal error) {
	if len(batch) == 0 {
		return nil
	}
	for i, err := range storage.Publish(ctx, p.Dest, Writers(batch)) {
		fatal = cmp.Or(fatal, p.Results.Committed(ctx, batch[i], err))
	}
	return fatal
}

// Finish takes the steps of the Ending with nothing between them.
func (Plain) Finish(ctx context.Context, end *Ending) error {
	if err := end.Plan(ctx); err != nil {
		return err
	}
	if err := end.Apply(ctx, noGuard{}); err != nil {
		return err
	}
	return end.Complete(ctx)
}

// The other methods have nothing to do.

func (Plain) Entered(*job.Entry, *storage.Info) error           { return nil }
func (Plain) Listed(context.Context, *File, bool) (bool, error) { return false, nil }
func (Plain) Found(context.Context, *File) error                { return nil }
func (Plain) SameSize(context.Context, *File) (Trust, error)    { return TrustNow, nil }
func (Plain) Kept(context.Context, *File) error                 { return nil }
func (Plain) Prepare(context.Context, *File) (Start, error)     { return Start{}, nil }
func (Plain) Head(*File, []byte)                                {}
func (Plain) Written(context.Context, *File) error              { return nil }
func (Plain) Ended(*job.Entry, Outcome, string) bool            { return true }
func (Plain) Compared(context.Context, []string) error          { return nil }
func (Plain) Advance(context.Context) error                     { return nil }
func (Plain) Close(context.Context)                             {}
