package posix

import (
	"context"

	"haul/internal/job"
	"haul/internal/ranges"
	"haul/internal/storage"
	"haul/internal/storage/staging"
)

// Journalled is storage.Resumed.Synced.
func Journalled(resumed storage.Writer) ranges.Set {
	return resumed.(*stagedFile).Synced(context.Background())
}

// ForeignName is a staging name on a server that runs no haul.
type ForeignName string

// NewForeignName is staging.NewName.
func NewForeignName(e *job.Entry) ForeignName {
	return ForeignName(staging.NewName(storage.FileID{}, e, staging.DataSuffix))
}

// NewForeignMarker is staging.NewMarker.
func NewForeignMarker() ForeignName { return ForeignName(staging.NewMarker(storage.FileID{})) }
func (n ForeignName) Valid() bool   { return staging.IsName(storage.FileID{}, string(n)) }
func (n ForeignName) IsFor(e *job.Entry) (file, version bool) {
	return staging.FileHash(string(n)) == staging.FileHashOf(e), staging.SameVersion(string(n), e)
}
func (n ForeignName) Abandoned(written job.Time) (adoptable, removable bool) {
	return staging.IsAbandoned(string(n), written, staging.AdoptAfter), staging.IsAbandoned(string(n), written, staging.RemoveAfter)
}
func (n ForeignName) Forsake()        { staging.Release(string(n)) }
func (n ForeignName) Elsewhere() bool { return !staging.OwnerOf(string(n)).Local() }
func (n ForeignName) Heartbeat() ForeignName {
	return ForeignName(staging.HeartbeatName(staging.OwnerOf(string(n))))
}

// LockName is a lock's name.
type LockName string

func NewForeignLockName(kind storage.LockKind) string {
	return staging.NewLock(storage.FileID{}, kind, staging.DataSuffix)
}
func IsLockName(name string) bool         { _, ok := staging.ParseLock(name); return ok }
func (n LockName) Describe() storage.Lock { lock, _ := staging.ParseLock(string(n)); return lock }
