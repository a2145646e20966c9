package posix

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/user"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"haul/internal/job"
)

// getentPatience allows for a directory server that fails over to another.
const getentPatience = time.Minute

// unfitForGetent matches the names that getent would take for an option or a number, and those that no account can have.
var unfitForGetent = regexp.MustCompile(`^-|^\s*[+-]?[0-9]+$|[\x00\n:]`)

// maxAccountName is Linux's LOGIN_NAME_MAX.
const maxAccountName = 256

// askSystem fails with errUnknownAccount if there is no such account. It asks getent,
// since without cgo os/user reads only /etc/passwd and /etc/group, and misses LDAP.
func (q accountQuery) askSystem() (job.Principal, error) {
	// On macOS, os/user calls the system's own library in every build.
	if runtime.GOOS == "darwin" || unfitForGetent.MatchString(q.Name) || len(q.Name) > maxAccountName {
		return q.askLibrary()
	}
	program, err := exec.LookPath("getent")
	if err != nil { // a service or a batch job may have no PATH
		program, err = exec.LookPath("/usr/bin/getent")
	}
	if err == nil {
		return q.askGetent(program)
	}
	found, err := q.askLibrary()
	if errors.Is(err, errUnknownAccount) && usesDirectoryService(q.database()) {
		err = errors.New("getent is not installed, and /etc/nsswitch.conf names a directory service")
	}
	return found, err
}

func (q accountQuery) database() string {
	if q.kind == groupAccount {
		return "group"
	}
	return "passwd"
}

func (q accountQuery) askGetent(program string) (job.Principal, error) {
	const notFound = 2 // getent's exit status
	ctx, cancel := context.WithTimeout(context.Background(), getentPatience)
	defer cancel()
	command := exec.CommandContext(ctx, program, q.database(), q.key())
	command.WaitDelay = time.Second
	out, err := command.Output()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return job.Principal{}, fmt.Errorf("getent has not answered in %v", getentPatience)
	case exited && exit.ExitCode() == notFound:
		return job.Principal{}, errUnknownAccount
	case err != nil:
		return job.Principal{}, fmt.Errorf("getent: %w", err)
	}
	// Both databases begin with the name, the password and the id.
	line, _, _ := strings.Cut(string(out), "\n")
	fields := strings.SplitN(line, ":", 4)
	if len(fields) < 3 {
		return job.Principal{}, errors.New("getent has printed no entry")
	}
	return principalOf(fields[0], fields[2])
}

func (q accountQuery) askLibrary() (job.Principal, error) {
	if q.kind == groupAccount {
		lookUp := user.LookupGroup
		if q.Name == "" {
			lookUp = user.LookupGroupId
		}
		group, err := lookUp(q.key())
		if err != nil {
			return job.Principal{}, libraryError(err)
		}
		return principalOf(group.Name, group.Gid)
	}
	lookUp := user.Lookup
	if q.Name == "" {
		lookUp = user.LookupId
	}
	account, err := lookUp(q.key())
	if err != nil {
		return job.Principal{}, libraryError(err)
	}
	return principalOf(account.Username, account.Uid)
}

func libraryError(err error) error {
	if errors.As(err, new(user.UnknownUserError)) || errors.As(err, new(user.UnknownUserIdError)) ||
		errors.As(err, new(user.UnknownGroupError)) || errors.As(err, new(user.UnknownGroupIdError)) || errors.Is(err, os.ErrNotExist) {
		return errUnknownAccount
	}
	return err
}

// principalOf takes a negative id too, which is how macOS spells that of nobody.
func principalOf(name, id string) (job.Principal, error) {
	number, err := strconv.ParseInt(id, 10, 64)
	if err != nil || number < math.MinInt32 || number > math.MaxUint32 {
		return job.Principal{}, fmt.Errorf("its id is given as %q", id)
	}
	return job.Principal{Name: name, ID: uint32(number)}, nil
}

// usesDirectoryService reports whether the system has accounts beyond its own files.
func usesDirectoryService(database string) bool {
	settings, _ := os.ReadFile("/etc/nsswitch.conf") // without it there are only the files
	return regexp.MustCompile(`(?m)^\s*` + database + `:[^#\n]*\b(sss|ldap|nis|nisplus|winbind|db|extrausers)\b`).Match(settings)
}
