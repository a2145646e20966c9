package access

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"haul/internal/job"
)

// Lease holds a session's rights while the server's settings change. It notes which of them
// the session uses, so that a change ends the session only if it takes one of those away.
// It is safe for concurrent use.
type Lease struct {
	mu    sync.Mutex
	view  View
	peers Peers
	// used has the rights that the session has used so far, and reached the peers that it has been allowed.
	used    map[mountKey]Rights
	reached map[netip.Addr]bool
}

// mountKey identifies a mount across versions of the settings.
type mountKey struct{ name, dir, within string }

func (m *Mount) mountKey() mountKey { return mountKey{m.Name, m.Dir, m.Within} }

func (v View) rightsAt(p mountKey) Rights {
	for i := range v {
		if v[i].mountKey() == p {
			return v[i].Rights
		}
	}
	return 0
}

// NewLease returns a lease on what a login may reach now.
func NewLease(view View, peers Peers) *Lease {
	return &Lease{view: view, peers: peers, used: make(map[mountKey]Rights), reached: make(map[netip.Addr]bool)}
}

// Grant returns login with the present rights, for a session that begins.
func (l *Lease) Grant(login Login) Login {
	l.mu.Lock()
	defer l.mu.Unlock()
	login.View, login.Peers, login.Lease = slices.Clone(l.view), l.peers, l
	for i := range login.View {
		login.View[i].Lease, login.View[i].guard = l, login.Guard
	}
	return login
}

// Release forgets what a session has used, once that has ended. The same connection may then begin another.
func (l *Lease) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.used)
	clear(l.reached)
}

// Renew replaces the rights at once. The function that it returns reports whether the
// session still has all that it has used, and may take as long as looking up a host's name.
func (l *Lease) Renew(view View, peers Peers) (stillHeld func(context.Context) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := len(view) > 0 || len(l.view) == 0
	for p, rights := range l.used {
		held = held && rights&^view.rightsAt(p) == 0
	}
	var inDoubt []netip.Addr
	if !slices.Equal(peers, l.peers) {
		inDoubt = slices.Collect(maps.Keys(l.reached))
	}
	l.view, l.peers = view, peers
	return func(ctx context.Context) bool {
		return held && !slices.ContainsFunc(inDoubt, func(address netip.Addr) bool { return !peers.Allow(ctx, address) })
	}
}

// use notes that the session takes rights in a mount, or refuses those that it has lost. A nil lease never changes.
func (l *Lease) use(m *Mount, clientPath string, need Rights) error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if left := l.view.rightsAt(m.mountKey()); left == 0 || need&^left != 0 {
		return &job.Error{Code: job.ErrRefused, Path: clientPath, Cause: "this login has lost that right there", Remedy: "log in again, or ask the server's operator"}
	}
	l.used[m.mountKey()] |= need
	return nil
}

// AllowPeer reports whether the session may exchange data with a third host.
func (login *Login) AllowPeer(ctx context.Context, address netip.Addr) bool {
	l := login.Lease
	if l == nil {
		return login.Peers.Allow(ctx, address)
	}
	for {
		l.mu.Lock()
		peers := l.peers
		l.mu.Unlock()
		if !peers.Allow(ctx, address) { // It may look names up, so it runs outside the lock.
			return false
		}
		noted := l.notePeer(address, peers)
		if noted {
			return true
		}
	}
}

// notePeer notes an address that a list of peers has allowed, unless the list has been replaced meanwhile.
func (l *Lease) notePeer(address netip.Addr, allowedBy Peers) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(allowedBy, l.peers) {
		return false
	}
	l.reached[address] = true
	return true
}
