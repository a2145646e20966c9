package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"haul/internal/async"
	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
	"haul/internal/wire"
	"haul/pipeline"
)

const (
	// A part of the list is small, so that an urgent message waits little behind it.
	maxListCost = 256 << 10
	// listLinger is how long a part waits for the scan to fill it.
	listLinger = 2 * time.Millisecond
)

// retryPauses come before each further attempt at a file that keeps changing.
var retryPauses = [...]time.Duration{0, 250 * time.Millisecond, time.Second}

// scan feeds the lister, and points each further name of a file at the first.
func (s *sender) scan(ctx context.Context) error {
	var firstNames spill.Log
	var byIdentity spill.Table
	defer firstNames.Close()
	defer byIdentity.Close()
	noteLink := func(item *storage.Info) error {
		own := spill.Value{uint64(firstNames.End()), uint64(item.ChangeTime.Std().UnixNano())}
		earlier, found, err := byIdentity.Add(item.Identity(), own)
		if err != nil {
			return err
		}
		if found {
			first, _, err := firstNames.At(int64(earlier[0]))
			// During a long scan, the inode number may have passed to another file.
			if err != nil || earlier[1] == own[1] || s.source.Stat(ctx, string(first)).Identity() == item.Identity() {
				item.LinkTo = string(first)
				return err
			}
			if err := byIdentity.Put(item.Identity(), own); err != nil {
				return err
			}
		}
		_, err = firstNames.Append([]byte(item.Path))
		return err
	}
	defer s.scanning.Store(false)
	return ScanInto(ctx, s.source, s.scanned, noteLink)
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
func (s *sender) list(ctx context.Context) error {
	if err := s.Session.Send(&wire.Message{Begin: &wire.Begin{Origins: s.source.Origins(), Features: wire.OwnFeatures()}}); err != nil {
		return err
	}
	var items []*storage.Info
	for final := false; !final; {
		if err := s.awaitListRoom(); err != nil {
			return err
		}
		if items, final = GatherItems(ctx, s.scanned, items[:0]); ctx.Err() != nil {
			return ctx.Err()
		}
		if err := s.announce(items, nil, final); err != nil {
			return err
		}
	}
	return nil
}

func itemCost(item *storage.Info) int64 { return wire.Cost(&item.Entry) }

// GatherItems appends one List's worth of a scan, and reports whether that was its end.
func GatherItems(ctx context.Context, scanned <-chan *storage.Info, items []*storage.Info) (_ []*storage.Info, final bool) {
	return gather(ctx, scanned, items, itemCost)
}

// gather waits for one value and appends those that follow at once, as many as
// suit one message. It reports whether the channel was closed.
func gather[T any](ctx context.Context, from <-chan T, batch []T, cost func(T) int64) (_ []T, closed bool) {
	var linger <-chan time.Time
	for total := int64(0); len(batch) < wire.MaxListEntries && total < maxListCost; {
		select {
		case value, ok := <-from:
			if !ok {
				return batch, true
			}
			batch, total = append(batch, value), total+cost(value)
			if linger == nil {
				linger = time.After(listLinger)
			}
		case <-linger:
			return batch, false
		case <-ctx.Done():
			return batch, false
		}
	}
	return batch, false
}

func (s *sender) awaitListRoom() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && (s.listed >= s.listCredit || s.held >= s.listWindow()) {
		s.listRoom.Wait()
	}
	if s.stopped {
		return pipeline.ErrStopped
	}
	return nil
}

// announce numbers entries and sends them. With replaces, the one entry is a
// further attempt at that file.
func (s *sender) announce(items []*storage.Info, replaces *outFile, final bool) error {
	list := &wire.List{Entries: make([]wire.Listed, len(items)), Final: final}
	s.listing.Lock()
	defer s.listing.Unlock()
	if s.Spec.Writes() {
		if err := s.rechecks.Listed(s.lastID+1, items); err != nil { // only the holder of listing changes lastID
			return err
		}
	}
	s.mu.Lock()
	for i, item := range items {
		s.lastID++
		s.listed += itemCost(item)
		list.Entries[i].Entry = item.Entry
		attempt := 0
		if replaces != nil {
			list.Entries[i].Replaces, attempt = replaces.id, replaces.attempt+1
		}
		if item.Entry.HasData() {
			s.files[s.lastID] = &outFile{id: s.lastID, item: item, attempt: attempt}
			s.held += itemCost(item)
		}
	}
	s.mu.Unlock()
	return s.Session.Send(&wire.Message{List: list})
}

// retry is an attempt that has failed.
type retry struct {
	file  *outFile
	cause error
	at    time.Time
}

// giveUp voids an attempt and queues its replacement.
func (s *sender) giveUp(f *outFile, cause error) {
	if f.void.Swap(true) {
		return
	}
	s.mu.Lock()
	s.forget(f)
	s.mu.Unlock()
	s.retries.Add(retry{f, cause, time.Now()})
}

// relist replaces each failed attempt with a new one, or with its failure.
// It needs no list credit, as the receiver retires the old entry for the new.
func (s *sender) relist(ctx context.Context) error {
	return s.retries.Serve(ctx, 1, func(batch []retry) error {
		old, cause := batch[0].file, batch[0].cause
		item := failedItem(old, job.AsError(cause).Detail())
		if changed := errors.Is(cause, storage.ErrChanged); changed && old.attempt == len(retryPauses) {
			item = failedItem(old, fmt.Sprintf("the file changed at the source each of the %d times that it was read; "+
				"run the same command again once nothing is writing to it", old.attempt+1))
		} else if changed && s.Spec.Settle == 0 && s.rechecks.MayMixSet(old.item.Path) {
			item = failedItem(old, "the file changed at the source during the job, and the haul at the destination is too old to keep "+
				"two versions of a set apart; run the same command again, or upgrade haul there")
		} else if changed {
			if err := async.Sleep(ctx, time.Until(batch[0].at.Add(retryPauses[old.attempt]))); err != nil {
				return err
			}
			if item = s.source.Stat(ctx, old.item.Path); item.Kind != job.File && item.Kind != job.Unreadable {
				item = failedItem(old, "the file became a "+item.Kind.String()+" at the source while it was read; run the same command again")
			}
			item.Linked = item.Linked && item.Identity() == old.item.Identity()
		}
		return s.announce([]*storage.Info{item}, old, false)
	})
}

func failedItem(f *outFile, cause string) *storage.Info {
	return &storage.Info{Entry: job.Entry{Path: f.item.Path, Kind: job.Unreadable, Cause: cause}}
}

// hash sums the files that the receiver wants to compare.
func (s *sender) hash(ctx context.Context) error {
	return s.toHash.Serve(ctx, 1, func(batch []*outFile) error {
		f := batch[0]
		s.onStorage.Add(1)
		defer s.onStorage.Add(-1)
		if sum, err := storage.SumFile(ctx, s.source, f.item); err == nil {
			s.sums.Add(wire.Sum{File: f.id, Hash: sum})
		} else {
			s.giveUp(f, err)
		}
		return nil
	})
}

func (s *sender) sendSums(ctx context.Context) error {
	return s.sums.Serve(ctx, wire.MaxListEntries, func(sums []wire.Sum) error {
		return s.Session.Send(&wire.Message{Sums: sums})
	})
}
