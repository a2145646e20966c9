package union

import (
	"context"
	"path"
	"strings"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/job"
	"haul/internal/spill"
	"haul/internal/storage"
)

// claim says which branch supplies a path.
type claim struct {
	branch int
	isDir  bool
	// whole says that some branch lists the directory with all that it holds.
	whole bool
	// contested says that another branch has a different file there.
	contested bool
	// offset is that of the branch's entry in the scan's held log.
	offset int64
}

const (
	dirBit uint64 = 1 << iota
	wholeBit
	contestedBit
	claimBits = iota
)

func (s *Source) claimOn(path string) (c claim, found bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v, found, err := s.claims.Get(path)
	return claim{
		branch: int(v[0] >> claimBits), offset: int64(v[1]),
		isDir: v[0]&dirBit != 0, whole: v[0]&wholeBit != 0, contested: v[0]&contestedBit != 0,
	}, found, err
}

func (s *Source) putClaim(path string, c claim) error {
	v := spill.Value{uint64(c.branch) << claimBits, uint64(c.offset)}
	if c.isDir {
		v[0] |= dirBit
	}
	if c.whole {
		v[0] |= wholeBit
	}
	if c.contested {
		v[0] |= contestedBit
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims.Put(path, v)
}

// Scan passes on the entries of a sole branch as they come. It holds the others back until the back end has
// listed all, since only then is it known which branch supplies each path. Calls must not overlap.
func (s *Source) Scan(ctx context.Context, emit func(*storage.Info) error) error {
	s.mu.Lock()
	err := s.claims.Close()
	s.claims = spill.Table{}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	run := &scan{Source: s, emit: emit}
	defer run.close()
	if err := s.Source.Scan(ctx, run.take); err != nil {
		return err
	}
	for offset := int64(0); offset < run.held.End(); {
		entry, next, err := run.heldAt(offset)
		if err == nil {
			err = run.release(ctx, entry)
		}
		if err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		offset = next
	}
	return nil
}

// scan is the state of one Scan.
type scan struct {
	*Source
	emit func(*storage.Info) error
	// held has a heldEntry for each entry of the branches that are not sole, in the back end's order.
	held spill.Log
	// emitted has the directories that have been emitted, apart from those of sole branches.
	emitted spill.Table
	// aboveContested has the directories above each contested path, and hasContest says that there is one.
	aboveContested spill.Table
	hasContest     bool
	// tree is opened when the first set is read.
	tree storage.SetTree
}

func (r *scan) close() {
	r.held.Close()
	r.emitted.Close()
	r.aboveContested.Close()
	if r.tree != nil {
		r.tree.Close()
	}
}

type heldEntry struct {
	_      struct{} `cbor:",toarray"`
	Branch int
	// Info has the job's path.
	Info *storage.Info
}

// Names need not be UTF-8.
var heldDecoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()

func (r *scan) heldAt(offset int64) (entry heldEntry, next int64, err error) {
	record, next, err := r.held.At(offset)
	if err == nil {
		err = heldDecoding.Unmarshal(record, &entry)
	}
	return entry, next, err
}

var errTooLong = &job.Error{Cause: "a path in it would be over 64 KiB long at the destination", Remedy: "copy it under a shorter name"}

// take is given each entry of the back end. storage.Walk lists the implied directories before all else.
func (r *scan) take(info *storage.Info) error {
	index, below := branchOf(info.Path)
	op := &r.spec.Operands[index]
	info.Path = job.Join(op.As, below)
	sole, isSole := r.sole[op.As]
	switch {
	case op.Implied && (info.Kind != job.Dir || !r.branches[index].taken):
		return nil
	case len(info.Path) > job.MaxPath:
		return r.emit(storage.Unreadable(op.As, errTooLong))
	case info.Kind == job.Unreadable: // It takes no name, and keeps what the destination has there from being deleted.
		return r.emit(info)
	case !isSole || sole != index:
		return r.hold(index, info)
	case below == ".":
		if _, err := r.emitParent(info); err != nil {
			return err
		}
	}
	return r.emit(info)
}

// hold keeps an entry for later, and gives its branch the claim to its path if no better one has that.
func (r *scan) hold(index int, info *storage.Info) error {
	info.Attachment = nil
	record, err := cbor.Marshal(heldEntry{Branch: index, Info: info})
	if err != nil {
		return err
	}
	own := claim{branch: index, isDir: info.Kind == job.Dir, whole: info.Kind == job.Dir && !info.Partial}
	own.offset, err = r.held.Append(record)
	if err != nil {
		return err
	}
	best, found, err := r.claimOn(info.Path)
	if err != nil {
		return err
	}
	whole, contested := own.whole || best.whole, best.contested
	if found && !contested && !own.isDir && !best.isDir {
		rival, _, err := r.heldAt(best.offset)
		if err != nil {
			return err
		}
		contested = differ(info, rival.Info)
	}
	if contested {
		if err := r.noteContested(info.Path); err != nil {
			return err
		}
	}
	if !found || r.beats(own, best) {
		best = own
	}
	best.whole, best.contested = whole, contested
	return r.putClaim(info.Path, best)
}

func (r *scan) beats(a, b claim) bool {
	if r.spec.FirstWins && a.isDir != b.isDir {
		return a.isDir
	}
	return r.branches[a.branch].rank < r.branches[b.branch].rank
}

// release emits a held entry, unless another branch supplies its path.
func (r *scan) release(ctx context.Context, entry heldEntry) error {
	info := entry.Info
	if r.spec.Operands[entry.Branch].Implied { // It is emitted when an entry in it is.
		return nil
	}
	if inDir, err := r.emitParent(info); !inDir || err != nil {
		return err
	}
	best, _, err := r.claimOn(info.Path)
	switch {
	case err != nil:
		return err
	case best.isDir && info.Kind == job.Dir:
		_, err := r.emitDir(info.Path, info)
		return err
	case best.contested && !best.isDir && r.trees == nil:
		return r.failContested(entry, best)
	case best.branch == entry.Branch:
		return r.emitWinner(ctx, entry, best)
	case r.spec.FirstWins:
		return nil
	}
	return r.reportLoser(entry, best)
}

// reportLoser fails an entry whose path another branch supplies, unless the two are the same file.
func (r *scan) reportLoser(loser heldEntry, best claim) error {
	winner, _, err := r.heldAt(best.offset)
	if err != nil {
		return err
	}
	copied, left := r.sourcePath(winner), r.sourcePath(loser)
	if id := winner.Info.ID; id == loser.Info.ID && (id != storage.FileID{} || copied == left) {
		return nil
	}
	return r.emit(storage.Unreadable(loser.Info.Path, &job.Error{
		Cause:  "two sources map to this name, so " + copied + " was copied and " + left + " was not",
		Remedy: "copy them to different directories",
	}))
}

// sourcePath is the path by which a user knows an entry at the source.
func (r *scan) sourcePath(entry heldEntry) string {
	op := r.spec.Operands[entry.Branch]
	if op.As == "." {
		return path.Join(op.Path, entry.Info.Path)
	}
	return path.Join(op.Path, strings.TrimPrefix(entry.Info.Path, op.As))
}

// emitParent emits the directories above an entry, unless that has been done. It reports false if a file has the name of one.
func (r *scan) emitParent(info *storage.Info) (isDir bool, err error) {
	if info.Path == "." {
		return true, nil
	}
	parent, _ := job.Split(info.Path)
	return r.emitDir(parent, info)
}

// emitDir emits a directory and those above it, unless that has been done. It reports false if a file has the name of one.
// A directory that no branch describes is open to all, and has the time of the entry that needs it.
func (r *scan) emitDir(dir string, neededBy *storage.Info) (isDir bool, err error) {
	if _, done, err := r.emitted.Get(dir); done || err != nil || dir == "." && !r.hasTop {
		return true, err
	}
	best, found, err := r.claimOn(dir)
	if err != nil || found && !best.isDir {
		return false, err
	}
	info := &storage.Info{Entry: job.Entry{Path: dir, Kind: job.Dir, Mode: 0o755, ModTime: neededBy.ModTime}}
	if found {
		entry, _, err := r.heldAt(best.offset)
		if err != nil {
			return false, err
		}
		info = entry.Info
	}
	if inDir, err := r.emitParent(info); !inDir || err != nil {
		return false, err
	}
	if err := r.emitted.Put(dir, spill.Value{}); err != nil {
		return false, err
	}
	info.Partial = !best.whole
	return true, r.emit(info)
}
