package client

import (
	"fmt"
	"sync"

	"haul/internal/auth"
	"haul/internal/session"
)

// logins are kept open from one request to the next.
type logins struct {
	keeper session.Keeper
	mu     sync.Mutex
	// loaded is kept so that a password is asked for once.
	loaded map[loginKey]*auth.Login
}

// loginKey tells logins apart. A plan may have several for one server.
type loginKey struct {
	server Location
	files  string
}

// keepLogins makes all that is done with these options, and with their copies, log in
// to each server once, until release is called.
func (o *Options) keepLogins() (release func()) {
	releaseSSH, kept := o.shareLogin(), &logins{loaded: make(map[loginKey]*auth.Login)}
	o.logins = kept
	return func() {
		kept.keeper.Close()
		releaseSSH()
	}
}

func (o *Options) loadLogin(far Location) (login *auth.Login, err error) {
	if o.logins == nil {
		return auth.LoadLogin(o.Credentials, far.User)
	}
	o.logins.mu.Lock()
	defer o.logins.mu.Unlock()
	key := loginKey{far.at(""), fmt.Sprintf("%q %q", o.TokenFiles, []string{o.PasswordFile, o.CertFile, o.KeyFile, o.CAFile})}
	if login = o.logins.loaded[key]; login == nil {
		if login, err = auth.LoadLogin(o.Credentials, far.User); err == nil {
			o.logins.loaded[key] = login
		}
	}
	return login, err
}

func (o *Options) keeper() *session.Keeper {
	if o.logins == nil {
		return nil
	}
	return &o.logins.keeper
}
