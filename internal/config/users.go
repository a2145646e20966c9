package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"haul/internal/access"
	"haul/internal/auth"
)

type userTable struct {
	Account, Password, Certificate string
	Groups                         []string
	Limits                         limitsTable
}

type exportTable struct {
	Path        string
	Read, Write []string
}

const (
	// unprivileged is the account of the front door and of anonymous users, unless another is named.
	unprivileged = "nobody"
	everyone     = "*"
)

var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._@-]{0,63}$`)

func (t userTable) account(name string) string {
	if name == auth.Anonymous {
		name = unprivileged
	}
	return cmp.Or(t.Account, name)
}

func (f *siteFile) readUsers(d *document, s *Settings, root bool) {
	names := slices.Sorted(maps.Keys(f.Users))
	accounts := []string{cmp.Or(f.Account, unprivileged)}
	for _, name := range names {
		accounts = append(accounts, f.Users[name].account(name))
	}
	system, err := lookUp(accounts, f.groupNames())
	if d.check(key{"users"}, err); err != nil {
		return
	}
	s.Account = system.runAs(d, key{"account"}, accounts[0], root)
	s.Users, s.Workers.Most = make(map[string]*User), make(map[string]int)
	byDefault := f.Limits.User.read(d, key{"limits", "user"}, Limits{})
	subjects := make(map[string]string)
	for _, name := range names {
		t, k := f.Users[name], key{"users", name}
		u := &User{PasswordHash: t.Password, Certificate: t.Certificate, Limits: t.Limits.read(d, k.at("limits"), byDefault)}
		s.Users[name] = u
		f.checkUser(d, name, subjects[t.Certificate])
		subjects[t.Certificate] = name
		u.Account = system.runAs(d, k.at("account"), t.account(name), root)
		if u.Memory > 0 && d.err == nil {
			if s.Workers.Most[name] = int(u.Memory / s.WorkerMemory()); u.Memory < s.WorkerMemory() {
				if k = k.at("limits", "memory"); !d.has(k) {
					k = key{"limits", "user", "memory"}
				}
				d.refuse(k, "it is less than one worker's, "+humanize.IBytes(uint64(s.WorkerMemory())), "raise it or workers.max, or lower limits.memory")
			}
		}
	}
	for _, name := range s.Workers.Warm {
		if s.Users[name] == nil {
			d.refuse(key{"workers", "warm"}, fmt.Sprintf("there is no user %q", name), "name those that have a [users.NAME] table")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Exports)) {
		f.readExport(d, s, system, name)
	}
	if len(f.Exports) == 0 {
		d.refuse(key{"exports"}, "there is none", "add an [exports.NAME] table")
	}
}

// checkUser is told which other user, if any, has the same certificate.
func (f *siteFile) checkUser(d *document, name, namesake string) {
	switch t, k := f.Users[name], (key{"users", name}); {
	case !plainName.MatchString(name):
		d.refuse(k, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case name == auth.Anonymous && t.Password+t.Certificate != "":
		d.refuse(k, "it logs in without a secret", "remove its password and certificate")
	case d.has(k.at("password")) && !auth.IsPasswordHash(t.Password):
		d.refuse(k.at("password"), "it is not a hash", "put there what `haul passwd` prints")
	case t.Certificate != "" && f.TLS.ClientCA == "":
		d.refuse(k.at("certificate"), "no authority vouches for clients", "add tls.client_ca")
	case t.Certificate != "" && namesake != "":
		d.refuse(k.at("certificate"), "it is also that of "+namesake, "give each user their own")
	}
}

func (f *siteFile) groupNames() (groups []string) {
	for _, export := range f.Exports {
		for _, who := range slices.Concat(export.Read, export.Write) {
			if group, ok := strings.CutPrefix(who, "@"); ok {
				groups = append(groups, group)
			}
		}
	}
	return groups
}

// members returns the users whom a list names.
func (f *siteFile) members(d *document, k key, system *directory, list []string) map[string]bool {
	members := make(map[string]bool)
	for _, who := range list {
		group, isGroup := strings.CutPrefix(who, "@")
		gid, inSystem := system.groups[group]
		known := who == everyone || isGroup && inSystem
		for name, t := range f.Users {
			named := who == name || isGroup && slices.Contains(t.Groups, group)
			implied := who == everyone || isGroup && inSystem && slices.Contains(system.accounts[t.account(name)].Groups, gid)
			if known = known || named; named || implied && name != auth.Anonymous {
				members[name] = true
			}
		}
		if !known {
			d.refuse(k, fmt.Sprintf("there is no user or group %q", who), `name a user who has a [users.NAME] table, a group as "@NAME", or "*"`)
		}
	}
	return members
}

func (f *siteFile) readExport(d *document, s *Settings, system *directory, name string) {
	t, k := f.Exports[name], key{"exports", name}
	readers, writers := f.members(d, k.at("read"), system, t.Read), f.members(d, k.at("write"), system, t.Write)
	dir, personal := d.path(k.at("path"), t.Path), strings.Contains(t.Path, "{")
	switch info, err := os.Stat(dir); {
	case !plainName.MatchString(name):
		d.refuse(k, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case t.Path == "":
		d.refuse(k.at("path"), "it is missing", "name the directory to serve")
	case strings.Contains(expand(t.Path, "user", "home"), "{"):
		d.refuse(k.at("path"), "only {user} and {home} stand for something", "use one of them")
	case !personal && (err != nil || !info.IsDir()):
		d.refuse(k.at("path"), fmt.Sprintf("%q is no directory", dir), "name one that exists")
	case len(t.Read)+len(t.Write) == 0:
		d.refuse(k, "nobody may use it", `add read = [...] or write = [...]`)
	case writers[auth.Anonymous]:
		d.refuse(k.at("write"), "anonymous users may only read", "move that name to read")
	}
	for _, user := range slices.Sorted(maps.Keys(s.Users)) {
		m := access.Mount{Name: name, Rights: access.Read}
		if writers[user] {
			m.Rights = access.AllRights
		} else if !readers[user] {
			continue
		}
		account := f.Users[user].account(user)
		home := system.accounts[account].home
		if home == "" && strings.Contains(t.Path, "{home}") {
			d.refuse(k.at("path"), fmt.Sprintf("%s has no {home}, as none is known for the account %q", user, account),
				"use {user}, or set users."+user+".account to the name of a system account")
		}
		m.Dir = d.path(k.at("path"), expand(t.Path, user, home))
		s.Users[user].View = append(s.Users[user].View, m)
	}
}

func expand(path, user, home string) string {
	return strings.NewReplacer("{user}", user, "{home}", home).Replace(path)
}
