package door

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/job"
	"haul/internal/worker"
)

// claim is what a client shows to log in.
type claim struct {
	user, password string
	token          auth.Shown
	// tls is nil in the clear.
	tls *tls.ConnectionState
}

// identity is who a client has proved to be.
type identity struct {
	user string
	// by is "token", "password", "certificate" or "none".
	by   string
	view access.View
	// issued is the token's record, unless it is the owner's own.
	issued *auth.Issued
}

func refusal(cause, remedy string) *job.Error {
	return &job.Error{Code: job.ErrRefused, Cause: "login refused: " + cause, Remedy: remedy}
}

var (
	errWrongToken    = refusal("the token is wrong, or has been replaced or revoked", "get a current token from the server's operator, and give it with --token-file")
	errWrongPassword = refusal("the user or the password is wrong", "check them")
	errTooManyTries  = refusal("too many logins from this address have failed", "wait a minute, and try again")
	errRevoked       = &job.Error{Code: job.ErrRefused, Cause: "the token has been revoked or has expired", Remedy: "ask the server's operator for a new one"}
)

// anonymous reports whether an FTP client's name for its user means that.
func (s *site) anonymous(user string) bool {
	return strings.EqualFold(user, auth.Anonymous) || user == "ftp" && s.Users[user] == nil
}

func (d *door) allowClear() bool { return d.site.Load().AllowClearFTP }

// authenticate counts and logs a refusal. It never logs a name that is no user's, which may be a password.
func (d *door) authenticate(s *site, client net.Addr, c claim) (who *identity, err error) {
	tries := d.failures.of(client, s.LoginAttempts)
	if tries.Tokens() >= 1 {
		who, err = d.identify(s, c)
	}
	if outOfDescriptors(err) {
		return nil, busy("it is out of descriptors")
	}
	// Asked again, since many guesses may have been made at once.
	if tries.Tokens() < 1 || who == nil && (err == nil || !tries.Allow()) {
		who, err = nil, errTooManyTries
	}
	if err != nil {
		if s.Users[c.user] == nil {
			c.user = ""
		}
		d.metrics.logins.WithLabelValues("refused").Inc()
		d.log.Warn("login refused", "client", client.String(), "user", c.user, "cause", job.AsError(err).Cause)
	}
	return who, err
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (d *door) identify(s *site, c claim) (*identity, error) {
	known := func(user, by string) (*identity, error) {
		return &identity{user: user, by: by, view: s.Users[user].View}, nil
	}
	if s.Identity.Owner.Admits(c.token) {
		return known(config.Owner, "token")
	}
	if issued, err := d.ledger.Read(c.token.Name); err == nil && issued.Admits(c.token) {
		return s.bearerOf(issued, c.user)
	} else if outOfDescriptors(err) {
		return nil, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.log.Error("a token's record cannot be read", "cause", err)
	}
	if c.token.Secret != "" {
		return nil, errWrongToken
	}
	if user := s.holderOf(c.tls); user != "" && (c.user == "" || c.user == user) {
		return known(user, "certificate")
	} else if s.anonymous(c.user) && s.Users[auth.Anonymous] != nil {
		return known(auth.Anonymous, "none")
	} else if s.anonymous(c.user) {
		return nil, refusal("this server has no anonymous access", "log in as a user")
	} else if c.user == "" && c.tls != nil && len(c.tls.PeerCertificates) > 0 {
		return nil, refusal("the certificate is no user's", "ask the server's operator to add it")
	} else if c.user == "" {
		return nil, errWrongToken
	}
	var hash string
	if u := s.Users[c.user]; u != nil {
		hash = u.PasswordHash
	}
	if !d.passwords.Match(hash, c.password) {
		return nil, errWrongPassword
	}
	return known(c.user, "password")
}

// bearerOf refuses a token that is given under the name of another user. FTP clients may always say haul.
func (s *site) bearerOf(issued *auth.Issued, named string) (*identity, error) {
	rights, err := access.ParseRights(issued.Rights)
	switch u := s.Users[issued.User]; {
	case err != nil || u == nil:
		return nil, errWrongToken
	case issued.Expired():
		return nil, refusal("the token expired at "+issued.Expires.Format(time.RFC3339), "ask the server's operator for a new one")
	case named != "" && named != issued.User && named != config.Owner && issued.User != config.Owner:
		return nil, refusal("the token is another user's", "leave the user out, or give that user's token")
	default:
		return &identity{issued.User, "token", u.View.Narrow(issued.Path, rights), issued}, nil
	}
}

// holderOf returns the user whose certificate the client has proved, if any.
func (s *site) holderOf(state *tls.ConnectionState) (holder string) {
	if state == nil || len(state.VerifiedChains) == 0 {
		return ""
	}
	subject := state.VerifiedChains[0][0].Subject
	for name, u := range s.Users {
		if u.Certificate != "" && u.Certificate == subject.String() {
			return name
		} else if u.Certificate != "" && u.Certificate == subject.CommonName && !strings.Contains(u.Certificate, "=") {
			holder = name
		}
	}
	return holder
}

// endRevoked ends the sessions whose tokens no longer admit them.
func (d *door) endRevoked() {
	gone := make(map[string]bool)
	for _, g := range d.guests() {
		if g.issued == nil {
			continue
		}
		if _, asked := gone[g.issued.Name]; !asked {
			_, err := d.ledger.Read(g.issued.Name)
			gone[g.issued.Name] = errors.Is(err, fs.ErrNotExist) || g.issued.Expired()
		}
		if gone[g.issued.Name] {
			g.end(errRevoked)
		}
	}
}

// end tells a session's worker to end it, once it has one.
func (g *guest) end(why *job.Error) {
	if l := g.worker.Load(); l != nil && !g.ended.Swap(true) {
		l.tell(&worker.Order{End: &worker.End{Session: g.id, Why: why}})
	}
}

// failures has, for each address or IPv6 network, how many more logins may fail. The zero value is ready.
type failures struct {
	mu    sync.Mutex
	tries map[netip.Prefix]*allowance
}

type allowance struct {
	*rate.Limiter
	asked time.Time
}

func (f *failures) of(client net.Addr, perMinute int) *rate.Limiter {
	address := client.(*net.TCPAddr).AddrPort().Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tries == nil {
		f.tries = make(map[netip.Prefix]*allowance)
	}
	if a := f.tries[network]; a == nil || a.Burst() != perMinute {
		f.tries[network] = &allowance{Limiter: rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)}
	}
	f.tries[network].asked = time.Now()
	return f.tries[network].Limiter
}

// forget drops the addresses whose allowance is whole again.
func (f *failures) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for network, a := range f.tries {
		if time.Since(a.asked) > time.Minute && a.Tokens() >= float64(a.Burst()) {
			delete(f.tries, network)
		}
	}
}
