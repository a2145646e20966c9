package config

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"haul/prefork"
)

// directory is what the system knows of some accounts and groups.
type directory struct {
	accounts map[string]systemAccount
	groups   map[string]uint32
}

type systemAccount struct {
	prefork.Account
	home string
}

// lookUp also takes UID:GID for an account. It asks getent, since without
// cgo os/user would miss the accounts that a site keeps in LDAP.
func lookUp(accounts, groups []string) (*directory, error) {
	system := &directory{accounts: make(map[string]systemAccount), groups: make(map[string]uint32)}
	for _, text := range accounts {
		if ids := numbers(strings.Split(text, ":")); len(ids) == 2 {
			system.accounts[text] = systemAccount{Account: prefork.Account{UID: ids[0], GID: ids[1], Groups: ids[1:]}}
		}
	}
	return system, errors.Join(
		getent("passwd", accounts, func(line string) {
			if fields := strings.Split(line, ":"); len(fields) >= 6 && len(numbers(fields[2:4])) == 2 {
				ids := numbers(fields[2:4])
				system.accounts[fields[0]] = systemAccount{prefork.Account{UID: ids[0], GID: ids[1], Groups: ids[1:]}, fields[5]}
			}
		}),
		getent("initgroups", accounts, func(line string) {
			name, ids, _ := strings.Cut(line, " ")
			if account, ok := system.accounts[name]; ok {
				account.Groups = slices.Compact(slices.Sorted(slices.Values(append(numbers(strings.Fields(ids)), account.GID))))
				system.accounts[name] = account
			}
		}),
		getent("group", groups, func(line string) {
			if fields := strings.Split(line, ":"); len(fields) >= 3 && len(numbers(fields[2:3])) == 1 {
				system.groups[fields[0]] = numbers(fields[2:3])[0]
			}
		}),
	)
}

// numbers returns nil unless all are ids.
func numbers(texts []string) (ids []uint32) {
	for _, text := range texts {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil || int32(id) == -1 { // to the kernel that means "unchanged"
			return nil
		}
		ids = append(ids, uint32(id))
	}
	return ids
}

func getent(database string, names []string, each func(line string)) error {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !plainName.MatchString(name) })
	if len(names) == 0 {
		return nil
	}
	const someMissing = 2
	out, err := exec.Command("getent", append([]string{database}, names...)...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != someMissing) {
		return wrong("cannot look up accounts: "+err.Error(), "install the GNU C library's getent")
	}
	for line := range strings.Lines(string(out)) {
		each(strings.TrimSpace(line))
	}
	return nil
}

// runAs returns the account for a key. Without root there is only the server's own, which is nil.
func (system *directory) runAs(d *document, k key, name string, root bool) *prefork.Account {
	account, known := system.accounts[name]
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
