package config

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
)

type exportTable struct {
	Path        string
	Read, Write []string
}

const everyone = "*"

// groupNames returns the groups that the file admits, and those that the exports name.
func (f *siteFile) groupNames() (groups []string) {
	for _, t := range f.groupTables {
		groups = append(groups, t.name)
	}
	for _, export := range f.Exports {
		for _, who := range slices.Concat(export.Read, export.Write) {
			if group, ok := strings.CutPrefix(who, "@"); ok {
				groups = append(groups, group)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(groups)))
}

// listedMembers returns the users whom the file names, and who have no table.
func (f *siteFile) listedMembers() []string {
	names := slices.Clone(f.Workers.Warm)
	for _, export := range f.Exports {
		names = slices.Concat(names, export.Read, export.Write)
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, hasTable := f.Users[name]
		return hasTable || !MayBeMember(name)
	})
}

// exportUser is a user as the exports' lists and paths see them.
type exportUser struct {
	name, accountName string
	// groups are those that the settings give them, beside their account's.
	groups []string
	facts  userFacts
}

// isIn reports whether a list names the user. Anonymous users are in neither "*" nor a system group.
func (u exportUser) isIn(list []string) bool {
	return slices.ContainsFunc(list, func(who string) bool {
		group, isGroup := strings.CutPrefix(who, "@")
		named := who == u.name || isGroup && slices.Contains(u.groups, group)
		implied := who == everyone || isGroup && u.facts.inGroup(group)
		return named || implied && u.name != auth.Anonymous
	})
}

// readExports keeps the exports that have no mistake, even if their directories are missing. Each job opens the directory
// anew, so jobs fail with that cause until the file system is back, and then work again.
func (site *Site) readExports(r *report) {
	f, groups := site.file, site.knownGroups()
	for _, name := range slices.Sorted(maps.Keys(f.Exports)) {
		t, k := f.Exports[name], key{"exports", name}
		site.checkList(r, k.at("read"), t.Read, groups)
		site.checkList(r, k.at("write"), t.Write, groups)
		anonymous, admitted := f.Users[auth.Anonymous]
		var dir string
		valid := r.checkEntry(true, func(d *document) {
			dir = d.path(k.at("path"), t.Path)
			t.check(d, name, admitted && exportUser{name: auth.Anonymous, groups: anonymous.Groups}.isIn(t.Write))
		})
		if !valid {
			continue
		}
		if personal := strings.Contains(t.Path, "{"); !personal && !isDir(dir) {
			r.addMissing(k.at("path"), fmt.Sprintf("%q is no directory, so this export is disabled until it is one", dir), "make or mount it, or name another")
		}
		site.exports = append(site.exports, name)
	}
	if len(f.Exports) == 0 {
		r.addMistake(key{"exports"}, "there is none", "add an [exports.NAME] table")
	}
}

// knownGroups returns the groups that an export's list may name: the system's, and those of the file's tables.
func (site *Site) knownGroups() map[string]bool {
	names := slices.Collect(maps.Keys(site.system.groups))
	for _, t := range site.file.Users {
		names = append(names, t.Groups...)
	}
	for _, t := range site.file.groupTables {
		names = append(append(names, t.name), t.Groups...)
	}
	known := make(map[string]bool)
	for _, name := range names {
		known[name] = true
	}
	return known
}

// checkList reports each unknown name in a list. Such a name grants nothing, but the others still count.
func (site *Site) checkList(r *report, k key, list []string, groups map[string]bool) {
	for _, who := range list {
		if group, isGroup := strings.CutPrefix(who, "@"); who == everyone || isGroup && groups[group] {
			continue
		}
		site.checkUserName(r, k, who, fmt.Sprintf("there is no user or group %q", who), `name a user who has a [users.NAME] table, a group as "@NAME", or "*"`)
	}
}

func (t exportTable) check(d *document, name string, anonymousWrites bool) {
	switch k := (key{"exports", name}); {
	case !plainName.MatchString(name):
		d.refuse(k, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case t.Path == "":
		d.refuse(k.at("path"), "it is missing", "name the directory to serve")
	case strings.Contains(expand(t.Path, "user", "home"), "{"):
		d.refuse(k.at("path"), "only {user} and {home} stand for something", "use one of them")
	case len(t.Read)+len(t.Write) == 0:
		d.refuse(k, "nobody may use it", `add read = [...] or write = [...]`)
	case anonymousWrites:
		d.refuse(k.at("write"), "anonymous users may only read", "move that name to read")
	}
}

// view returns the exports that a user may use.
func (site *Site) view(r *report, u exportUser) (view access.View) {
	for _, name := range site.exports {
		t, k := site.file.Exports[name], key{"exports", name, "path"}
		m := access.Mount{Name: name}
		switch {
		case u.isIn(t.Write):
			m.Rights = access.AllRights
		case u.isIn(t.Read):
			m.Rights = access.Read
		default:
			continue
		}
		valid := r.checkEntry(true, func(d *document) {
			home := u.facts.account.home
			if home == "" && strings.Contains(t.Path, "{home}") {
				d.refuse(k, fmt.Sprintf("%s has no {home}, as none is known for the account %q", u.name, u.accountName),
					"use {user}, or set users."+u.name+".account to the name of a system account")
			}
			m.Dir = d.path(k, expand(t.Path, u.name, home))
		})
		if valid {
			view = append(view, m)
		}
	}
	return view
}

// isDir reports whether path is a directory. It gives up on a file system that hangs, which must not delay a reload
// that revokes rights. A stat cannot be interrupted, so the goroutine ends only when the kernel returns.
func isDir(path string) bool {
	const timeout = 2 * time.Second
	answer := make(chan bool, 1)
	go func() {
		info, err := os.Stat(path)
		answer <- err == nil && info.IsDir()
	}()
	select {
	case is := <-answer:
		return is
	case <-time.After(timeout):
		return false
	}
}

func expand(path, user, home string) string {
	return strings.NewReplacer(namePlaceholder, user, "{home}", home).Replace(path)
}
