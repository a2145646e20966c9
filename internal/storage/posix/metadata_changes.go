package posix

import (
	"bytes"
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file finds out what metadata.update would change, without changing it.

// TopIsNew implements storage.Itemizer.
func (m *metadata) TopIsNew() bool { return m.tree.topIsNew }

// MetaChanges implements storage.Itemizer.
func (m *metadata) MetaChanges(ctx context.Context, e *job.Entry, old *storage.Info) (changes job.Changes) {
	hasAttrs := e.Kind <= job.Dir && (m.preserve.Xattrs || m.preserve.ACLs)
	if e.Kind == job.Dir || hasAttrs {
		_ = m.tree.at(e.Path, func(dir *directory, name string) error { // The job itself reports what cannot be reached.
			if e.Kind == job.Dir {
				e = wantedDir(dir, e, old)
			}
			if hasAttrs {
				changes = m.attrChanges(dir, name, e)
			}
			return nil
		})
	}
	if uid, _ := m.wantedOwner(e, old); uid != keepID {
		changes |= job.NewOwner
	}
	if gid, _ := m.wantedGroup(e, old); gid != keepID {
		changes |= job.NewGroup
	}
	if e.Kind != job.Symlink && !m.omit.Modes && m.mode(e) != old.Mode {
		changes |= job.NewMode
	}
	if m.timeDiffers(ctx, e, old) {
		changes |= job.NewTime
	}
	return changes
}

func (m *metadata) timeDiffers(ctx context.Context, e *job.Entry, old *storage.Info) bool {
	switch {
	case old.ModTime == e.ModTime || m.omit.Time(e.Kind) || m.isShared(old):
		return false
	case e.Kind == job.Dir: // A probe would change the time of a directory, so the time itself has to show whether it was rounded.
		return old.ModTime.Sec != e.ModTime.Sec || old.ModTime.Distance(e.ModTime) >= storage.TimeUnit(old.ModTime)
	}
	unit := m.prober.TimeResolution(ctx, old)
	return unit != storage.TimesNotKept && old.ModTime.Distance(e.ModTime) >= unit
}

func (m *metadata) attrChanges(dir *directory, name string, e *job.Entry) (changes job.Changes) {
	fd, err := openAt(dir.fd, name, forReading|unix.O_NOFOLLOW, 0)
	if err != nil {
		return 0
	}
	defer closeQuietly(fd)
	old, readErr := m.readManaged(fd)
	want, err := m.wantedAttrs(e)
	if readErr != nil || err != nil {
		return 0
	}
	if m.lacksNFS4ACL(fd, e) {
		changes = job.NewACL
	}
	for _, attr := range slices.Concat(compareAttrs(old, want)) {
		if isACL(attr.Name) {
			changes |= job.NewACL
		} else {
			changes |= job.NewXattrs
		}
	}
	return changes
}

// readManaged returns the attributes of a file that the job may set and remove.
func (m *metadata) readManaged(fd int) ([]job.Attr, error) {
	return readAttrs(fd, func(name string) bool { return m.manages(name) || (m.preserve.ACLs && isACL(name)) })
}

// compareAttrs returns what must be removed from the old attributes, and what must be set, to get the wanted ones.
func compareAttrs(old, want []job.Attr) (toRemove, toSet []job.Attr) {
	for _, attr := range old {
		if !slices.ContainsFunc(want, func(a job.Attr) bool { return a.Name == attr.Name }) {
			toRemove = append(toRemove, attr)
		}
	}
	for _, attr := range want {
		if !slices.ContainsFunc(old, func(a job.Attr) bool { return a.Name == attr.Name && bytes.Equal(a.Value, attr.Value) }) {
			toSet = append(toSet, attr)
		}
	}
	return toRemove, toSet
}
