package config

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"
)

// roster has the users whom a running server has looked up. It has no member of a group who has not tried to log in, so
// its size follows the active users and not the groups.
type roster struct {
	mu      sync.Mutex
	entries map[string]*rosterEntry
	// gids are the groups as they were last looked up. The map is replaced, and never changed.
	gids map[string]uint32
}

type rosterEntry struct {
	facts    userFacts
	user     *User
	problems []Problem
	// asked is when the user was last asked about.
	asked time.Time
}

// Changes are how a site's users differ from what they were.
type Changes struct {
	// Users has those who are new or different, and nil for those who are forgotten.
	Users map[string]*User
	// Problems are those that are new.
	Problems []Problem
	// Known says that one of the users was known before, and Holders that one who has a table has another UID now.
	Known, Holders bool
}

// CurrentUser returns a user as last looked up, also one who is disabled, or nil.
func (site *Site) CurrentUser(name string) *User {
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	if e := site.roster.entries[name]; e != nil {
		return e.user
	}
	return site.User(name)
}

// TableUsers returns the users who have tables of their own, as last looked up.
func (site *Site) TableUsers() map[string]*User {
	users := make(map[string]*User)
	for name := range site.file.Users {
		users[name] = site.CurrentUser(name)
	}
	return users
}

// Adopt puts what a lookup has found into the roster. It takes time only for the users who were asked about.
func (site *Site) Adopt(found *Findings) Changes {
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	changes := Changes{Users: make(map[string]*User)}
	if len(found.gids) > 0 {
		gids := maps.Clone(site.roster.gids)
		maps.Copy(gids, found.gids)
		site.roster.gids = gids
	}
	for name, facts := range found.users {
		facts.gids = site.roster.gids
		old := site.roster.entries[name]
		if old != nil && !old.user.Provisional && reflect.DeepEqual(old.facts, facts) {
			continue
		}
		e := site.newEntry(name, facts)
		site.roster.entries[name] = e
		changes.add(name, old, e)
	}
	for _, name := range found.asked {
		if e := site.roster.entries[name]; e != nil {
			e.asked = time.Now()
		}
	}
	return changes
}

// add notes how an entry differs from the old one, which may be nil.
func (c *Changes) add(name string, old, e *rosterEntry) {
	if old == nil {
		c.Users[name], c.Problems = e.user, append(c.Problems, e.problems...)
		return
	}
	for _, problem := range e.problems {
		if !slices.ContainsFunc(old.problems, problem.equal) {
			c.Problems = append(c.Problems, problem)
		}
	}
	if !reflect.DeepEqual(old.user, e.user) {
		c.Users[name] = e.user
		c.Known = c.Known || !old.user.Provisional
		c.Holders = c.Holders || !e.user.Member && e.user.Holder() != old.user.Holder()
	}
}

func (p Problem) equal(other Problem) bool { return *p.Err == *other.Err }

// newEntry makes a user from what the system says of them. The entry's user is nil if the site admits no such name.
func (site *Site) newEntry(name string, facts userFacts) *rosterEntry {
	e, r := &rosterEntry{facts: facts}, site.newReport()
	if _, hasTable := site.file.Users[name]; hasTable {
		e.user = site.tableUser(r, name, facts)
	} else {
		e.user = site.member(r, name, facts)
	}
	e.problems = r.problems
	return e
}

// Forget drops the members whom nobody has asked about since that time. Their next login looks them up anew.
func (site *Site) Forget(since time.Time) Changes {
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	changes := Changes{Users: make(map[string]*User)}
	for name, e := range site.roster.entries {
		if e.user.Member && e.asked.Before(since) {
			delete(site.roster.entries, name)
			changes.Users[name] = nil
		}
	}
	return changes
}

// Succeed judges the members whom an earlier site knew by this site's settings, and returns the settings with those
// members. So a reload decides about their sessions at once, also while the system's directory does not answer.
func (site *Site) Succeed(old *Site) *Settings {
	settings := *site.Settings
	if old == nil || !site.HasGroups {
		return &settings
	}
	old.roster.mu.Lock()
	defer old.roster.mu.Unlock()
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	settings.Members = make(map[string]*User)
	for name, was := range old.roster.entries {
		_, hasTable := site.file.Users[name]
		ownAccount := old.file.Users[name].account(name) == name
		if hasTable || !ownAccount || !MayBeMember(name) || was.asked.IsZero() {
			continue
		}
		facts := was.facts
		facts.gids = site.roster.gids
		e := site.newEntry(name, facts)
		e.asked = was.asked
		site.roster.entries[name], settings.Members[name] = e, e.user
	}
	return &settings
}
