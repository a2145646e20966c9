package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
	"haul/internal/wire"
)

// reply is what the sender is told about a file.
type reply int

const (
	replySkip reply = iota
	replyWant
	replyHash
	replyPart
	replyCheck
	// replyLater leaves a file to the answers that follow.
	replyLater
)

func (r answer) addTo(a *wire.Answer) {
	switch id := r.file; r.reply {
	case replyPart:
		a.Part = append(a.Part, wire.Want{File: id, Ranges: r.ranges})
	case replyCheck:
		a.Check = append(a.Check, wire.Check{File: id, Range: r.ranges[0]})
	case replyLater:
	case replySkip:
		a.Skip = append(a.Skip, id)
	case replyWant:
		a.Want = append(a.Want, wire.Want{File: id, Ranges: ranges.Whole(r.size)})
	case replyHash:
		a.Hash = append(a.Hash, id)
	}
}

// answer is a reply about a file of some size, or about its ranges.
type answer struct {
	file   uint64
	reply  reply
	size   int64
	ranges ranges.Set
}

func (r *receiver) sendAnswers(ctx context.Context) error {
	return r.answers.serve(ctx, wire.MaxListEntries, func(batch []answer) error {
		var all wire.Answer
		listed := 0
		for _, a := range batch {
			if a.addTo(&all); listed+len(a.ranges) < maxGaps/2 {
				listed += len(a.ranges)
			} else if err := r.Session.Send(&wire.Message{Answer: &all}); err != nil {
				return err
			} else {
				all, listed = wire.Answer{}, 0
			}
		}
		return r.Session.Send(&wire.Message{Answer: &all})
	})
}

// examine compares an entry with what the destination has, and sets it on its
// way. It runs for many entries at once.
func (r *receiver) examine(c *candidate) error {
	if r.shard.passesOver(c) {
		return nil
	}
	f, e := c.inFile, &c.entry
	var have *store.Item
	var err error
	if !c.absent {
		if have, err = r.dest.Stat(e.Path); err != nil {
			return r.fail(f, err)
		}
	}
	if have != nil && have.Kind != job.Dir && !c.retried {
		r.mu.Lock()
		r.existing++
		r.mu.Unlock()
	} else if have != nil && have.Kind == job.Dir && r.Spec.Mode != job.Verify {
		if f.blocked, err = r.inTheWayOf(e.Path); err != nil {
			return r.fail(f, err)
		}
	}
	if e.Waiting = beginsAnew(e, have); e.Waiting {
		return r.fail(f, errUnsettled)
	}
	if r.Spec.Update && have != nil && have.Kind == e.Kind && r.newer(have, e) {
		err := errors.Join(r.ledger.note(e.Path, isSpared, 0), r.sets.noteSpared(e))
		r.settle(f, skipped, "")
		return errors.Join(err, r.links.mark(e, unusable))
	}
	if c.deferred, err = r.links.canFollow(e); c.deferred || err != nil {
		return err
	}
	verdict, err := r.judge(e, have)
	if r.WriteOnly && verdict != same {
		verdict = different
	}
	switch {
	case err != nil:
		return err
	case verdict == same:
		return r.keep(f, have, false)
	case verdict == different:
		c.differs = have != nil && !r.shard.brings()
		if c.reply, err = r.renew(f, have); c.reply == replyWant {
			r.mu.Lock()
			r.unasked += e.Size
			r.mu.Unlock()
		}
		return err
	}
	if err := r.sets.noteDoubt(e, have); err != nil {
		return err
	}
	c.reply = replyHash
	r.mu.Lock()
	f.comparison = &comparison{have: have, restamp: verdict == racy}
	r.files[f.id] = f
	r.expect(f)
	r.mu.Unlock()
	if r.Bridge.takes(f) {
		c.reply = replyLater
	} else {
		r.toHash.add(f)
	}
	return nil
}

func (r *receiver) newer(have *store.Item, e *job.Entry) bool {
	lead := have.ModTime.Std().Sub(e.ModTime.Std())
	return lead > 0 && lead >= r.dest.TimeResolution(have)
}

type verdict int

const (
	different verdict = iota
	same
	// unsure needs both contents hashed.
	unsure
	// racy is unsure because the last copy was made around the file's own time.
	racy
)

// racyWindow is how soon after a file's time a copy must have been published for
// a rewrite within that same second to have been missed. It allows for flushing,
// and for clocks that differ.
const racyWindow = 10 * time.Second

func (r *receiver) judge(e *job.Entry, have *store.Item) (verdict, error) {
	if have == nil || have.Kind != e.Kind || have.Size != e.Size || have.Target != e.Target {
		return different, nil
	}
	verifying := r.Spec.Mode == job.Verify || r.Spec.Confirm
	if have.Names > 1 && !verifying {
		if wrongly, err := r.links.wronglyShared(e, have); wrongly || err != nil {
			return different, err
		}
	}
	switch {
	case !hasData(e):
		return same, nil
	case verifying || r.Spec.Checksum:
		return unsure, nil
	}
	coarse := e.ModTime.Nsec == 0
	if have.ModTime != e.ModTime {
		unit := r.dest.TimeResolution(have)
		if unit == store.TimesNotKept {
			return unlessOffline(unsure, have), nil
		}
		if have.ModTime.Std().Sub(timeOfDoubt(e.ModTime).Std()).Abs() < unit {
			return unlessOffline(unsure, have), nil
		}
		if have.ModTime.Std().Sub(e.ModTime.Std()).Abs() >= unit {
			return different, nil
		}
		coarse = unit >= time.Second
	}
	if coarse && have.ChangeTime.Std().Sub(e.ModTime.Std()).Abs() <= racyWindow {
		return unlessOffline(racy, have), nil
	}
	return same, nil
}

// unlessOffline sends a file again rather than recall its copy from tape for a comparison that nobody asked for.
func unlessOffline(doubt verdict, have *store.Item) verdict {
	if have.Offline() {
		return different
	}
	return doubt
}

// keep leaves right contents in place, and puts their metadata right.
func (r *receiver) keep(f *inFile, have *store.Item, restamp bool) error {
	if r.Spec.Confirm {
		return r.confirm(f, have)
	}
	if r.Spec.Mode == job.Verify {
		r.settle(f, equal, "")
		return nil
	}
	if r.Spec.Writes() {
		if err := r.dest.Adjust(&f.entry, have, restamp); err != nil {
			return r.fail(f, err)
		}
	}
	r.settle(f, skipped, "")
	return nil
}

// renew acts on an entry that differs.
func (r *receiver) renew(f *inFile, have *store.Item) (reply, error) {
	e := &f.entry
	if r.Spec.Mode == job.Verify {
		r.settle(f, differing, mismatch(e, have))
		return replySkip, nil
	}
	if err := r.links.mark(e, rewritten); err != nil {
		return replySkip, err
	}
	if r.Spec.DryRun {
		r.foretellBackup(e, have)
		r.settle(f, copied, "")
		return replySkip, nil
	}
	if err := r.overlap.start(); err != nil {
		return replySkip, err
	}
	f.replaces = have != nil && have.Kind != job.Dir
	if reply, done, err := r.shard.renews(f, have); done {
		return reply, err
	} else if !hasData(e) {
		return replySkip, r.seal(f)
	}
	if err := r.checkRoom(f); err != nil {
		return replySkip, r.fail(f, err)
	}
	if err := r.sets.noteWanted(e); err != nil {
		return replySkip, err
	}
	r.awaitCoarseTick(e)
	found := r.findReuse(f, have)
	r.mu.Lock()
	defer r.mu.Unlock()
	f.comparison, f.missing, f.unwritten = nil, ranges.Whole(e.Size), e.Size
	r.files[f.id] = f
	r.awaited += e.Size
	r.expect(f)
	if f.reuse = found; found != nil {
		r.beginReuse(f)
		return replyLater, nil
	}
	if r.Bridge.takes(f) {
		return replyLater, nil
	}
	return replyWant, nil
}

// awaitCoarseTick holds a fresh file back until a rewrite of it would have a time
// that the destination can tell from this one. The sender sees any before that.
func (r *receiver) awaitCoarseTick(e *job.Entry) {
	const coarsest = 2 * time.Second
	if age := time.Since(e.ModTime.Std()); age.Abs() < coarsest {
		if unit := r.dest.TimeResolution(&store.Item{Entry: *e}); unit >= time.Second {
			time.Sleep(unit - max(age, 0))
		}
	}
}

func mismatch(e *job.Entry, have *store.Item) string {
	switch {
	case have == nil:
		return "missing at the destination"
	case have.Kind != e.Kind:
		return fmt.Sprintf("a %v at the source and a %v at the destination", e.Kind, have.Kind)
	case have.Size != e.Size:
		return fmt.Sprintf("%d bytes at the source and %d at the destination", e.Size, have.Size)
	case have.Target != e.Target:
		return fmt.Sprintf("points to %q at the source and to %q at the destination", e.Target, have.Target)
	}
	return "the contents differ"
}

// comparison is two hashes of one file, which both ends compute at once.
type comparison struct {
	have    *store.Item
	restamp bool

	own, peer *[32]byte
	// ownErr is set, with own, if the destination's file could not be hashed.
	ownErr error
}

// hash sums the destination's file when a comparison is new, and acts on it
// when both sums are in. A file comes here once for each.
func (r *receiver) hash(ctx context.Context) error {
	return r.toHash.serve(ctx, 1, func(batch []*inFile) error {
		r.busy()
		defer r.idle()
		f := batch[0]
		r.mu.Lock()
		c := f.comparison
		begun := c.own != nil
		r.mu.Unlock()
		if !begun {
			sum, err := sumOf(ctx, r.dest.Open, c.have)
			r.mu.Lock()
			c.own, c.ownErr = &sum, err
			waiting := c.peer == nil
			r.mu.Unlock()
			if waiting {
				return nil
			}
		}
		if ctx.Err() != nil || !r.take(f) {
			return nil
		}
		return r.compared(f, c)
	})
}

func (r *receiver) peerSums(sums []wire.Sum) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sum := range sums {
		if f := r.files[sum.File]; f != nil && f.comparison != nil && f.comparison.peer == nil {
			if f.comparison.peer = &sum.Hash; f.comparison.own != nil {
				r.toHash.add(f)
			}
		}
	}
}

func (r *receiver) compared(f *inFile, c *comparison) (err error) {
	late := answer{file: f.id, size: f.entry.Size}
	switch {
	case c.ownErr == nil && *c.own == *c.peer:
		err = cmp.Or(r.sets.noteEqual(f.entry.Path, c.have), r.keep(f, c.have, c.restamp))
	case c.ownErr != nil && r.Spec.Mode == job.Verify && !errors.Is(c.ownErr, store.ErrChanged):
		err = r.fail(f, c.ownErr)
	default:
		late.reply, err = r.renew(f, c.have)
	}
	r.answers.add(late)
	return err
}
