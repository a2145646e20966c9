package compare

import (
	"context"

	"haul/internal/job"
	"haul/internal/recheck"
	"haul/internal/storage"
)

// Earlier is the file that an earlier copy has at an entry's path.
type Earlier struct {
	Snapshot storage.Snapshot
	// Number is the copy's position in Spec.LinkDest, from 1.
	Number uint8
	File   *storage.Info
	// Verdict is Same, Different, or Unsure until the contents have been compared.
	Verdict Verdict
	// MayLink says that only other contents would keep the file from being linked.
	MayLink bool
}

// rank orders the files that cannot be linked. It is higher for one that is likely to save more work.
func (e *Earlier) rank() int {
	switch {
	case e == nil:
		return 0
	case e.Verdict == Different:
		return 1
	case e.Verdict == Unsure:
		return 2
	}
	return 3
}

// maxResentRoot is the size up to which a likely root is sent again if its earlier copy is on tape.
// A link to it could not be read to find its members. A larger file with such a name is taken for data.
const maxResentRoot = 16 << 20

// IsLikelyRoot reports whether an entry is known to be a root, or is named like one and is too small to be taken for data.
func IsLikelyRoot(e *job.Entry) bool {
	return e.Root || e.Size <= maxResentRoot && recheck.MayBeRoot(&storage.Info{Entry: *e})
}

// FindEarlier returns the most useful file that the earlier copies have for an entry, or nil. Of equals it takes the first.
// With distrust, equal sizes and times prove nothing. An error ends the job, and a copy that cannot be read is passed over.
func (j Judge) FindEarlier(ctx context.Context, e *job.Entry, distrust bool) (best *Earlier, err error) {
	if len(j.Spec.LinkDest) == 0 || e.Kind != job.File {
		return nil, nil
	}
	for i, snapshot := range j.Dest.Snapshots.Snapshots() {
		if snapshot == nil {
			continue
		}
		file, err := snapshot.Stat(ctx, e.Path)
		if storage.IsFatal(err) {
			return nil, err
		}
		if file == nil || file.Kind != job.File {
			continue
		}
		found := &Earlier{Snapshot: snapshot, Number: uint8(i + 1), File: file, Verdict: j.judgeEarlier(ctx, e, file, distrust)}
		found.MayLink = found.Verdict != Different && !IsSourceFile(e, file) && snapshot.MayLink(ctx, e, file)
		if found.MayLink {
			return found, nil
		}
		if found.rank() > best.rank() {
			best = found
		}
	}
	return best, nil
}

func (j Judge) judgeEarlier(ctx context.Context, e *job.Entry, file *storage.Info, distrust bool) Verdict {
	verdict := j.Contents(ctx, e, file)
	switch {
	case verdict == Different || !e.HasData():
		return verdict
	case file.Offline && IsLikelyRoot(e):
		return Different
	case verdict == Same && !distrust:
		return Same
	case file.Offline && !j.Spec.Checksum:
		return Different
	}
	return Unsure // That includes SameSize, since the file may be a member of a set that has no root here yet.
}

// IsSourceFile reports whether a file at the destination's end is the source's own, if the sender has told.
// A link to that would be no copy, and would change the source's change time.
func IsSourceFile(e *job.Entry, file *storage.Info) bool {
	return e.SourceVersion != nil && e.SourceVersion.Inode == file.NewSourceVersion().Inode
}
