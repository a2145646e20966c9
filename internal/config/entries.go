package config

import (
	"context"
	"maps"
	"reflect"
	"slices"
)

// Site is a site's settings with what they were made from, so that they can follow the system's accounts.
// It does not change once it is made.
type Site struct {
	*Settings
	// Problems each concern one user, one export or one name in a list. The settings do without that entry.
	Problems []Problem

	root     bool
	document document
	file     *siteFile
	system   *directory
}

// Problem is why an entry is disabled.
type Problem struct {
	Err error
	// Mistake says that the file is wrong. Otherwise it is the system that lacks an account or a directory.
	Mistake bool
}

// Load is LoadSite that refuses any mistake.
func Load(file string, root bool) (*Settings, error) {
	site, err := LoadSite(file, root)
	if err != nil {
		return nil, err
	}
	return site.Settings, site.Mistake()
}

// Mistake returns the first problem that is a mistake, or nil.
func (site *Site) Mistake() error {
	for _, p := range site.Problems {
		if p.Mistake {
			return p.Err
		}
	}
	return nil
}

// Recheck asks the system again about some users' accounts. If those have changed, it returns
// a site that differs in its users and problems alone. Otherwise it returns nil.
func (site *Site) Recheck(ctx context.Context, users []string) (*Site, error) {
	if !site.FromFile {
		return nil, nil
	}
	var names []string
	for _, user := range users {
		if t, ok := site.file.Users[user]; ok {
			names = append(names, t.account(user))
		}
	}
	found, err := lookUpAccounts(ctx, names, site.root)
	if err != nil {
		return nil, err
	}
	same := func(name string) bool { return reflect.DeepEqual(found[name], site.system.accounts[name]) }
	changed := slices.DeleteFunc(names, same)
	if len(changed) == 0 {
		return nil, nil
	}
	accounts := maps.Clone(site.system.accounts)
	for _, name := range changed {
		delete(accounts, name)
	}
	maps.Copy(accounts, found)
	fresh := *site
	fresh.Settings, fresh.Problems = new(*site.Settings), nil
	fresh.system = &directory{accounts: accounts, groups: site.system.groups}
	fresh.readEntries()
	return &fresh, nil
}

// tolerate runs check, and notes what it refuses as a problem of one entry instead of the whole file's.
// It reports whether there was none.
func (site *Site) tolerate(mistake bool, check func(d *document)) bool {
	d := site.document
	d.err = nil
	check(&d)
	if d.err != nil {
		site.Problems = append(site.Problems, Problem{d.err, mistake})
	}
	return d.err == nil
}

// mistake notes that the file is wrong about one entry.
func (site *Site) mistake(k key, cause, remedy string) {
	site.tolerate(true, func(d *document) { d.refuse(k, cause, remedy) })
}

// absence notes that the system lacks what one entry needs.
func (site *Site) absence(k key, cause, remedy string) {
	site.tolerate(false, func(d *document) { d.refuse(k, cause, remedy) })
}
