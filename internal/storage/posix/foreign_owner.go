package posix

import (
	"haul/internal/job"
	"haul/internal/storage"
)

// NewForeignMarker returns a name of this process's that passes IsMarker.
func NewForeignMarker() ForeignName {
	return ForeignName(stagingName(storage.FileID{}, &job.Entry{}, linkSuffix))
}

// Elsewhere reports whether the name's owner is on another host or in another container, where its process cannot be seen.
func (n ForeignName) Elsewhere() bool {
	owner, _ := parseStagingName(storage.FileID{}, string(n))
	return !owner.local()
}

// Heartbeat returns the name by which this one's owner shows that it is alive. All names of one process give the same.
func (n ForeignName) Heartbeat() ForeignName {
	owner, _ := parseStagingName(storage.FileID{}, string(n))
	return ForeignName(ownedName(storage.FileID{}, &job.Entry{Path: "heartbeat"}, owner, 0, linkSuffix))
}
