package run

import (
	"fmt"
	"sync"

	"haul/internal/auth"
	"haul/internal/session"
	"haul/internal/sshlaunch"
)

// Logins lets several requests share what it took to reach their servers: the credentials that were
// read or asked for, the far ends that ssh has started, and the connections that have logged in.
// Requests share only if they would have logged in alike. It is safe for concurrent use.
type Logins struct {
	// keepOpen keeps a haul server's connection after a request, for the next.
	keepOpen bool
	// sshListens has every far end take lanes, because a later job may move data even if the first does not.
	sshListens bool
	conns      session.ConnCache
	// isUnattended says that NewUnattendedLogins has made these. Otherwise unattended is zero.
	isUnattended bool
	unattended   Unattended

	mu       sync.Mutex
	loaded   map[string]*auth.Login
	sshHosts map[string]*sshlaunch.Host

	// differing has the routes that noteDiffering has found. Like a login, one lasts from a copy to the removal that follows it.
	differing sync.Map
}

// NewLogins returns logins for any number of jobs. The caller must close them.
func NewLogins() *Logins { return &Logins{keepOpen: true, sshListens: true} }

// Close logs out. No request may be under way.
func (l *Logins) Close() {
	l.conns.Close()
	for _, host := range l.sshHosts {
		host.Close()
	}
	l.loaded, l.sshHosts = nil, nil
}

// connCache returns nil if connections are not to be kept.
func (l *Logins) connCache() *session.ConnCache {
	if !l.keepOpen {
		return nil
	}
	return &l.conns
}

// load reads the credentials for a server, or asks for them, once. A kept connection belongs to
// the value that load returns, so the key also has the settings that a connection is made with.
func (l *Logins) load(server Location, c auth.Credentials, j *Job) (*auth.Login, error) {
	if substitute := l.unattended.Credentials; substitute != nil {
		c = substitute(server, c)
	}
	if err := l.unattended.Host.checkLogin(server, c); err != nil {
		return nil, err
	}
	key := fmt.Sprintf("%q %v", [][]string{
		{server.Host, server.User, c.Password, c.PasswordFile, c.CertFile, c.KeyFile, c.CAFile}, c.TokenFiles, c.Tokens, j.Via, j.Bind,
	}, j.Clear)
	l.mu.Lock()
	defer l.mu.Unlock()
	if login, ok := l.loaded[key]; ok {
		return login, nil
	}
	login, err := auth.LoadLogin(c, server.User)
	if err != nil {
		return nil, err
	}
	if l.loaded == nil {
		l.loaded = make(map[string]*auth.Login)
	}
	l.loaded[key] = login
	return login, nil
}

// sshHost returns the far end that is started for a target. A tunnelled one keeps its data inside ssh's connection.
func (l *Logins) sshHost(t *sshlaunch.Target, tunnelled bool) *sshlaunch.Host {
	key := fmt.Sprintf("%q %#v %v %v %v", [][]string{{t.Host, t.User, t.Shell, t.RemoteHaul, t.Ports}, t.Via, t.Bind}, t.Far, t.Privileged, tunnelled, t.RDMAMarking)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sshHosts == nil {
		l.sshHosts = make(map[string]*sshlaunch.Host)
	}
	if l.sshHosts[key] == nil {
		l.sshHosts[key] = new(sshlaunch.Host)
	}
	return l.sshHosts[key]
}
