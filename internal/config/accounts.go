package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"haul/internal/job"
	"haul/prefork"
)

// accountDB holds what the system knows about some accounts and groups.
type accountDB struct {
	accounts map[string]systemAccount
	groups   map[string]uint32
}

type systemAccount struct {
	prefork.Account
	// name is empty for a UID that the system does not know.
	name string
	home string
	// blocked, unless empty, says why the account may not log in, as in "is locked".
	blocked string
	// refusal repeats blocked if that came from PAM or SSSD.
	refusal string
}

// overflowUID is the user id of nobody. Some systems ship that account expired, which must not disable anyone.
const overflowUID = 65534

// lookUp looks accounts and groups up by name. An account may also be given as UID:GID. It runs getent, since without
// cgo os/user would miss the accounts that a site keeps in LDAP.
func lookUp(ctx context.Context, accounts, groups []string, root bool) (*accountDB, error) {
	system := &accountDB{groups: make(map[string]uint32)}
	entries, err := getent(ctx, "group", groups)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if fields := strings.Split(entry, ":"); len(fields) >= 3 && len(parseIDs(fields[2:3])) == 1 {
			system.groups[fields[0]] = parseIDs(fields[2:3])[0]
		}
	}
	system.accounts, err = lookUpAccounts(ctx, accounts, root)
	return system, err
}

// lookUpAccounts leaves out the names that the system does not know. Only root can find out that an account is
// blocked.
func lookUpAccounts(ctx context.Context, accounts []string, root bool) (map[string]systemAccount, error) {
	found := make(map[string]systemAccount)
	keys := slices.Clone(accounts)
	for i, text := range accounts {
		if ids := parseIDs(strings.Split(text, ":")); len(ids) == 2 {
			found[text] = systemAccount{Account: prefork.Account{UID: ids[0], GID: ids[1], Groups: ids[1:]}}
			keys[i] = fmt.Sprint(ids[0])
		}
	}
	named, err := readPasswd(ctx, keys)
	if err == nil {
		err = addGroups(ctx, named)
	}
	if err == nil && root {
		err = addShadow(ctx, named)
	}
	if err != nil {
		return nil, err
	}
	byUID := make(map[uint32]systemAccount)
	for _, name := range slices.Sorted(maps.Keys(named)) {
		byUID[named[name].UID] = named[name]
	}
	for _, text := range accounts {
		account, known := found[text]
		if known {
			account.name, account.blocked = byUID[account.UID].name, byUID[account.UID].blocked
		} else {
			account, known = named[text]
		}
		if account.UID == overflowUID {
			account.blocked = ""
		}
		if known {
			found[text] = account
		}
	}
	return found, nil
}

// readPasswd takes names and user ids, and returns the accounts by name.
func readPasswd(ctx context.Context, keys []string) (map[string]systemAccount, error) {
	entries, err := getent(ctx, "passwd", keys)
	named := make(map[string]systemAccount)
	for _, entry := range entries {
		if fields := strings.Split(entry, ":"); len(fields) >= 6 && len(parseIDs(fields[2:4])) == 2 {
			ids := parseIDs(fields[2:4])
			named[fields[0]] = systemAccount{prefork.Account{UID: ids[0], GID: ids[1], Groups: ids[1:]}, fields[0], fields[5], blockedReason(fields[:2], time.Now()), ""}
		}
	}
	return named, err
}

func addGroups(ctx context.Context, named map[string]systemAccount) error {
	entries, err := getent(ctx, "initgroups", slices.Collect(maps.Keys(named)))
	for _, entry := range entries {
		name, ids, _ := strings.Cut(entry, " ")
		if account, ok := named[name]; ok {
			account.Groups = slices.Compact(slices.Sorted(slices.Values(append(parseIDs(strings.Fields(ids)), account.GID))))
			named[name] = account
		}
	}
	return err
}

func addShadow(ctx context.Context, named map[string]systemAccount) error {
	entries, err := getent(ctx, "shadow", slices.Collect(maps.Keys(named)))
	for _, entry := range entries {
		fields := strings.Split(entry, ":")
		if account, ok := named[fields[0]]; ok && account.blocked == "" {
			account.blocked = blockedReason(fields, time.Now())
			named[fields[0]] = account
		}
	}
	return err
}

// blockedReason says why the fields of a shadow(5) entry forbid a login, or returns "".
//
// sshd takes any password that begins with "!" for a lock. But useradd writes a bare "!" for an account
// that never had a password, and sshd with PAM admits that by key. So only a locked hash counts.
// The dates are read as pam_unix reads them. A password that only has to be changed blocks nothing.
func blockedReason(fields []string, now time.Time) string {
	const password, lastChange, maxAge, inactivity, expiry = 1, 2, 4, 6, 7
	days := func(i int) int64 {
		if i >= len(fields) {
			return -1
		}
		n, err := strconv.ParseInt(fields[i], 10, 32)
		if err != nil {
			return -1
		}
		return n
	}
	if len(fields) <= password {
		return ""
	}
	hash, today := fields[password], now.Unix()/(24*60*60)
	switch {
	case strings.HasPrefix(hash, "!") && strings.Trim(hash, "!*") != "", strings.HasPrefix(hash, "*LK*"), strings.HasPrefix(hash, "*LOCKED*"):
		return "is locked"
	case days(expiry) >= 0 && today >= days(expiry):
		return "has expired"
	case days(lastChange) > 0 && days(maxAge) >= 0 && days(inactivity) >= 0 && today > days(lastChange)+days(maxAge)+days(inactivity):
		return "has expired, as its password was not changed in time"
	}
	return ""
}

// parseIDs parses user or group ids. It returns nil if any is invalid.
func parseIDs(texts []string) (ids []uint32) {
	for _, text := range texts {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil || int32(id) == -1 { // to the kernel that means "unchanged"
			return nil
		}
		ids = append(ids, uint32(id))
	}
	return ids
}

// getent returns the entries of those keys that a database has.
func getent(ctx context.Context, database string, keys []string) (entries []string, err error) {
	keys = slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !plainName.MatchString(key) })
	if len(keys) == 0 {
		return nil, nil
	}
	const someMissing = 2
	cmd := exec.CommandContext(ctx, "getent", append([]string{database}, keys...)...)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != someMissing) {
		return nil, job.Usage("cannot look up accounts: "+err.Error(), "check that the GNU C library's getent is installed, and that it answers")
	}
	for line := range strings.Lines(string(out)) {
		entries = append(entries, strings.TrimSpace(line))
	}
	return entries, nil
}

// factsOf returns what is known of an account.
func (system *accountDB) factsOf(account string) userFacts {
	found, exists := system.accounts[account]
	return userFacts{found, exists, system.groups}
}

// runAs returns the account that the key k names. Without root the server can use only its own account, and the result
// is nil.
func (f userFacts) runAs(d *document, k key, name string, root bool) *prefork.Account {
	account, known := f.account, f.exists
	switch {
	case !root && !d.has(k):
	case !known:
		d.refuse(k, fmt.Sprintf("the system has no account %q", name), "name one that it has, or give UID:GID")
	case !root && int(account.UID) != os.Geteuid():
		d.refuse(k, "only root can run as another account", "start the server as root, or leave the key out")
	case account.UID == 0:
		d.refuse(k, "nothing that reads from the network runs as root", "name another account")
	case root:
		return &account.Account
	}
	return nil
}
