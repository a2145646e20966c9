package door

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/ftp/ftpd"
	"haul/internal/job"
)

// credentials are what a client shows to log in.
type credentials struct {
	user, password string
	token          auth.Proof
	// tls is nil in the clear.
	tls *tls.ConnectionState
}

// The ways to log in, as audit records name them.
const (
	byToken       = "token"
	byPassword    = "password"
	byCertificate = "certificate"
	byNothing     = "none"
	// byAccount is a process on the server's host, which has reached the local socket.
	byAccount = "account"
)

// identity is who a client has proved to be, and by what means. With it, later settings can judge the login again.
type identity struct {
	user, by string
	since    time.Time
	// issued and rights are those of its token. issued is nil without a token, and for the owner's own.
	issued       *auth.Issued
	rights       access.Rights
	owner        auth.Verifier
	passwordHash string
	certificates []*x509.Certificate
	// derived is the whole record of a token that the door has made, and scope is what that admits to if it is a job's.
	derived *derived.Record
	scope   *access.Scope
	// revoking is set while the login revokes a token, so that it gets its answer even if that token is its own.
	revoking atomic.Bool
}

func refusal(cause, remedy string) *job.Error {
	return &job.Error{Code: job.ErrRefused, Cause: "login refused: " + cause, Remedy: remedy}
}

var (
	errWrongToken    = refusal("the token is wrong, or has been replaced or revoked", "get a current token from the server's operator, and give it with --token-file")
	errWrongPassword = refusal("the user or the password is wrong", "check them")
	errTooManyTries  = refusal("too many logins from this address have failed", "wait a minute, and try again")
)

// anonymous reports whether a user name asks for anonymous access, as FTP clients spell that.
func (s *site) anonymous(user string) bool {
	return strings.EqualFold(user, auth.Anonymous) || user == "ftp" && s.User(user) == nil
}

func (d *door) allowClear() bool { return d.site.Load().AllowClearFTP }

// logIn checks a client's credentials. It counts and logs a refusal. It never logs an unknown user name, which may be a
// password.
func (d *door) logIn(ctx context.Context, client *ftpd.Client, c credentials) (*clientConn, error) {
	s := d.site.Load()
	who, err := d.authenticate(s, client.RemoteAddr(), c)
	if err == nil {
		s, err = d.lookUpUser(ctx, who.user)
	}
	if err == nil {
		account := s.users.get(who.user) // If the user changes after this, review notices.
		view, why := s.viewOf(who)
		if why == nil && account == nil {
			return nil, errDirectorySilent
		} else if why == nil {
			return &clientConn{identity: who, view: view, client: client, site: s, name: newSessionName(), began: time.Now(), reviewed: s, account: account, reviewedAccount: account}, nil
		}
		c.user, err = who.user, refusal(why.Cause, why.Remedy)
	}
	if errors.Is(err, job.ErrRefused) {
		if s.User(c.user) == nil {
			c.user = ""
		}
		d.metrics.logins.WithLabelValues("refused").Inc()
		d.log.Warn("login refused", "client", client.RemoteAddr().String(), "user", c.user, "cause", job.AsError(err).Cause)
	}
	return nil, err
}

// authenticate is identify within the limit on failures from one address.
func (d *door) authenticate(s *site, client net.Addr, c credentials) (who *identity, err error) {
	// The jobs of all a server's users come from one address, so one user's dead credentials must not lock the others out.
	who, err = d.identifyDerived(s, c)
	if who != nil && who.isJobCredential() || err != nil && !errors.Is(err, job.ErrRefused) {
		return who, err
	}
	tries := d.failures.of(client, s.LoginAttempts)
	if tries.Tokens() >= 1 && who == nil && err == nil {
		who, err = d.identify(s, c)
	}
	if outOfDescriptors(err) {
		return nil, busy("it is out of descriptors")
	}
	// The limit is checked again, since many guesses may have been made at once.
	exhausted := tries.Tokens() < 1 || who == nil && err == nil
	if !exhausted && who == nil {
		exhausted = !tries.Allow() // This uses up a try.
	}
	if exhausted {
		who, err = nil, errTooManyTries
	}
	return who, err
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (d *door) identify(s *site, c credentials) (*identity, error) {
	if s.Identity.Owner.Accepts(c.token) {
		return &identity{user: config.Owner, by: byToken, owner: s.Identity.Owner}, nil
	}
	if issued, err := d.tokenStore.Read(c.token.Name); err == nil && issued.Accepts(c.token) {
		return s.bearerOf(issued, c.user)
	} else if outOfDescriptors(err) {
		return nil, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.log.Error("a token's record cannot be read", "cause", err)
	}
	if c.token.Secret != "" {
		return nil, errWrongToken
	}
	var chain []*x509.Certificate
	if c.tls != nil {
		chain = c.tls.PeerCertificates
	}
	now := time.Now()
	user := s.holderOf(chain, now)
	switch {
	case user != "" && (c.user == "" || c.user == user):
		return &identity{user: user, by: byCertificate, since: now, certificates: chain}, nil
	case s.anonymous(c.user) && s.User(auth.Anonymous) != nil:
		return &identity{user: auth.Anonymous, by: byNothing}, nil
	case s.anonymous(c.user):
		return nil, refusal("this server has no anonymous access", "log in as a user")
	case c.user == "" && len(chain) > 0:
		return nil, refusal("the certificate is no user's", "ask the server's operator to add it")
	case c.user == "":
		return nil, errWrongToken
	}
	var hash string
	if u := s.User(c.user); u != nil {
		hash = u.PasswordHash
	}
	if !d.passwords.Match(hash, c.password) {
		return nil, errWrongPassword
	}
	return &identity{user: c.user, by: byPassword, passwordHash: hash}, nil
}

// bearerOf returns the identity of a token's holder. It refuses a token that is given under another user's name, but FTP
// clients may always give the name haul.
func (s *site) bearerOf(issued *auth.Issued, named string) (*identity, error) {
	rights, err := access.ParseRights(issued.Rights)
	switch {
	case err != nil || !s.mayBeUser(issued.User):
		return nil, errWrongToken
	case issued.Expired():
		return nil, refusal("the token expired at "+issued.Expires.Format(time.RFC3339), "ask the server's operator for a new one")
	case named != "" && named != issued.User && named != config.Owner && issued.User != config.Owner:
		return nil, refusal("the token is another user's", "leave the user out, or give that user's token")
	default:
		return &identity{user: issued.User, by: byToken, issued: issued, rights: rights}, nil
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

// forget drops the addresses that have their whole allowance again.
func (f *failures) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for network, a := range f.tries {
		if time.Since(a.asked) > time.Minute && a.Tokens() >= float64(a.Burst()) {
			delete(f.tries, network)
		}
	}
}
