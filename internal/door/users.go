package door

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"haul/internal/config"
)

// knownUser is a user as the door's parent last described them. A change replaces it.
type knownUser struct {
	*config.User
	// pool names their pool of workers. It is empty while they are disabled.
	pool string
}

// userTable has the users of one version of the settings: all who have tables of their own, and those members of groups who
// have been active of late. Only readParent changes it.
type userTable struct {
	workerMemory int64
	// pools counts the pools that the door has named.
	pools int

	mu    sync.RWMutex
	users map[string]*knownUser
}

// newUserTable lets users keep the pools that they have in the old table, which may be nil.
func newUserTable(settings *config.Settings, old *userTable) *userTable {
	old = cmp.Or(old, new(userTable))
	t := &userTable{workerMemory: settings.WorkerMemory(), pools: old.pools, users: make(map[string]*knownUser)}
	for _, users := range []map[string]*config.User{settings.Users, settings.Disabled, settings.Members} {
		for name, u := range users {
			var before *knownUser
			if t.workerMemory == old.workerMemory {
				before = old.get(name)
			}
			t.users[name] = t.withPool(name, u, before)
		}
	}
	return t
}

// withPool gives a user a new pool unless they had one with the same account, so that no session gets a worker that was
// started with other rights. A pool's name is never used again.
func (t *userTable) withPool(name string, u *config.User, before *knownUser) *knownUser {
	switch {
	case u.Disabled != "":
		return &knownUser{User: u}
	case before != nil && before.pool != "" && reflect.DeepEqual(u.Account, before.Account):
		return &knownUser{u, before.pool}
	}
	t.pools++
	return &knownUser{u, fmt.Sprint(name, " ", t.pools)}
}

func userOfPool(pool string) string {
	user, _, _ := strings.Cut(pool, " ")
	return user
}

// get returns nil for a user who is not known.
func (t *userTable) get(name string) *knownUser {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.users[name]
}

// update replaces some users, and forgets those who are nil.
func (t *userTable) update(users map[string]*config.User) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, u := range users {
		if u == nil {
			delete(t.users, name)
		} else {
			t.users[name] = t.withPool(name, u, t.users[name])
		}
	}
}

// mostWorkers returns how many workers a pool may have, of so many in all. A pool that is no longer its user's may have none.
func (t *userTable) mostWorkers(pool string, all int) int {
	u := t.get(userOfPool(pool))
	switch {
	case u == nil || u.pool != pool:
		return 0
	case u.Memory > 0:
		return int(min(u.Memory/t.workerMemory, int64(all)))
	}
	return all
}
