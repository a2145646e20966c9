package door

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// recheckEvery is how often the accounts of users who have sessions are looked up again.
	recheckEvery = 2 * time.Second
	// recheckLimit is how long a login waits for a slow directory before it goes by what was known.
	recheckLimit = 2 * time.Second
)

// accountChecks asks the door's parent, which alone may read the shadow file, whether accounts have changed.
// One question is under way at a time, so a burst of logins shares a few lookups.
type accountChecks struct {
	// wake says that someone is wanted, and answered that the parent's answer has been applied.
	wake, answered chan struct{}

	mu     sync.Mutex
	wanted map[string]bool
	// checked is closed once those who are wanted now have been looked up.
	checked chan struct{}
}

func newAccountChecks() *accountChecks {
	return &accountChecks{wake: make(chan struct{}, 1), answered: make(chan struct{}, 1), wanted: make(map[string]bool), checked: make(chan struct{})}
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

// want adds a user to the next question.
func (a *accountChecks) want(user string) (checked <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wanted[user] = true
	signal(a.wake)
	return a.checked
}

// await returns once the door's settings follow from a lookup that began after the call.
func (a *accountChecks) await(ctx context.Context, user string) {
	select {
	case <-a.want(user):
	case <-time.After(recheckLimit):
	case <-ctx.Done():
	}
}

func (a *accountChecks) take() (users []string, checked chan<- struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	users, checked = slices.Collect(maps.Keys(a.wanted)), a.checked
	a.wanted, a.checked = make(map[string]bool), make(chan struct{})
	return users, checked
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
			for _, g := range d.guests() {
				d.accounts.want(g.user)
			}
		case <-d.accounts.wake:
		}
		users, checked := d.accounts.take()
		if len(users) > 0 && d.parent.Send(&Request{Recheck: users}) == nil {
			select {
			case <-d.accounts.answered:
			case <-ctx.Done():
			}
		}
		close(checked)
	}
}
