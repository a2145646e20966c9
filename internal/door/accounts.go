package door

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"haul/internal/async"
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
	// wake is raised when a user has been added to wanted, and answered when the parent's answer has been applied.
	wake, answered async.Signal

	mu     sync.Mutex
	wanted map[string]bool
	// checked is closed once those who are wanted now have been looked up.
	checked chan struct{}
}

func newAccountChecks() *accountChecks {
	return &accountChecks{wake: async.NewSignal(), answered: async.NewSignal(), wanted: make(map[string]bool), checked: make(chan struct{})}
}

// want adds a user to the next question.
func (a *accountChecks) want(user string) (checked <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wanted[user] = true
	a.wake.Raise()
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
			for _, cc := range d.allClients() {
				d.accounts.want(cc.user)
			}
		case <-d.accounts.wake:
		}
		users, checked := d.accounts.take()
		if len(users) > 0 {
			if err := d.parent.Send(&Request{Recheck: users}); err == nil {
				_ = d.accounts.answered.Wait(ctx) // If ctx has ended, the next round returns.
			}
		}
		close(checked)
	}
}
