package config

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"haul/internal/job"
)

// Site holds a site's settings together with the file and the accounts that they were made from, so that Recheck can
// follow changes to the accounts. It is immutable.
type Site struct {
	*Settings
	// Problems each concern one user, one export or one name in a list. That entry is left out of the settings.
	Problems []Problem

	root     bool
	document document
	file     *siteFile
	system   *accountDB
}

// Problem is why an entry is disabled.
type Problem struct {
	Err *job.Error
	// Mistake says that the file is wrong. Otherwise it is the system that lacks an account or a directory.
	Mistake bool
}

// Recheck asks the system again about some users' accounts. If those have changed, it returns
// a site that differs in its users and problems alone. Otherwise it returns nil.
// An error comes with a site if only PAM or SSSD has failed to answer.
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
	if site.root {
		ask := newSSSD(site.StateDir).refusal
		if usesPAM() {
			ask = askPAM
		}
		err = addRefusals(ctx, ask, found, site.system.accounts)
	}
	same := func(name string) bool { return reflect.DeepEqual(found[name], site.system.accounts[name]) }
	changed := slices.DeleteFunc(names, same)
	if len(changed) == 0 {
		return nil, err
	}
	accounts := maps.Clone(site.system.accounts)
	for _, name := range changed {
		delete(accounts, name)
	}
	maps.Copy(accounts, found)
	fresh := *site
	fresh.Settings, fresh.Problems = new(*site.Settings), nil
	fresh.system = &accountDB{accounts: accounts, groups: site.system.groups}
	fresh.readEntries()
	return &fresh, err
}

// checkEntry runs check, and records its error as a Problem of one entry instead of failing the whole file. It reports
// whether the entry passed.
func (site *Site) checkEntry(mistake bool, check func(d *document)) bool {
	d := site.document
	d.err = nil
	check(&d)
	if d.err != nil {
		site.Problems = append(site.Problems, Problem{job.AsError(d.err), mistake})
	}
	return d.err == nil
}

// addMistake records that the file is wrong about one entry.
func (site *Site) addMistake(k key, cause, remedy string) {
	site.checkEntry(true, func(d *document) { d.refuse(k, cause, remedy) })
}

// addMissing records that the system lacks what one entry needs.
func (site *Site) addMissing(k key, cause, remedy string) {
	site.checkEntry(false, func(d *document) { d.refuse(k, cause, remedy) })
}
