package swap

import (
	"bytes"
	"cmp"
	"context"

	"haul/internal/compare"
	"haul/internal/engine"
	"haul/internal/job"
	"haul/internal/listing"
	"haul/internal/storage"
)

// destScan is one comparison of the files of some sets at the destination with the job's versions, a batch at a time.
//
// Each file must have its size and time. Another job's version may have the same, so a file that this job has written or
// compared by content must also have its identity. Any other file is hashed at both ends, if there is a sign of another job.
type destScan struct {
	check *destCheck
	// contended are the roots at which another job has shown itself. Each of their files must be known or hashed.
	contended map[*root]bool
	// mayBeGone accepts a missing file, since a set that has its root may be taken away by its reader.
	mayBeGone bool

	batch []expectedFile
	// otherTime has one file of each root that differs only in its time.
	otherTime map[*root]string
	// otherContents are the roots with a file whose hash differs, or that had to be hashed and could not be.
	otherContents map[*root]bool
	// hashed says that some files have been hashed, and secondRound that all have been which needed it.
	hashed, secondRound bool
}

// expectedFile is a file that a root needs at the destination. currentPath is its hidden path while it is held.
type expectedFile struct {
	root              *root
	path, currentPath string
	listed            listedFile
}

// unverifiedFile is a file in place that has the size of the job's version, and yet may be another job's.
type unverifiedFile struct {
	expectedFile
	existing *storage.Info
	// needsProof fails its root also if the file cannot be hashed.
	needsProof bool
}

func (c *destCheck) newScan() *destScan {
	return &destScan{check: c, contended: make(map[*root]bool), otherTime: make(map[*root]string), otherContents: make(map[*root]bool)}
}

// run fails the roots of which a file that the job has held, committed or skipped is no longer there.
func (s *destScan) run(ctx context.Context, roots []*root) error {
	err := s.compareAll(ctx, roots)
	if err == nil && s.hashed { // Hashing takes time, in which files may have changed.
		s.secondRound = true
		err = s.compareAll(ctx, roots)
	}
	if err != nil {
		return err
	}
	for r, path := range s.otherTime {
		if s.check.keepsTimes {
			r.failAsChanged(path, changedAtDest)
		}
	}
	for _, r := range roots {
		// The next run may find no sign of the other job any more, and would then go by sizes and times.
		if s.otherContents[r] || r.state == failed && s.contended[r] {
			if err := setBackTimes(ctx, s.check.env, s.check.roots, r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *destScan) compareAll(ctx context.Context, roots []*root) error {
	for _, r := range roots {
		err := s.check.roots.eachListed(r, func(path string, file listedFile) error {
			return s.add(ctx, expectedFile{root: r, path: path, currentPath: path, listed: file})
		})
		if err != nil {
			return err
		}
	}
	return s.compareBatch(ctx)
}

// add adds a file to the batch, unless it is yet to get its name in the swap.
func (s *destScan) add(ctx context.Context, f expectedFile) error {
	fileState, offset, err := s.check.env.Ledger.Get(f.path)
	switch {
	case err != nil:
	case fileState == listing.StateHeld:
		f.currentPath, err = s.check.held.hiddenPathAt(offset)
	case fileState != listing.StateInPlace || s.check.roots.isWithdrawn(f.path):
		return nil
	}
	if err != nil {
		return err
	}
	s.batch = append(s.batch, f)
	if len(s.batch) < engine.MaxBatch {
		return nil
	}
	return s.compareBatch(ctx)
}

func (s *destScan) compareBatch(ctx context.Context) error {
	paths := make([]string, len(s.batch))
	for i, f := range s.batch {
		paths[i] = f.currentPath
	}
	items, err := statNow(ctx, s.check.env, paths...)
	if err != nil {
		return err
	}
	var unverified []unverifiedFile
	for i, f := range s.batch {
		existing := items[i]
		if !s.compareMetadata(ctx, f, existing) {
			continue
		}
		known, same, err := s.check.copies.recognize(f.path, existing)
		if err != nil {
			return err
		}
		if same || !known && s.secondRound || s.otherContents[f.root] {
			continue
		}
		if needsProof := known || s.contended[f.root] || s.check.assumed.has(f.path); needsProof || s.isRecent(existing) {
			unverified = append(unverified, unverifiedFile{f, existing, needsProof})
		}
	}
	s.batch = s.batch[:0]
	return s.compareContents(ctx, unverified)
}

// compareMetadata notes how a file differs from the listed version. It reports whether the file
// looks right and is in place with some data, so that it could still be another job's version.
func (s *destScan) compareMetadata(ctx context.Context, f expectedFile, existing *storage.Info) bool {
	isHeld := f.currentPath != f.path
	switch {
	case existing == nil && s.mayBeGone:
		return false
	case existing == nil || existing.Kind != f.listed.kind || existing.Size != f.listed.size || existing.Target != f.listed.target:
		f.root.failAsChanged(f.path, changedAtDest)
		return false
	case existing.Kind != job.File:
		return false
	case s.check.env.Spec.Omit.Times, s.check.copies.keptTime(f.path, existing): // Its time says nothing about its version.
	case s.check.assumed.has(f.path): // It has yet to get its time.
	case hasTime(ctx, s.check.env, existing, f.listed.modTime):
		s.check.keepsTimes = true
	case !isHeld && isPortableTime(f.listed.modTime):
		s.otherTime[f.root] = cmp.Or(s.otherTime[f.root], f.path)
		if s.check.keepsTimes {
			return false
		}
	}
	return !isHeld && existing.Size > 0
}

// isRecent reports whether a file has changed at the destination since the job began, or so shortly
// before that its writer may be a job which this one overlaps with, or which it has just given way to.
func (s *destScan) isRecent(existing *storage.Info) bool {
	spec, began := s.check.env.Spec, s.check.began
	switch {
	case !hasIdentity(existing) || spec.Shard != nil: // The other shards have just put their files there.
		return false
	case spec.Settle > 0: // A watch would otherwise read again what its last passes have copied.
		return !existing.QuietSince(began)
	}
	return !existing.QuietSince(began.Add(-compare.RacyWindow))
}

// compareContents fails the roots of the files whose contents are not the source's.
func (s *destScan) compareContents(ctx context.Context, files []unverifiedFile) error {
	if len(files) == 0 {
		return nil
	}
	s.hashed = true
	atDest, atSource, err := s.check.source.hashAtBothEnds(ctx, files)
	for i := 0; i < len(files) && err == nil; i++ {
		f := files[i]
		compared := len(atDest[i]) > 0 && len(atSource[i]) > 0
		if compared && bytes.Equal(atDest[i], atSource[i]) {
			err = s.check.copies.noteEqual(f.path, f.existing)
		} else if compared || f.needsProof {
			f.root.failAsChanged(f.path, changedAtDest)
			s.otherContents[f.root] = true
		}
	}
	return err
}
