package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"haul/internal/auth"
)

// userFacts is what the system says about one user.
type userFacts struct {
	account systemAccount
	exists  bool
	// gids has the groups that the settings name, and that the system has.
	gids map[string]uint32
}

// inGroup goes by the account's own list of groups, since a directory may not list a group's members.
func (f userFacts) inGroup(group string) bool {
	gid, known := f.gids[group]
	return known && slices.Contains(f.account.Groups, gid)
}

// Question asks the system about some users of a site.
type Question struct {
	Users []string
	// UIDs are accounts whose users are wanted.
	UIDs []uint32
}

// Findings are the system's answer to a Question.
type Findings struct {
	// Answered is false if the system has failed to answer for some users. Those count as they were last known.
	Answered bool
	// UserOf has the user of each UID of the question that is one's.
	UserOf map[uint32]string

	asked []string
	users map[string]userFacts
	// gids are the groups that were not known before.
	gids map[string]uint32
}

// LookUp asks the system, and changes nothing. It returns findings also with an error, which the caller should log.
func (site *Site) LookUp(ctx context.Context, q Question) (*Findings, error) {
	failed := &Findings{asked: q.Users}
	candidates, err := site.candidatesFor(ctx, q.UIDs)
	if err != nil {
		return failed, err
	}
	found, err := site.findAccounts(ctx, slices.Concat(q.Users, slices.Concat(slices.Collect(maps.Values(candidates))...)))
	if err != nil {
		return failed, err
	}
	if site.root {
		err = site.addRefusals(ctx, site.accountCheck(), found)
	}
	found.UserOf = make(map[uint32]string)
	for uid, names := range candidates {
		if name := site.chooseUser(uid, names, found); name != "" {
			found.UserOf[uid] = name
		}
	}
	return found, err
}

// FindUser returns a user as the system has them now, also one who is disabled, or nil. It does not ask PAM or SSSD.
func (site *Site) FindUser(ctx context.Context, name string) (*User, error) {
	users, _, err := site.findUsers(ctx, []string{name})
	return users[name], err
}

// AdmittedMembers returns the holders of those names that a group admits, or would admit if their accounts were not locked.
// If the system's directory may be failing, it returns them all, with no UID.
func (site *Site) AdmittedMembers(ctx context.Context, names []string) map[string]auth.Holder {
	holders := make(map[string]auth.Holder)
	users, found, err := site.findUsers(ctx, names)
	unsure := err != nil || len(site.groups) < len(site.file.groupTables) || len(site.missingGroups(site.gidsWith(found))) > 0
	for _, name := range names {
		if unsure {
			holders[name] = auth.Holder{}
		} else if users[name] != nil && slices.ContainsFunc(site.groups, func(t groupTable) bool { return found.users[name].inGroup(t.name) }) {
			holders[name] = users[name].Holder()
		}
	}
	return holders
}

func (site *Site) findUsers(ctx context.Context, names []string) (map[string]*User, *Findings, error) {
	found, err := site.findAccounts(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	users := make(map[string]*User)
	for name, facts := range found.users {
		users[name] = site.newEntry(name, facts).user
	}
	return users, found, nil
}

// findAccounts looks up the accounts of those names that may be users. It also looks for the admitted groups that are not
// known yet.
func (site *Site) findAccounts(ctx context.Context, names []string) (*Findings, error) {
	names = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool {
		_, hasTable := site.file.Users[name]
		return !hasTable && (!site.HasGroups || !MayBeMember(name))
	})
	var accounts, groups []string
	for _, name := range names {
		accounts = append(accounts, site.file.Users[name].account(name))
	}
	known := site.gidsWith(nil)
	for _, t := range site.file.groupTables {
		if _, isKnown := known[t.name]; !isKnown {
			groups = append(groups, t.name)
		}
	}
	system, err := lookUp(ctx, accounts, groups, site.root)
	if err != nil {
		return nil, err
	}
	found := &Findings{Answered: true, asked: names, users: make(map[string]userFacts), gids: system.groups}
	system.groups = site.gidsWith(found)
	for i, name := range names {
		found.users[name] = system.factsOf(accounts[i])
	}
	return found, nil
}

// gidsWith returns the groups of the roster together with those of findings, which may be nil.
func (site *Site) gidsWith(found *Findings) map[string]uint32 {
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	gids := maps.Clone(site.roster.gids)
	if found != nil {
		maps.Copy(gids, found.gids)
	}
	return gids
}

func (site *Site) accountCheck() accountCheck {
	if usesPAM() {
		return askPAM
	}
	return newSSSD(site.StateDir).refusal
}

// addRefusals asks PAM or SSSD about the users' accounts. It leaves out a member for whom there is neither an answer nor an
// earlier one, since they may have been refused before they were forgotten.
func (site *Site) addRefusals(ctx context.Context, ask accountCheck, found *Findings) error {
	accounts, lastKnown := make(map[string]systemAccount), make(map[string]systemAccount)
	site.roster.mu.Lock()
	for name, facts := range found.users {
		accounts[name] = facts.account
		if e := site.roster.entries[name]; e != nil {
			lastKnown[name] = e.facts.account
		}
	}
	site.roster.mu.Unlock()
	unanswered := make(map[string]bool)
	failure := addRefusals(ctx, func(ctx context.Context, account string) (string, error) {
		refusal, err := ask(ctx, account)
		unanswered[account] = err != nil && !errors.Is(err, errNobodyToAsk)
		return refusal, err
	}, accounts, lastKnown)
	for name, facts := range found.users {
		facts.account = accounts[name]
		found.users[name] = facts
		if _, known := lastKnown[name]; !known && unanswered[facts.account.name] {
			delete(found.users, name)
			found.Answered = false
		}
	}
	return failure
}

// candidatesFor returns the users that each UID may be: the one with the account's name, and then the one whose table
// names the account. An account that several tables share is none of theirs, since it could be any of those people.
func (site *Site) candidatesFor(ctx context.Context, uids []uint32) (map[uint32][]string, error) {
	var keys []string
	for _, uid := range uids {
		keys = append(keys, fmt.Sprint(uid))
	}
	named, err := readPasswd(ctx, keys)
	candidates := make(map[uint32][]string)
	for name, account := range named {
		if name != auth.Anonymous {
			candidates[account.UID] = []string{name}
		}
	}
	for _, uid := range uids {
		if tables := site.byUID[uid]; len(tables) == 1 {
			candidates[uid] = append(candidates[uid], tables[0])
		}
	}
	return candidates, err
}

// chooseUser returns the first candidate who has that UID. One who has no table and may not log in comes last.
func (site *Site) chooseUser(uid uint32, candidates []string, found *Findings) (name string) {
	for _, candidate := range candidates {
		facts := found.users[candidate]
		if !facts.exists || facts.account.UID != uid {
			continue
		}
		if u := site.newEntry(candidate, facts).user; !u.Member || u.Disabled == "" {
			return candidate
		}
		name = cmp.Or(name, candidate)
	}
	return name
}

// RefreshGroups looks up the groups that the settings name, since one may have been made, removed or renumbered.
// Each user gets the result at their next lookup. The problems name the admitted groups that the system lacks.
func (site *Site) RefreshGroups(ctx context.Context) ([]Problem, error) {
	system, err := lookUp(ctx, nil, site.file.groupNames(), false)
	if err != nil {
		return nil, err
	}
	site.roster.mu.Lock()
	defer site.roster.mu.Unlock()
	site.roster.gids = system.groups
	return site.missingGroups(system.groups), nil
}
