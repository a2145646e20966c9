package posix

import (
	"errors"
	"fmt"
	"strconv"

	"haul/internal/job"
)

// maxCachedAccounts keeps a peer's invented names from filling memory.
const maxCachedAccounts = 4096

type accountKind bool

const (
	userAccount  accountKind = false
	groupAccount accountKind = true
)

func (k accountKind) String() string {
	if k == groupAccount {
		return "group"
	}
	return "user"
}

// accounts maps users and groups between names and numbers, which differ between sites.
// It asks the system once for each, also when that fails.
type accounts struct {
	// listing says that the names are only shown, so that a failed lookup is no error.
	listing bool
	known   memo[accountQuery, job.Principal]
}

// accountQuery asks for a name or, if that is empty, for an id.
type accountQuery struct {
	kind accountKind
	job.Principal
}

func (q accountQuery) key() string {
	if q.Name != "" {
		return q.Name
	}
	return strconv.FormatUint(uint64(q.ID), 10)
}

var (
	errUnknownAccount = errors.New("the system has no such account")
	// errNumberTaken is for a name that is unknown here, and whose number is another account's.
	errNumberTaken = errors.New("the number is another account's")
)

// named returns a local id with its name, unless it has none or the job goes by numbers.
func (a *accounts) named(kind accountKind, id uint32, preserve job.Preserve) (job.Principal, error) {
	who := job.Principal{ID: id}
	if preserve.NumericIDs {
		return who, nil
	}
	found, err := a.lookUp(accountQuery{kind, who})
	if err != nil && !errors.Is(err, errUnknownAccount) && !a.listing {
		return who, lookupError("source", accountQuery{kind, who}, err)
	}
	who.Name = found.Name
	return who, nil
}

// localID returns the id that has the peer's name here. For a name that is unknown
// it returns the peer's number, or errNumberTaken.
func (a *accounts) localID(kind accountKind, who job.Principal) (uint32, error) {
	if who.Name == "" {
		return who.ID, nil
	}
	query := accountQuery{kind, job.Principal{Name: who.Name}}
	found, err := a.lookUp(query)
	if err == nil {
		return found.ID, nil
	}
	if errors.Is(err, errUnknownAccount) {
		query.Principal = job.Principal{ID: who.ID}
		found, err = a.lookUp(query)
	}
	switch {
	case errors.Is(err, errUnknownAccount), err == nil && found.Name == who.Name:
		return who.ID, nil
	case err == nil:
		return 0, errNumberTaken
	}
	return 0, lookupError("destination", query, err)
}

func lookupError(end string, q accountQuery, err error) error {
	return &job.Error{
		Code:   job.ErrFailed,
		Cause:  fmt.Sprintf("cannot look up the %v %q at the %s: %v", q.kind, q.key(), end, err),
		Remedy: "run the same command again once getent works there, or add --numeric-ids if both ends use the same numbers",
	}
}

func (a *accounts) lookUp(q accountQuery) (job.Principal, error) {
	return a.known.get(q, maxCachedAccounts, q.askSystem)
}
