package storage

import (
	"context"

	"haul/internal/job"
)

// The rights of a file's group, and of all others, among the bits of its mode.
const GroupBits, OtherBits = 0o070, 0o007

// Owners is for storage with users and groups. Without it, a job with job.Spec.Chown is refused.
type Owners interface {
	// FindOwners returns the numbers of a user and a group, as principals without names. Each is given by name or by
	// number, and is nil if it is given as "". It fails for a name that is unknown. It may be called before WriteFS.Begin.
	FindOwners(ctx context.Context, user, group string) (owner, ownerGroup *job.Principal, err error)
	// DropForbidden takes out of an entry the owner, the group and the setuid and setgid bits that the job has no right to set.
	DropForbidden(e *job.Entry)
}

// Specials is for storage whose Create also makes pipes, sockets and devices. Without it, those are skipped.
type Specials interface {
	// CanMake reports whether the job can make, and has the right to make, an entry of that type.
	CanMake(job.SpecialType) bool
}
