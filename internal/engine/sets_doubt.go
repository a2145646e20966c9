package engine

import (
	"time"

	"haul/internal/job"
	"haul/internal/store"
	"haul/internal/wire"
)

// This file deals with a set that is rewritten at the source under its old sizes and times.
//
// The job that sees this holds the root back. But the next job would skip the members that
// are in place, and put the new root over them. So their times at the destination are set
// back by a fixed amount, which makes any later job compare their contents. The same
// is done where another job has written the set under those sizes and times.

// doubtSeconds is two days, which shows even on storage that keeps only dates.
const doubtSeconds = 2 * 24 * 60 * 60

// timeOfDoubt is the time of a copy that may not be the source's version, although it was made from a file with that time.
func timeOfDoubt(t job.Time) job.Time { return job.Time{Sec: t.Sec - doubtSeconds, Nsec: t.Nsec} }

// noteDoubt takes a file that is to be compared by content. If an earlier job has marked it, another may
// have cleared the marks of further members since, for its own version. So it counts as a sign of that job.
func (k *keeper) noteDoubt(e *job.Entry, have *store.Item) error {
	const coarsest = 2 * time.Second
	if k == nil || have.ModTime.Std().Sub(timeOfDoubt(e.ModTime).Std()).Abs() > coarsest {
		return nil
	}
	return k.copies.noteRival(e.Path)
}

// timeSetter is a destination that can set a file's time and leave the rest of its metadata alone.
type timeSetter interface {
	SetTime(path string, t job.Time) error
}

// looksUnchanged reports whether a copy of the listed version would pass for a file as it is now.
func (k *keeper) looksUnchanged(path string, listed listedFile, now *wire.Change) bool {
	copied := &store.Item{Entry: job.Entry{Path: path, Kind: job.File, ModTime: listed.modTime}}
	return listed.kind == job.File && listed.size > 0 && now.Size == listed.size && k.hasTime(copied, now.ModTime)
}

// markInDoubt marks all of a set's files that are in place, as its writer may not have reached some of them yet.
// That includes those which a parked file was to replace, since they may be another job's.
func (k *keeper) markInDoubt(r *root) error {
	return k.eachListed(r, func(path string, file listedFile) error {
		standing, _, err := k.ledger.lookUp(path)
		if standing != isSettled && standing != isParked || file.kind != job.File || file.size == 0 || err != nil {
			return err
		}
		return k.failEntry(&job.Entry{Path: path}, k.setBack(path, file))
	})
}

// setBack gives a file its time of doubt, unless it has ceased to be the listed version.
func (k *keeper) setBack(path string, file listedFile) error {
	items, err := k.statNow([]string{path})
	if err != nil {
		return err
	}
	have := items[0]
	if have == nil || have.Kind != job.File || have.Size != file.size || !k.hasTime(have, file.modTime) {
		return nil
	}
	marked := have.Entry
	marked.Path, marked.ModTime = path, timeOfDoubt(file.modTime)
	if dest, able := k.dest.(timeSetter); able {
		return dest.SetTime(path, marked.ModTime)
	}
	return k.dest.Adjust(&marked, have, false)
}
