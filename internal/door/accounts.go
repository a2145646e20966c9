package door

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"haul/internal/async"
	"haul/internal/auth"
	"haul/internal/config"
)

const (
	// recheckEvery is how often the accounts of users who have sessions are looked up again.
	recheckEvery = 2 * time.Second
	// recheckLimit is how long a login waits for a slow directory before it goes by what was known.
	recheckLimit = 2 * time.Second
	// firstLookupLimit is how long it waits if nothing is known.
	firstLookupLimit = 10 * time.Second
)

// UserUpdate tells a door how its users have changed, with no new settings.
type UserUpdate struct {
	// Users has those who are new or different, and nil for those whom the door is to forget.
	Users map[string]*config.User
	// OlderTokens, unless nil, replaces that of the settings.
	OlderTokens map[string]auth.Holder
	// Result is nil unless the update answers a Request to LookUp.
	Result *LookupResult
}

// LookupResult is how a lookup went.
type LookupResult struct {
	// Answered is false if the system has failed to answer for some users.
	Answered bool
	// UserOf has the user of each UID of the question that is one's.
	UserOf map[uint32]string
}

// lookups asks the door's parent, which alone may read the shadow file, about users' accounts.
// One question is under way at a time, so a burst of logins shares a few lookups.
type lookups struct {
	// wake is raised when something has been added to next. results gets each result once its users are in force.
	wake    async.Signal
	results chan LookupResult

	mu   sync.Mutex
	next *lookup
}

// lookup is one question to the parent. done is closed when its result is set.
type lookup struct {
	users  map[string]bool
	uids   map[uint32]bool
	result LookupResult
	done   chan struct{}
}

func newLookup() *lookup {
	return &lookup{users: make(map[string]bool), uids: make(map[uint32]bool), done: make(chan struct{})}
}

func newLookups() *lookups {
	return &lookups{wake: async.NewSignal(), results: make(chan LookupResult, 1), next: newLookup()}
}

// add adds to the next question, and returns that.
func (l *lookups) add(edit func(next *lookup)) *lookup {
	l.mu.Lock()
	defer l.mu.Unlock()
	edit(l.next)
	l.wake.Raise()
	return l.next
}

func (l *lookups) take() (taken *lookup) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken, l.next = l.next, newLookup()
	return taken
}

// await returns the zero result if the lookup takes too long.
func (l *lookup) await(ctx context.Context, limit time.Duration) LookupResult {
	select {
	case <-l.done:
		return l.result
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return LookupResult{}
}

var errDirectorySilent = busy("the system's directory of accounts does not answer")

// lookUpUser returns a site whose User of that name follows from a lookup that began after the call. If the system's
// directory does not answer, the user is as last known, and a user who is not known is an error.
//
// The client must have proved the name, since each name costs a lookup and may take a place in the table of users.
func (d *door) lookUpUser(ctx context.Context, name string) (*site, error) {
	s := d.site.Load()
	if !s.FromFile || !s.mayBeUser(name) {
		return s, nil
	}
	limit := firstLookupLimit
	if s.knows(name) {
		limit = recheckLimit
	}
	result := d.lookups.add(func(next *lookup) { next.users[name] = true }).await(ctx, limit)
	s = d.site.Load()
	if !result.Answered && !s.knows(name) {
		return s, errDirectorySilent
	}
	return s, nil
}

// userOfUID is lookUpUser for an account of this host. It refuses an account that is no user's. The user may be disabled.
func (d *door) userOfUID(ctx context.Context, uid uint32) (name string, s *site, err error) {
	result := LookupResult{Answered: true}
	if d.site.Load().FromFile {
		result = d.lookups.add(func(next *lookup) { next.uids[uid] = true }).await(ctx, firstLookupLimit)
	}
	name, s = result.UserOf[uid], d.site.Load()
	switch {
	case !result.Answered:
		return "", s, errDirectorySilent
	case s.User(name) == nil:
		return "", s, refusal(fmt.Sprintf("the account with the UID %d is no user of this server", uid), "ask the server's operator to add it")
	}
	return name, s, nil
}

// followAccounts asks about users who log in, and about those who have sessions, until ctx ends.
func (d *door) followAccounts(ctx context.Context) {
	ticker := time.NewTicker(recheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			for _, cc := range d.allClients() {
				d.lookups.add(func(next *lookup) { next.users[cc.user] = true })
			}
		case <-d.lookups.wake:
		}
		l := d.lookups.take()
		question := &config.Question{Users: slices.Collect(maps.Keys(l.users)), UIDs: slices.Collect(maps.Keys(l.uids))}
		if len(l.users)+len(l.uids) > 0 && d.parent.Send(&Request{LookUp: question}) == nil {
			select {
			case l.result = <-d.lookups.results:
			case <-ctx.Done():
			}
		}
		close(l.done)
	}
}

// updateUsers puts changes in force for new logins. housekeep then applies them to the sessions that are running.
func (d *door) updateUsers(update *UserUpdate) {
	s := d.site.Load()
	if update.OlderTokens != nil {
		s = new(*s)
		s.Settings = new(*s.Settings)
		s.OlderTokens = update.OlderTokens
		d.site.Store(s)
	}
	if len(update.Users) > 0 {
		s.users.update(update.Users)
		d.applyLimits(s)
	}
	for name, u := range update.Users {
		if u == nil {
			d.metrics.bytes.DeletePartialMatch(prometheus.Labels{"user": name})
		}
	}
	if update.Result != nil {
		select {
		case d.lookups.results <- *update.Result:
		default: // followAccounts has ended.
		}
	}
}
