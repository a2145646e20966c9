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

// readUsers looks the accounts up, and refuses what concerns all users.
func (site *Site) readUsers(d *document) {
	f := site.file
	accounts := []string{cmp.Or(f.Account, unprivileged)}
	for name, t := range f.Users {
		accounts = append(accounts, t.account(name))
	}
	system, err := lookUp(context.Background(), accounts, f.groupNames(), site.root)
	d.check(key{"users"}, err)
	if err != nil {
		return
	}
	site.system, site.Account = system, system.runAs(d, key{"account"}, accounts[0], site.root)
	byDefault := f.Limits.User.read(d, key{"limits", "user"}, Limits{})
	if byDefault.Memory > 0 && d.err == nil && byDefault.Memory < site.WorkerMemory() {
		site.refuseMemory(d, key{"limits", "user", "memory"})
	}
	if len(f.Exports)+len(f.Users) == 0 { // A file that is being written may look so, and must not remove everyone.
		d.refuse(key{"exports"}, "there is none", "add an [exports.NAME] table")
	}
	if d.err == nil {
		site.document = *d
		site.readEntries()
	}
}

// readEntries makes the users and their views anew. It leaves out each entry that has a problem.
func (site *Site) readEntries() {
	f := site.file
	site.Users, site.Disabled = make(map[string]*User), make(map[string]*User)
	site.Workers.Most, site.Workers.Warm = make(map[string]int), nil
	sharers := make(map[string][]string)
	names := slices.Sorted(maps.Keys(f.Users))
	for _, name := range names {
		subject := f.Users[name].Certificate
		sharers[subject] = append(sharers[subject], name)
	}
	for _, name := range names {
		site.readUser(name, sharers[f.Users[name].Certificate])
	}
	for _, name := range f.Workers.Warm {
		if site.Users[name] != nil {
			site.Workers.Warm = append(site.Workers.Warm, name)
		} else if site.Disabled[name] == nil {
			site.addMistake(key{"workers", "warm"}, fmt.Sprintf("there is no user %q", name), "name those that have a [users.NAME] table")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Exports)) {
		site.readExport(name)
	}
	if len(f.Exports) == 0 {
		site.addMistake(key{"exports"}, "there is none", "add an [exports.NAME] table")
	}
}

// readUser adds one user. sharers are all the users who have the same certificate as this one.
func (site *Site) readUser(name string, sharers []string) {
	t, k := site.file.Users[name], key{"users", name}
	u := &User{PasswordHash: t.Password, Certificate: t.Certificate}
	account, known := site.system.accounts[t.account(name)]
	accountGone := !known && plainName.MatchString(t.account(name)) && (site.root || t.Account != "")
	valid := site.checkEntry(true, func(d *document) {
		site.checkLogin(d, name, sharers)
		site.readLimits(d, name, u)
		if !accountGone {
			u.Account = site.system.runAs(d, k.at("account"), t.account(name), site.root)
		}
	})
	switch {
	case !valid:
		u.Disabled = "the server's settings for it are wrong"
	case accountGone:
		u.Disabled = "its system account does not exist"
		site.addMissing(k.at("account"), fmt.Sprintf("the system has no account %q, so this user is disabled", t.account(name)), "name one that it has, give UID:GID, or remove the user")
	case site.root && account.blocked != "":
		u.Disabled = "its system account " + account.blocked
		site.addMissing(k.at("account"), fmt.Sprintf("the account %q %s, so this user is disabled", t.account(name), account.blocked), "enable the account, or remove the user")
	default:
		site.Users[name] = u
		return
	}
	site.Disabled[name] = u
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

func (site *Site) readLimits(d *document, name string, u *User) {
	k, byDefault := key{"users", name, "limits"}, key{"limits", "user"}
	u.Limits = site.file.Users[name].Limits.read(d, k, site.file.Limits.User.read(d, byDefault, Limits{}))
	if u.Memory <= 0 {
		return
	}
	site.Workers.Most[name] = int(u.Memory / site.WorkerMemory())
	if u.Memory < site.WorkerMemory() {
		site.refuseMemory(d, k.at("memory"))
	}
}

func (site *Site) refuseMemory(d *document, k key) {
	d.refuse(k, "it is less than one worker's, "+humanize.IBytes(uint64(site.WorkerMemory())), "raise it or workers.max, or lower limits.memory")
}
