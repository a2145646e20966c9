package store

import (
	"os/user"
	"strconv"
	"sync"

	"haul/internal/job"
)

// maxCachedAccounts keeps a peer's invented names from filling memory.
const maxCachedAccounts = 4096

type accountKind bool

const (
	userAccount  accountKind = false
	groupAccount accountKind = true
)

// accounts maps users and groups between names and numbers, which differ between sites.
type accounts struct {
	mu    sync.Mutex
	known map[accountKey]job.Principal
}

type accountKey struct {
	kind accountKind
	job.Principal
}

// named returns a local id with its name, if it has one and names count.
func (a *accounts) named(kind accountKind, id uint32, preserve job.Preserve) job.Principal {
	who := job.Principal{ID: id}
	if preserve.NumericIDs {
		return who
	}
	return a.cached(accountKey{kind, who}, func() job.Principal {
		number := strconv.FormatUint(uint64(id), 10)
		if kind == groupAccount {
			if g, err := user.LookupGroupId(number); err == nil {
				who.Name = g.Name
			}
		} else if u, err := user.LookupId(number); err == nil {
			who.Name = u.Username
		}
		return who
	})
}

// localID returns the id that has the peer's name here, or else the peer's number.
func (a *accounts) localID(kind accountKind, who job.Principal) uint32 {
	if who.Name == "" {
		return who.ID
	}
	return a.cached(accountKey{kind, who}, func() job.Principal {
		var number string
		if kind == groupAccount {
			if g, err := user.LookupGroup(who.Name); err == nil {
				number = g.Gid
			}
		} else if u, err := user.Lookup(who.Name); err == nil {
			number = u.Uid
		}
		if id, err := strconv.ParseUint(number, 10, 32); err == nil {
			who.ID = uint32(id)
		}
		return who
	}).ID
}

func (a *accounts) cached(key accountKey, lookUp func() job.Principal) job.Principal {
	a.mu.Lock()
	defer a.mu.Unlock()
	who, ok := a.known[key]
	if !ok {
		if a.known == nil || len(a.known) == maxCachedAccounts {
			a.known = make(map[accountKey]job.Principal)
		}
		who = lookUp()
		a.known[key] = who
	}
	return who
}
