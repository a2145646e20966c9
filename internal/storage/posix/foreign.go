package posix

import (
	"os"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
)

// Journalled returns what a resumed file is known to hold, for a source that
// cannot check it chunk by chunk. The file forgets that it may hold more.
func Journalled(resumed storage.Writer) (flushed ranges.Set) {
	f := resumed.(*stagedFile)
	f.copyFromLender()
	f.journal.Lock()
	defer f.journal.Unlock()
	_ = f.dest.at(f.entry.Path, func(dir *directory, _ string) error { // without a journal nothing is known
		flushed = readJournal(dir.fd, f.name, f.entry.Size)
		return nil
	})
	f.tracking.Lock()
	defer f.tracking.Unlock()
	f.unwritten = flushed.Complement(f.entry.Size)
	return flushed
}

// ForeignName is a staging name on a server that runs no haul, where no inode number is to be had.
type ForeignName string

// NewForeignName returns one of this process's for a version of a file.
func NewForeignName(e *job.Entry) ForeignName {
	return ForeignName(stagingName(storage.FileID{}, e, dataSuffix))
}

// Valid reports whether haul gave this name. The other methods need that.
func (n ForeignName) Valid() bool {
	_, ok := parseStagingName(storage.FileID{}, string(n))
	return ok
}

// IsFor reports whether the name stages e, and whether in this version.
func (n ForeignName) IsFor(e *job.Entry) (file, version bool) {
	return nameHashIn(string(n)) == nameHashIn(string(NewForeignName(e))), sameVersion(string(n), e)
}

// Abandoned reports whether a job may take up the file, last written at that time, and whether it may remove it.
func (n ForeignName) Abandoned(written job.Time) (adoptable, removable bool) {
	owner, _ := parseStagingName(storage.FileID{}, string(n))
	item := &storage.Info{ChangeTime: written, Links: 1, UID: uint32(os.Geteuid())}
	return abandoned(string(n), owner, item, adoptionPatience), abandoned(string(n), owner, item, foreignPatience)
}

// Forsake lets another job of this process take up the file.
func (n ForeignName) Forsake() { forsaken.Store(string(n), true) }
