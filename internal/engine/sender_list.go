package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"haul/internal/async"
	"haul/internal/hardlink"
	"haul/internal/job"
	"haul/internal/recheck"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

// retryPauses come before each further attempt at a file that keeps changing.
var retryPauses = [...]time.Duration{0, 250 * time.Millisecond, time.Second}

// firstListEntries bounds the first List, and the bound doubles whenever it is met. A List is answered only once it has
// arrived whole, so one that exceeds the first window of a new connection would hold back all data for a round trip.
const firstListEntries = 32

// lister scans the source, and sends the list to the receiver.
type lister struct {
	job      *Job
	source   storage.Source
	offers   *offers
	rechecks *recheck.Responder

	// scanned takes the scan's items to list, and is closed when the scan is complete.
	scanned   chan *storage.Info
	scanEnded atomic.Bool
	// reading counts the goroutines that wait for the prefix of a growing file.
	reading pipeline.Gauge

	// mu is held while entries are numbered and sent. The receiver numbers them too, in the order in which they arrive.
	mu     sync.Mutex
	lastID uint64
	// entries is memory that each List uses again.
	entries []wire.Listed
}

// isScanning reports whether the scan is running, and is not held back by the list window.
func (l *lister) isScanning() bool { return !l.scanEnded.Load() && len(l.scanned) < cap(l.scanned) }

// scan walks the source. It points each further hard link of a file at the file's first name.
func (l *lister) scan(ctx context.Context) error {
	var firstNames hardlink.FirstNames
	defer firstNames.Close()
	defer l.scanEnded.Store(true)
	source := l.source
	if l.job.Spec.Digests {
		source = digestingSource{source}
	}
	return ScanInto(ctx, source, l.scanned, func(item *storage.Info) error {
		item.NameCount = item.Links
		return firstNames.Note(ctx, l.source, item)
	})
}

// ScanInto sends a scan to a channel, and closes that only if the scan is
// complete. Each item with several names passes through onLinked first.
func ScanInto(ctx context.Context, source storage.Source, scanned chan<- *storage.Info, onLinked func(*storage.Info) error) error {
	err := source.Scan(ctx, func(item *storage.Info) error {
		if item.Linked && onLinked != nil {
			if err := onLinked(item); err != nil {
				return err
			}
		}
		select {
		case scanned <- item:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err == nil {
		close(scanned)
	}
	return err
}

// list streams the scan to the receiver, as far ahead as its credit allows.
func (l *lister) list(ctx context.Context) error {
	begin := &wire.Begin{Origins: l.source.Origins(), Features: wire.OwnFeatures()}
	if streaming := l.source.Caps().Streaming; streaming.Streams > 0 {
		begin.Streaming = &streaming
	}
	if err := l.job.Session.Send(&wire.Message{Begin: begin}); err != nil {
		return err
	}
	var items []*storage.Info
	most := firstListEntries
	for final := false; !final; {
		if err := l.offers.awaitRoom(); err != nil {
			return err
		}
		items, final = GatherItems(ctx, l.scanned, items[:0])
		if ctx.Err() != nil {
			return ctx.Err()
		}
		rest := items
		for ; len(rest) > most; most *= 2 {
			if err := l.send(rest[:most], nil, false); err != nil {
				return err
			}
			rest = rest[most:]
		}
		if err := l.send(rest, nil, final); err != nil {
			return err
		}
	}
	return nil
}

func itemCost(item *storage.Info) int64 { return wire.Cost(&item.Entry) }

// GatherItems appends one List's worth of a scan, and reports whether that was its end.
func GatherItems(ctx context.Context, scanned <-chan *storage.Info, items []*storage.Info) (_ []*storage.Info, final bool) {
	return wire.Gather(ctx, scanned, items, itemCost)
}

// send numbers entries and sends them. Unless replaced is nil, there is one entry, which takes that attempt's place.
func (l *lister) send(items []*storage.Info, replaced *outFile, final bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = slices.Grow(l.entries[:0], len(items))[:len(items)]
	defer clear(l.entries)
	list := &wire.List{Entries: l.entries, Final: final}
	for i, item := range items {
		list.Entries[i].Entry = item.Entry
		if len(l.job.Spec.LinkDest) > 0 && item.Kind == job.File && item.SourceVersion == nil {
			list.Entries[i].SourceVersion = item.NewSourceVersion() // The receiver must not link to this very file.
		}
	}
	if len(items) == 1 && l.sendsOneFile() { // A receiver that writes to a stream holds its later attempts to this version.
		list.Entries[0].ChangeStamp = items[0].Version()
	}
	attempt := 0
	if replaced != nil {
		list.Entries[0].Replaces, attempt = replaced.id, replaced.attempt+1
	}

	firstID := l.lastID + 1
	if l.job.Spec.Writes() {
		if err := l.rechecks.Listed(firstID, items); err != nil {
			return err
		}
	}
	l.lastID += uint64(len(items))
	l.offers.add(firstID, items, attempt)
	return l.job.Session.Send(&wire.Message{List: list})
}

func (l *lister) sendsOneFile() bool {
	origins := l.source.Origins()
	return len(origins) == 1 && !origins[0].Dir && l.job.Spec.Shard == nil
}

// relist replaces each abandoned attempt with a new one, or with its failure.
// It needs no list credit, since the receiver retires the old entry for the new.
func (l *lister) relist(ctx context.Context) error {
	return l.offers.abandoned.ServeEach(ctx, func(failed failedAttempt) error {
		item, err := l.replacement(ctx, failed)
		if err != nil {
			return err
		}
		return l.send([]*storage.Info{item}, failed.file, false)
	})
}

// replacement returns the file as it is now, if it has changed and may be tried again. Otherwise it returns a failed entry.
func (l *lister) replacement(ctx context.Context, failed failedAttempt) (*storage.Info, error) {
	old := failed.file
	unreadable := func(cause string) (*storage.Info, error) {
		return &storage.Info{Entry: job.Entry{Path: old.item.Path, Kind: job.Unreadable, Cause: cause}}, nil
	}
	switch {
	case storage.IsFatal(failed.cause):
		return nil, failed.cause
	case !errors.Is(failed.cause, storage.ErrChanged):
		return unreadable(job.AsError(failed.cause).Detail())
	case old.attempt == len(retryPauses):
		return unreadable(fmt.Sprintf("the file changed at the source each of the %d times that it was read; "+
			"run the same command again once nothing is writing to it", old.attempt+1))
	case l.job.Spec.Settle == 0 && l.rechecks.MayMixSet(old.item.Path):
		return unreadable("the file changed at the source during the job, and the haul at the destination is too old to keep " +
			"two versions of a set apart; run the same command again, or upgrade haul there")
	}
	if err := async.Sleep(ctx, time.Until(failed.at.Add(retryPauses[old.attempt]))); err != nil {
		return nil, err
	}
	item, err := l.asPrefix(ctx, l.source.Stat(ctx, old.item.Path), old.item)
	if err != nil {
		return nil, err
	}
	if item.Kind != job.File && item.Kind != job.Unreadable {
		return unreadable("the file became a " + item.Kind.String() + " at the source while it was read; run the same command again")
	}
	item.Linked = item.Linked && item.Identity() == old.item.Identity()
	item.Vanished = item.Missing
	if l.job.Spec.Digests {
		l.reading.Begin()
		defer l.reading.End()
		return withDigest(ctx, l.source, item)
	}
	return item, nil
}
