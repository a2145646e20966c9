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

// members returns the users whom a list names. An unknown name is a Problem and grants nothing, but the other names
// still count.
func (site *Site) members(k key, list []string) map[string]bool {
	members := make(map[string]bool)
	for _, who := range list {
		group, isGroup := strings.CutPrefix(who, "@")
		gid, inSystem := site.system.groups[group]
		known := who == everyone || isGroup && inSystem
		for name, t := range site.file.Users {
			named := who == name || isGroup && slices.Contains(t.Groups, group)
			implied := who == everyone || isGroup && inSystem && slices.Contains(site.system.accounts[t.account(name)].Groups, gid)
			known = known || named
			if named || implied && name != auth.Anonymous {
				members[name] = true
			}
		}
		if !known {
			site.addMistake(k, fmt.Sprintf("there is no user or group %q", who), `name a user who has a [users.NAME] table, a group as "@NAME", or "*"`)
		}
	}
	return members
}

// readExport adds an export to its users' views, even if its directory is missing. Each job opens the directory anew,
// so jobs fail with that cause until the file system is back, and then work again.
func (site *Site) readExport(name string) {
	t, k := site.file.Exports[name], key{"exports", name}
	readers, writers := site.members(k.at("read"), t.Read), site.members(k.at("write"), t.Write)
	var dir string
	valid := site.checkEntry(true, func(d *document) {
		dir = d.path(k.at("path"), t.Path)
		t.check(d, name, writers)
	})
	if !valid {
		return
	}
	if personal := strings.Contains(t.Path, "{"); !personal && !isDir(dir) {
		site.addMissing(k.at("path"), fmt.Sprintf("%q is no directory, so this export is disabled until it is one", dir), "make or mount it, or name another")
	}
	for _, user := range slices.Sorted(maps.Keys(site.Users)) {
		if writers[user] {
			site.mount(name, user, access.AllRights)
		} else if readers[user] {
			site.mount(name, user, access.Read)
		}
	}
}

func (t exportTable) check(d *document, name string, writers map[string]bool) {
	switch k := (key{"exports", name}); {
	case !plainName.MatchString(name):
		d.refuse(k, "the name is unusable", "use up to 64 letters, digits and ._@-")
	case t.Path == "":
		d.refuse(k.at("path"), "it is missing", "name the directory to serve")
	case strings.Contains(expand(t.Path, "user", "home"), "{"):
		d.refuse(k.at("path"), "only {user} and {home} stand for something", "use one of them")
	case len(t.Read)+len(t.Write) == 0:
		d.refuse(k, "nobody may use it", `add read = [...] or write = [...]`)
	case writers[auth.Anonymous]:
		d.refuse(k.at("write"), "anonymous users may only read", "move that name to read")
	}
}

// mount adds an export to one user's view.
func (site *Site) mount(export, user string, rights access.Rights) {
	path, k := site.file.Exports[export].Path, key{"exports", export, "path"}
	account := site.file.Users[user].account(user)
	home := site.system.accounts[account].home
	m := access.Mount{Name: export, Rights: rights}
	valid := site.checkEntry(true, func(d *document) {
		if home == "" && strings.Contains(path, "{home}") {
			d.refuse(k, fmt.Sprintf("%s has no {home}, as none is known for the account %q", user, account),
				"use {user}, or set users."+user+".account to the name of a system account")
		}
		m.Dir = d.path(k, expand(path, user, home))
	})
	if valid {
		site.Users[user].View = append(site.Users[user].View, m)
	}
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
	return strings.NewReplacer("{user}", user, "{home}", home).Replace(path)
}
