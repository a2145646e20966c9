package config

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"haul/internal/auth"
)

type userTable struct {
	Account, Password, Certificate string
	Disabled                       bool
	Groups                         []string
	Limits                         limitsTable
}

// unprivileged is the account of the front door and of anonymous users, unless another is named.
const unprivileged = "nobody"

var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._@-]{0,63}$`)

func (t userTable) account(name string) string {
	if name == auth.Anonymous {
		name = unprivileged
	}
	return cmp.Or(t.Account, name)
}

// readUsers looks the accounts up, and refuses what concerns all users. If lazy is set, it leaves the admitted groups to
// later lookups.
func (site *Site) readUsers(d *document, lazy bool) {
	f := site.file
	accounts := []string{cmp.Or(f.Account, unprivileged)}
	for name, t := range f.Users {
		accounts = append(accounts, t.account(name))
	}
	groups := f.groupNames()
	if site.HasGroups {
		accounts = append(accounts, f.listedMembers()...)
	}
	if lazy {
		groups = slices.DeleteFunc(groups, f.admitsGroup)
	}
	system, err := lookUp(context.Background(), accounts, groups, site.root)
	d.check(key{"users"}, err)
	if err != nil {
		return
	}
	site.system, site.Account = system, system.factsOf(accounts[0]).runAs(d, key{"account"}, accounts[0], site.root)
	site.checkMemory(d, key{"limits", "user"}, site.userLimits(d))
	if len(f.Exports)+len(f.Users)+len(f.groupTables) == 0 { // A file that is being written may look so, and must not remove everyone.
		d.refuse(key{"exports"}, "there is none", "add an [exports.NAME] table")
	}
	if d.err == nil {
		site.document = *d
		site.readEntries(lazy)
	}
}

// readEntries makes the users who have tables. It leaves out each entry that has a problem.
func (site *Site) readEntries(lazy bool) {
	f, r := site.file, site.newReport()
	site.readGroups(r)
	if !lazy {
		r.problems = append(r.problems, site.missingGroups(site.system.groups)...)
	}
	for _, name := range f.Workers.Warm {
		site.checkUserName(r, key{"workers", "warm"}, name, fmt.Sprintf("there is no user %q", name), "name those that have a [users.NAME] table")
	}
	site.readExports(r)

	names := slices.Sorted(maps.Keys(f.Users))
	site.sharers, site.byUID = make(map[string][]string), make(map[uint32][]string)
	for _, name := range names {
		subject := f.Users[name].Certificate
		site.sharers[subject] = append(site.sharers[subject], name)
	}
	site.Users, site.Disabled = make(map[string]*User), make(map[string]*User)
	site.roster.entries, site.roster.gids = make(map[string]*rosterEntry), site.system.groups
	for _, name := range names {
		e := site.newEntry(name, site.system.factsOf(f.Users[name].account(name)))
		e.user.Provisional = lazy && site.HasGroups
		site.roster.entries[name] = e
		site.Problems = append(site.Problems, e.problems...)
		if e.user.Disabled == "" {
			site.Users[name] = e.user
		} else {
			site.Disabled[name] = e.user
		}
		if uid := e.facts.account.UID; e.facts.exists && name != auth.Anonymous {
			site.byUID[uid] = append(site.byUID[uid], name)
		}
	}
	site.Problems = append(site.Problems, r.problems...)
}

// checkUserName reports a name in a list that can be no user's. Where groups are admitted, any account may become one.
func (site *Site) checkUserName(r *report, k key, name, cause, remedy string) {
	_, hasTable := site.file.Users[name]
	switch {
	case hasTable:
	case !site.HasGroups || !MayBeMember(name):
		r.addMistake(k, cause, remedy)
	case !site.system.factsOf(name).exists:
		r.addMissing(k, fmt.Sprintf("the system has no account %q", name), "correct the name, or remove it")
	}
}

// tableUser makes a user who has a table of their own.
func (site *Site) tableUser(r *report, name string, facts userFacts) *User {
	t, k := site.file.Users[name], key{"users", name}
	u := &User{PasswordHash: t.Password, Certificate: t.Certificate}
	accountGone := !facts.exists && plainName.MatchString(t.account(name)) && (site.root || t.Account != "")
	valid := r.checkEntry(true, func(d *document) {
		site.checkLogin(d, name, site.sharers[t.Certificate])
		u.Limits = site.readLimits(d, k, t.Limits, site.userLimits(d))
		if !accountGone {
			u.Account = facts.runAs(d, k.at("account"), t.account(name), site.root)
		}
	})
	switch {
	case !valid:
		u.Disabled = "the server's settings for it are wrong"
	case t.Disabled:
		u.Disabled = "the server's settings say so"
	case accountGone:
		u.Disabled = "its system account does not exist"
		r.addMissing(k.at("account"), fmt.Sprintf("the system has no account %q, so this user is disabled", t.account(name)), "name one that it has, give UID:GID, or remove the user")
	case site.root && facts.account.blocked != "":
		u.Disabled = "its system account " + facts.account.blocked
		r.addMissing(k.at("account"), fmt.Sprintf("the account %q %s, so this user is disabled", t.account(name), facts.account.blocked), "enable the account, or remove the user")
	default:
		u.View = site.view(r, exportUser{name, t.account(name), t.Groups, facts})
	}
	return u
}

func (site *Site) checkLogin(d *document, name string, sharers []string) {
	switch t, k := site.file.Users[name], (key{"users", name}); {
	case !plainName.MatchString(name):
		d.refuse(k, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case name == auth.Anonymous && t.Password+t.Certificate != "":
		d.refuse(k, "it logs in without a secret", "remove its password and certificate")
	case d.has(k.at("password")) && !auth.IsPasswordHash(t.Password):
		d.refuse(k.at("password"), "it is not a hash", "put there what `haul passwd` prints")
	case t.Certificate != "" && site.file.TLS.ClientCA == "":
		d.refuse(k.at("certificate"), "no authority vouches for clients", "add tls.client_ca")
	case t.Certificate != "" && len(sharers) > 1:
		d.refuse(k.at("certificate"), "it is that of "+strings.Join(sharers, " and "), "give each user their own")
	}
}

// userLimits returns the limits of a user who has none of their own.
func (site *Site) userLimits(d *document) Limits {
	return site.file.Limits.User.read(d, key{"limits", "user"}, Limits{})
}

// readLimits reads the limits in the table of a user or a group.
func (site *Site) readLimits(d *document, table key, t limitsTable, byDefault Limits) Limits {
	limits := t.read(d, table.at("limits"), byDefault)
	site.checkMemory(d, table.at("limits"), limits)
	return limits
}

func (site *Site) checkMemory(d *document, k key, limits Limits) {
	if limits.Memory > 0 && d.err == nil && limits.Memory < site.WorkerMemory() {
		d.refuse(k.at("memory"), "it is less than one worker's, "+humanize.IBytes(uint64(site.WorkerMemory())), "raise it or workers.max, or lower limits.memory")
	}
}
