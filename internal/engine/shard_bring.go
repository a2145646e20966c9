package engine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/store"
)

// shardStorage is what a destination needs for shards to meet in it. The methods are those of store.Dest.
type shardStorage interface {
	setStorage
	JoinShards(job.Manifest) (*store.Shards, error)
}

// shard is a receiver's part in a job that several share. Its methods do
// nothing if it is nil.
//
// A first pass publishes only new files that are no roots, and holds the rest
// back under hidden names. The last pass is an ordinary job that takes those
// instead of asking for their data. So sets, links and deletion follow their
// usual rules, and whatever a shard has not brought is merely sent then.
type shard struct {
	*receiver
	*job.Shard
	storage  shardStorage
	fellows  *store.Shards
	manifest job.Manifest
	// recorded says that this shard has been through its share before.
	recorded bool
	// timid makes a last pass, which lacks records, change no file.
	timid bool
	// pieces are all the records', by file.
	pieces map[string][]store.Piece
	// working is read by the goroutine that shows signs of life, which stopSigns ends.
	working   atomic.Bool
	stopSigns func()
	// The planner alone sets these. Ended says that the others have been told how this pass's claim
	// ended, and allDurable that the data of all shards that it knows of is on stable storage.
	ended, allDurable bool

	// The receiver's mu guards the rest.
	own     store.ShardRecord
	parts   map[*inFile]store.Piece
	changed bool
	// taken is what the last pass publishes, and a first one has counted.
	taken job.Summary
}

// joinShards returns nil for a job without shards.
func (r *receiver) joinShards(ctx context.Context, origin *job.Origin) (_ *shard, err error) {
	if r.Spec.Shard == nil {
		return nil, nil
	}
	s := &shard{receiver: r, Shard: r.Spec.Shard, pieces: make(map[string][]store.Piece), parts: make(map[*inFile]store.Piece)}
	var able bool
	switch s.storage, able = r.dest.(shardStorage); {
	case !able || s.Brings() && origin.Manifest == nil:
		return nil, job.ErrNoShards
	case s.Brings():
		s.manifest = *origin.Manifest
	default:
		s.manifest = s.Turn.Manifest
	}
	if s.fellows, err = s.storage.JoinShards(s.manifest); err != nil {
		return nil, err
	}
	roll, err := s.fellows.Roll()
	if err == nil && !s.Brings() && s.Turn.Claim > 0 {
		if err = errUnfinished; roll.Claim <= s.Turn.Claim { // else it came so late that the turn has passed on
			err = s.fellows.TakeUp(s.Turn.Claim)
		}
	}
	if err != nil {
		s.fellows.Close()
		return nil, err
	}
	s.recorded, s.timid = !slices.Contains(roll.Missing, s.Index), !s.Brings() && len(roll.Missing) > 0
	if !s.Brings() && !s.timid {
		s.readRecords()
		s.fellows.Inherit()
	}
	s.working.Store(true)
	s.showSigns(ctx)
	return s, nil
}

func (s *shard) brings() bool { return s != nil && s.Brings() }

// passesOver reports whether a first pass leaves an entry alone: because the
// shard's record stands, or because the file is no longer the manifest's.
func (s *shard) passesOver(c *candidate) bool {
	if !s.brings() || !s.recorded && !c.retried {
		return false
	}
	if c.retried {
		s.leaveOpen()
	}
	s.settle(c.inFile, handedOn, "")
	return true
}

func (s *shard) leaveOpen() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.own.Open++
}

// absorbs takes the outcomes that are not a first pass's to tell.
func (s *shard) absorbs(e *job.Entry, result outcome, detail string) bool {
	if !s.brings() {
		return false
	}
	if result == failed {
		s.leaveOpen()
		if detail != "" && (!s.Deletes || detail != store.ErrDirInTheWay.Detail()) { // that is no trouble to a pass that deletes
			s.notice(e.Path, "left to the shard that finishes the job: "+detail)
		}
	}
	return result == failed || result == skipped && !countsAsFile(e)
}

// countsAsFile is true for one part of a split file, so that the shards' summaries add up.
func countsAsFile(e *job.Entry) bool { return e.Part == nil || e.Part.Start == 0 }

// renews is renew for what shards deal with in their own way, and reports whether it was that.
func (s *shard) renews(f *inFile, have *store.Item) (_ reply, done bool, err error) {
	switch e := &f.entry; {
	case s == nil:
		return replySkip, false, nil
	case s.timid:
		return replySkip, true, errUnfinished
	case !s.Brings():
		return s.takeHeld(f)
	default:
		s.mu.Lock()
		s.changed = true
		hashed := f.comparison != nil
		s.mu.Unlock()
		if hashed { // its size and time would not tell the last pass, should the new version get lost
			s.leaveOpen()
		}
		if e.Part != nil {
			return replyLater, true, s.beginPart(f, have)
		} else if !hasData(e) && s.holdsBack(f) {
			s.settle(f, handedOn, "")
			return replySkip, true, nil
		} else if hasData(e) && s.fellows.Holds(e) {
			s.settle(f, skipped, "")
			return replySkip, true, nil
		}
		return replySkip, false, nil
	}
}

// beginPart asks for a range of a file, but for what the shared file or the old version has of it.
func (s *shard) beginPart(f *inFile, have *store.Item) error {
	e, part := &f.entry, ranges.Set{*f.entry.Part}
	if !hasData(e) || !part.Within(e.Size) {
		return job.Violation("it listed a part that does not fit %q", e.Path)
	}
	s.awaitCoarseTick(e)
	staged, piece, kept, err := s.fellows.StagePart(e)
	if err != nil {
		s.answers.add(answer{file: f.id})
		return s.fail(f, err)
	}
	f.staged = staged
	found := &reuse{unasked: kept}
	if len(kept) == 0 {
		found = cmp.Or(s.findDelta(e, have), found)
	}
	for _, other := range part.Complement(e.Size) {
		found.unasked.Remove(other)
	}
	lacking := slices.Clone(part)
	for _, there := range found.unasked {
		lacking.Remove(there)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.parts[f] = piece; len(s.parts) > maxParts {
		f.drop()
		return job.Violation("it split too many files")
	}
	// Progress counts the part alone.
	s.expect(f)
	s.progress.BytesTotal -= e.Size - part.Len()
	f.comparison, f.missing, f.unwritten, f.reuse = nil, part, part.Len(), found
	s.files[f.id], s.awaited, s.toAsk = f, s.awaited+part.Len(), append(s.toAsk, f)
	s.askFor(f, lacking)
	s.askForHashes()
	return nil
}

// maxParts is one at each end of a shard's part of each line.
const maxParts = 4

// holdsBack reports whether a file's name is the last pass's to give. Under --update
// that has to see each new file, which may join the set of a root that it spares.
func (s *shard) holdsBack(f *inFile) bool {
	return f.replaces || f.isRoot || f.entry.Root || f.entry.Linked || s.Spec.Update
}

// publish is the receiver's publishBatch in a first pass.
func (s *shard) publish(batch []*inFile) (fatal error) {
	// A member that another job has brought meanwhile counts as replaced, and so is held.
	if err := s.sets.noteTaken(batch); err != nil {
		for _, f := range batch {
			f.leave()
		}
		return err
	}
	var free, held []*inFile
	for _, f := range batch {
		switch {
		case f.entry.Part != nil:
			s.settleHeld(f)
		case s.holdsBack(f):
			held = append(held, f)
		default:
			free = append(free, f)
		}
	}
	s.mu.Lock()
	s.own.Added += int64(len(free))
	s.mu.Unlock()
	if fatal = s.publishBatch(free); len(held) == 0 {
		return fatal
	}
	parked, errs := s.storage.Park(stagedOf(held))
	store.Each(len(held), s.dest.MetadataParallelism(), func(i int) {
		if errs[i] == nil {
			errs[i] = s.fellows.Hold(parked[i], &held[i].entry)
		}
	})
	for i, f := range held {
		if errs[i] == nil {
			s.settleHeld(f)
		} else {
			fatal = cmp.Or(fatal, s.fail(f, errs[i]))
		}
	}
	return fatal
}

// settleHeld counts a file or a part that is flushed, and waits for the last pass.
func (s *shard) settleHeld(f *inFile) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if piece, isPart := s.parts[f]; isPart {
		s.own.Pieces = append(s.own.Pieces, piece)
	}
	if countsAsFile(&f.entry) {
		s.summary.Files++
	}
	s.summary.Bytes += f.arrived
	s.progress.Files++
	s.retire(f)
}

// recordSuccess flushes the names of all that the shard has brought, and only then says so.
func (s *shard) recordSuccess(ctx context.Context, p *planner) error {
	if s.recorded {
		return nil
	}
	s.busy()
	defer s.idle()
	s.letGo()
	err := forwards(ctx, &p.dirs, asEntry(func(e *job.Entry) error { return s.dest.FlushDir(e.Path) }))
	if err := cmp.Or(err, s.dest.FlushDir("."), s.dest.Flush()); err != nil {
		return err
	}
	s.mu.Lock()
	record := s.own
	s.mu.Unlock()
	record.Durable = s.dest.Durable()
	return s.fellows.Record(record)
}
