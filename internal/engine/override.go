package engine

import (
	"context"
	"slices"

	"haul/internal/chmod"
	"haul/internal/job"
	"haul/internal/storage"
)

// overrides turns an entry as the source has it into the entry that the user wants at the destination. The planner
// applies it first, so every later step sees only the result. It does not change after newOverrides.
type overrides struct {
	omit  job.Omit
	modes chmod.Changes
	// owner and group are those of Spec.Chown, as the destination numbers them. Either may be nil.
	owner, group *job.Principal
	// owners is nil unless the job overrides metadata, or omits what is forbidden.
	owners storage.Owners
}

// newOverrides looks up the names in Spec.Chown. It changes nothing, and may come before the destination's Begin.
func newOverrides(ctx context.Context, spec *job.Spec, owners storage.Owners) (o overrides, err error) {
	o.omit = spec.Omit
	o.modes, err = spec.ModeChanges()
	if err != nil || spec.Chmod+spec.Chown == "" && !spec.Omit.Forbidden {
		return o, err
	}
	o.owners = owners
	if spec.Chown == "" {
		return o, nil
	}
	if owners == nil {
		return o, storage.Unsupported("owners and groups")
	}
	user, group, err := job.SplitChown(spec.Chown)
	if err != nil {
		return o, err
	}
	o.owner, o.group, err = owners.FindOwners(ctx, user, group)
	return o, err
}

// apply leaves alone what e points to, which the sender may share.
func (o *overrides) apply(e *job.Entry) {
	if o.omit.HardLinks {
		e.Linked, e.LinkTo = false, ""
	}
	if o.modes == nil && o.owners == nil || e.Kind == job.Unreadable {
		return
	}
	var extra job.Extra
	if e.Extra != nil {
		extra = *e.Extra
	}
	if o.modes != nil && e.Kind != job.Symlink {
		e.Mode = o.modes.Apply(e.Mode, e.Kind == job.Dir)
		extra.ACL = aclWithMode(extra.ACL, e.Mode)
	}
	if o.owner != nil {
		extra.Owner = o.owner
	}
	if o.group != nil {
		extra.Group = o.group
	}
	if e.Extra != nil || o.owner != nil || o.group != nil {
		e.Extra = new(extra)
	}
	if o.owners != nil {
		o.owners.DropForbidden(e)
	}
}

// aclWithMode returns an ACL as chmod would leave it. An ACL repeats the mode, and the two must agree, or each job would set both again.
func aclWithMode(acl []job.ACLEntry, mode uint32) []job.ACLEntry {
	const ownerTag, groupTag, maskTag, othersTag = 0x01, 0x04, 0x10, 0x20
	hasMask := slices.ContainsFunc(acl, func(line job.ACLEntry) bool { return line.Tag == maskTag })
	acl = slices.Clone(acl)
	for i, line := range acl {
		switch {
		case line.Tag == ownerTag:
			acl[i].Perm = uint16(mode >> 6 & 7)
		case line.Tag == maskTag, line.Tag == groupTag && !hasMask:
			acl[i].Perm = uint16(mode >> 3 & 7)
		case line.Tag == othersTag:
			acl[i].Perm = uint16(mode & 7)
		}
	}
	return acl
}

// alter reports whether old may have a mode or an owner that Chmod or Chown would change. Such a change
// must not reach the source's own file, which the destination may show under another name or by another route.
func (o *overrides) alter(e *job.Entry, old *storage.Info) bool {
	const setgid = 0o2000
	otherMode := old.Mode != e.Mode && (e.Kind != job.Dir || old.Mode != e.Mode|setgid) // A directory keeps an inherited setgid bit.
	switch {
	case o.modes != nil && !o.omit.Modes && e.Kind != job.Symlink && otherMode:
		return true
	case o.owner != nil && e.Extra.Owner != nil && old.UID != o.owner.ID:
		return true
	}
	return o.group != nil && e.Extra.Group != nil && old.GID != o.group.ID
}

// checkOverride fails an entry whose old version is a part of the source, if that would be altered.
func (r *Receiving) checkOverride(f *File) error {
	if !r.overrides.alter(&f.Entry, f.Old) {
		return nil
	}
	if err := r.overlap.Start(); err != nil {
		return err
	}
	return r.overlap.Check(f.Entry.Path, false)
}
