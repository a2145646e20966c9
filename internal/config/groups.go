package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"haul/internal/auth"
)

// groupTable admits every member of a system group.
type groupTable struct {
	userTable
	name string
	// key is where the file has it, which is groups.NAME or users."@NAME".
	key key
}

// namePlaceholder stands for a user's name, in an export's path and in a group's certificate.
const namePlaceholder = "{user}"

// CertificateRule is a certificate's subject or common name, with {user} in the place of a member's name.
type CertificateRule string

// User returns the name that the rule finds in a subject or a common name, or "".
func (rule CertificateRule) User(text string) string {
	before, after, _ := strings.Cut(string(rule), namePlaceholder)
	name, begins := strings.CutPrefix(text, before)
	name, ends := strings.CutSuffix(name, after)
	if !begins || !ends || !MayBeMember(name) {
		return ""
	}
	return name
}

// MayBeMember reports whether a group could admit an account of that name.
func MayBeMember(name string) bool {
	return plainName.MatchString(name) && !strings.EqualFold(name, auth.Anonymous)
}

// gatherGroups puts the groups' tables of both spellings into one list, in the order of the file.
func (f *siteFile) gatherGroups(d *document) {
	for name, t := range f.Groups {
		f.groupTables = append(f.groupTables, groupTable{t, name, key{"groups", name}})
	}
	for name, t := range f.Users {
		if group, isGroup := strings.CutPrefix(name, "@"); isGroup {
			f.groupTables = append(f.groupTables, groupTable{t, group, key{"users", name}})
			delete(f.Users, name)
		}
	}
	slices.SortFunc(f.groupTables, func(a, b groupTable) int {
		return cmp.Or(d.line(a.key)-d.line(b.key), strings.Compare(a.key.String(), b.key.String()))
	})
}

// admitsGroup reports whether the file has a table for a group.
func (f *siteFile) admitsGroup(name string) bool {
	return slices.ContainsFunc(f.groupTables, func(t groupTable) bool { return t.name == name })
}

// readGroups keeps the groups whose tables have no mistake.
func (site *Site) readGroups(r *report) {
	rules := make(map[CertificateRule]bool)
	for _, t := range site.file.groupTables {
		if !r.checkEntry(true, func(d *document) { site.checkGroup(d, t) }) {
			continue
		}
		site.groups = append(site.groups, t)
		if t.Certificate != "" {
			rules[CertificateRule(t.Certificate)] = true
		}
	}
	// The longest goes first, since "{user}" would also take what "{user}@example.org" is meant for.
	site.CertificateRules = slices.SortedFunc(maps.Keys(rules), func(a, b CertificateRule) int {
		return cmp.Or(len(b)-len(a), cmp.Compare(a, b))
	})
}

func (site *Site) checkGroup(d *document, t groupTable) {
	for _, personal := range []string{"account", "password", "disabled"} {
		if d.has(t.key.at(personal)) {
			d.refuse(t.key.at(personal), "a group cannot have this key", "put it into a [users.NAME] table")
		}
	}
	switch {
	case !plainName.MatchString(t.name):
		d.refuse(t.key, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case slices.ContainsFunc(site.groups, func(earlier groupTable) bool { return earlier.name == t.name }):
		d.refuse(t.key, "that group has a table already", "remove one of them")
	case t.Certificate != "" && strings.Count(t.Certificate, namePlaceholder) != 1:
		d.refuse(t.key.at("certificate"), "it must have {user} once, in the place of a member's name", `write one such as "CN={user},O=Lab"`)
	case t.Certificate != "" && site.file.TLS.ClientCA == "":
		d.refuse(t.key.at("certificate"), "no authority vouches for clients", "add tls.client_ca")
	}
	site.readLimits(d, t.key, t.Limits, site.userLimits(d))
}

// missingGroups returns a problem for each admitted group that is not among the system's.
func (site *Site) missingGroups(gids map[string]uint32) []Problem {
	r := site.newReport()
	for _, t := range site.groups {
		if _, known := gids[t.name]; !known {
			r.addMissing(t.key, fmt.Sprintf("the system has no group %q, so it admits nobody", t.name), "name one that it has, or remove the table")
		}
	}
	return r.problems
}

// member makes the user for an account that has no table of its own. It returns nil if the site admits no such name.
// For a member of several groups, each setting comes from the first table that has it.
func (site *Site) member(r *report, name string, facts userFacts) *User {
	if !site.HasGroups || !MayBeMember(name) {
		return nil
	}
	tables := slices.DeleteFunc(slices.Clone(site.groups), func(t groupTable) bool { return !facts.inGroup(t.name) })
	u := &User{Member: true, MemberUID: facts.account.UID}
	switch {
	case !facts.exists:
		u.Disabled = "its system account does not exist"
	case len(tables) == 0:
		u.Disabled = "its system account is in no group that the server admits"
	case facts.account.UID == 0:
		u.Disabled = "no group admits root"
	case facts.account.UID == site.doorUID():
		u.Disabled = "no group admits the server's own account"
	case site.root && facts.account.blocked != "":
		u.Disabled = "its system account " + facts.account.blocked
	}
	if u.Disabled != "" {
		return u
	}
	if site.root {
		u.Account = &facts.account.Account
	}
	checked := site.document // readGroups has found no mistake in these tables.
	u.Limits = site.userLimits(&checked)
	var exportGroups []string
	for _, t := range slices.Backward(tables) {
		u.Limits = site.readLimits(&checked, t.key, t.Limits, u.Limits)
		u.Certificate = cmp.Or(strings.Replace(t.Certificate, namePlaceholder, name, 1), u.Certificate)
		exportGroups = append(exportGroups, t.Groups...)
	}
	u.View = site.view(r, exportUser{name, name, exportGroups, facts})
	return u
}

func (site *Site) doorUID() uint32 {
	if site.Account != nil {
		return site.Account.UID
	}
	return uint32(os.Geteuid())
}
