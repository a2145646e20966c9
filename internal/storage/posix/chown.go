package posix

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"haul/internal/job"
	"haul/internal/storage"
)

// This file has the part of metadata that sets owners and groups. It implements storage.Owners.

func (m *metadata) FindOwners(_ context.Context, user, group string) (owner, ownerGroup *job.Principal, err error) {
	owner, err = m.findAccount(userAccount, user)
	if err != nil {
		return nil, nil, err
	}
	ownerGroup, err = m.findAccount(groupAccount, group)
	return owner, ownerGroup, err
}

func (m *metadata) findAccount(kind accountKind, name string) (*job.Principal, error) {
	if name == "" {
		return nil, nil
	}
	if id, err := strconv.ParseUint(name, 10, 32); err == nil && id != math.MaxUint32 { // To chown, the greatest number means no change.
		return &job.Principal{ID: uint32(id)}, nil
	}
	query := accountQuery{kind, job.Principal{Name: name}}
	found, err := m.accounts.lookUp(query)
	if errors.Is(err, errUnknownAccount) {
		return nil, &job.Error{
			Code:   job.ErrUsage,
			Cause:  fmt.Sprintf("nothing was changed: the destination has no %v %q", kind, name),
			Remedy: "give --chown a name that is known there, or a number",
		}
	} else if err != nil {
		return nil, lookupError("destination", query, err)
	}
	return &job.Principal{ID: found.ID}, nil
}

// DropForbidden leaves an account that cannot be looked up, so that setting it reports the error.
func (m *metadata) DropForbidden(e *job.Entry) {
	e.Mode = m.mode(e)
	if e.Extra == nil {
		return
	}
	if uid, err := m.wantedOwner(e, nil); uid == keepID && err == nil {
		e.Extra.Owner = nil
	}
	if gid, err := m.wantedGroup(e, nil); gid == keepID && err == nil {
		e.Extra.Group = nil
	}
}

// setOwner changes the owner and group where asked, allowed and different. Old is nil for a new file.
func (m *metadata) setOwner(dir *directory, name string, e *job.Entry, old *storage.Info) (changed bool, err error) {
	uid, err := m.wantedOwner(e, old)
	if err != nil {
		return false, err
	}
	gid, err := m.wantedGroup(e, old)
	if err != nil || uid == keepID && gid == keepID {
		return false, err
	}
	err = chownAt(dir.fd, name, uid, gid)
	return err == nil, m.tolerate("owners", e, err)
}

// wantedOwner returns the user that a file is to be given to, or keepID. Old may be nil.
func (m *metadata) wantedOwner(e *job.Entry, old *storage.Info) (int, error) {
	if e.Extra == nil || e.Extra.Owner == nil || !m.preserve.Owner || m.omit.Forbidden && !m.actsAsRoot {
		return keepID, nil
	}
	uid, err := m.localID(e, userAccount, *e.Extra.Owner)
	switch {
	case err != nil && m.actsAsRoot: // Without privilege the owner is dropped in any case.
		return keepID, err
	case old != nil && uid == int(old.UID):
		return keepID, nil
	case m.actsAsRoot:
		return uid, nil
	case uid != m.user:
		m.noticeForbidden("privileged owners", e, "owners are dropped")
	}
	return keepID, nil
}

// wantedGroup returns the group that a file is to be given to, or keepID. Old may be nil.
func (m *metadata) wantedGroup(e *job.Entry, old *storage.Info) (int, error) {
	if e.Extra == nil || e.Extra.Group == nil || !m.preserve.Group {
		return keepID, nil
	}
	gid, err := m.localID(e, groupAccount, *e.Extra.Group)
	if err != nil || gid == keepID || old != nil && gid == int(old.GID) {
		return keepID, err
	}
	if !m.actsAsRoot && !inGroup(gid) {
		m.noticeForbidden("privileged groups", e, "groups that the receiving user is not in are dropped")
		return keepID, nil
	}
	return gid, nil
}

// noticeForbidden tells of metadata that the job has no right to set, unless the user has asked for that to be left out.
func (m *metadata) noticeForbidden(topic string, e *job.Entry, text string) {
	if !m.omit.Forbidden {
		m.tree.noticeOnce(topic, e.Path, text+privilegeRemedy)
	}
}

// localID returns the id for one of the peer's users or groups, or keepID if there is none.
func (m *metadata) localID(e *job.Entry, kind accountKind, who job.Principal) (int, error) {
	id, err := m.accounts.localID(kind, who)
	if errors.Is(err, errNumberTaken) {
		m.tree.noticeOnce("unknown "+kind.String(), e.Path, fmt.Sprintf("the %v %q is dropped, here and wherever a name is unknown at the destination "+
			"and its number is another account's; create the account there, or add --numeric-ids", kind, who.Name))
		return keepID, nil
	} else if err != nil {
		return keepID, err
	}
	return int(id), nil
}

func inGroup(gid int) bool {
	groups, _ := os.Getgroups()
	return gid == os.Getegid() || slices.Contains(groups, gid)
}
