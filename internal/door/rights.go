package door

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/worker"
	"haul/prefork"
)

var (
	errRevoked = &job.Error{Code: job.ErrRefused, Cause: "the token has been revoked or has expired", Remedy: "ask the server's operator for a new one"}
	// errNewAccount lets the client log in again, and so reach a worker that has the new account.
	errNewAccount = &job.Error{Code: job.ErrConnection, Cause: "the server has changed this user's account or groups", Remedy: "run the same command again to carry on"}
	errNotClear   = &job.Error{Code: job.ErrRefused, Cause: "the server no longer moves data unencrypted", Remedy: "leave out --clear"}
)

func withdrawn(cause string) *job.Error {
	return &job.Error{Code: job.ErrRefused, Cause: cause, Remedy: "ask the server's operator"}
}

// viewOf returns what these settings allow a client that has proved its identity, perhaps under earlier ones.
func (s *site) viewOf(who *identity) (access.View, *job.Error) {
	u := s.User(who.user)
	switch {
	case u == nil:
		return nil, withdrawn("the user " + who.user + " has been removed")
	case u.Disabled != "":
		return nil, withdrawn("the user " + who.user + " is disabled, as " + u.Disabled)
	case who.by == byPassword && who.passwordHash != u.PasswordHash:
		return nil, withdrawn("the password has been changed or removed")
	case who.by == byCertificate && s.holderOf(who.certificates, who.since) != who.user:
		return nil, withdrawn("the certificate is no longer this user's")
	case who.by == byCertificate && !slices.Contains(certificateNames(who.certificates[0]), u.Certificate):
		return nil, withdrawn("the certificate is not this user's")
	case who.by == byToken && who.issued == nil && who.owner != s.Identity.Owner:
		return nil, errRevoked
	case who.issued == nil:
		return u.View, nil
	case !s.OlderTokens[who.issued.Name].Is(u.Holder()), !(auth.Holder{UID: who.issued.UID}).Is(u.Holder()):
		return nil, &job.Error{Code: job.ErrRefused, Cause: "the token was made for an earlier user or account of that name", Remedy: errRevoked.Remedy}
	}
	view, stagingName := u.View, who.issued.Name
	if r := who.derived; r != nil {
		if !s.stillAdmits(r, u) {
			return nil, &job.Error{Code: job.ErrRefused, Cause: "the " + string(r.Login.By) + " that this token was made with is no longer valid", Remedy: "get a new token"}
		}
		for _, path := range r.OuterPaths {
			view = view.Narrow(path, access.AllRights)
		}
		if r.Job != "" { // A retry of the job has a new credential, and resumes what the old one has staged.
			stagingName = fmt.Sprintf("%q %q %q", r.User, r.Ancestors(), r.Job)
		}
	}
	view = view.Narrow(who.issued.Path, who.rights)
	for i := range view {
		if view[i].Rights&access.Read == 0 {
			view[i].StagingKey = s.stagingKey(stagingName)
		}
	}
	return view, nil
}

// stagingKey keeps what a token stages apart from what others do. Resuming compares the client's data with the staged data,
// so a login that may not read could otherwise test guesses about another's file. Nodes that share a state directory agree on it.
func (s *site) stagingKey(name string) []byte {
	mac := hmac.New(sha256.New, s.Identity.Key.Seed())
	mac.Write([]byte("staging " + name))
	return mac.Sum(nil)
}

// holderOf returns the user whose certificate heads a chain, if an authority of the site's vouched for it at that time.
func (s *site) holderOf(chain []*x509.Certificate, at time.Time) (holder string) {
	if len(chain) == 0 || s.control.ClientCAs == nil {
		return ""
	}
	options := x509.VerifyOptions{Roots: s.control.ClientCAs, Intermediates: x509.NewCertPool(), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return ""
	}
	return s.namedBy(chain[0])
}

// review ends the sessions that have lost their logins, and tells the other sessions' workers what new settings allow.
// Only housekeep calls it.
func (d *door) review() {
	s := d.site.Load()
	gone := make(map[string]bool)
	for _, cc := range d.allClients() {
		w := cc.worker.Load()
		if w == nil && cc.endManagement == nil || cc.ended.Load() {
			continue
		}
		why := d.revocation(cc.identity, gone)
		if cc.revoking.Load() {
			continue
		}
		if cc.dismissed.Load() {
			why = errEndedByOperator
		}
		if account := s.users.get(cc.user); why == nil && (cc.reviewed != s || cc.reviewedAccount != account) {
			cc.reviewed, cc.reviewedAccount = s, account
			why = s.renew(cc, w)
		}
		if why != nil {
			d.log.Warn("ending a session", "client", cc.client.RemoteAddr().String(), "user", cc.user, "cause", why.Cause)
			cc.end(why)
		}
	}
}

// revocation returns an error if a login's token has been revoked, has expired or has lapsed. The map remembers the
// answers, so that no record is read twice.
func (d *door) revocation(who *identity, gone map[string]bool) *job.Error {
	if who.issued == nil {
		return nil
	}
	name := who.issued.Name
	if _, asked := gone[name]; !asked {
		gone[name] = d.hasEnded(who)
	}
	switch {
	case !gone[name]:
		return nil
	case who.isJobCredential():
		return errCredentialEnded
	}
	return errRevoked
}

// hasEnded gives a token whose record cannot be read the benefit of the doubt.
func (d *door) hasEnded(who *identity) bool {
	if who.derived != nil {
		hasEnded, _ := d.derivedStore.HasEnded(who.derived)
		return hasEnded
	}
	_, err := d.tokenStore.Read(who.issued.Name)
	return errors.Is(err, fs.ErrNotExist) || who.issued.Expired()
}

// renew sends a session's new rights to its worker, which knows which of them it uses. If the session must end in any
// case, it returns why instead.
func (s *site) renew(cc *clientConn, w *workerConn) *job.Error {
	view, why := s.viewOf(cc.identity)
	switch {
	case why != nil:
		return why
	case cc.endManagement != nil: // Its methods look up their rights at each call.
		return nil
	case cc.reviewedAccount == nil || !covers(cc.reviewedAccount.Account, cc.account.Account):
		return errNewAccount
	case s.forbidsClear(cc):
		return errNotClear
	}
	w.send(&worker.Order{Renew: &worker.Renew{Session: cc.id, View: view, Peers: s.Peers, Secrets: s.Secrets}})
	return nil
}

// forbidsClear reports whether a session moves data in the clear although these settings forbid that. An FTP session
// counts as doing so if it was free to when it began.
func (s *site) forbidsClear(cc *clientConn) bool {
	if cc.protocol == "haul" {
		return cc.clear && !s.AllowClear
	}
	return (cc.client.TLS == nil || cc.site.AllowClearFTP) && !s.AllowClearFTP
}

// covers reports whether an account is the one that a worker was started with, and has lost none of its groups.
func covers(now, had *prefork.Account) bool {
	if now == nil || had == nil {
		return now == had
	}
	lost := func(group uint32) bool { return !slices.Contains(now.Groups, group) }
	return now.UID == had.UID && now.GID == had.GID && !slices.ContainsFunc(had.Groups, lost)
}

// end ends a management session, or tells another session's worker to end it. It does nothing while that has no worker.
func (cc *clientConn) end(why *job.Error) {
	if cc.endManagement != nil {
		cc.ended.Store(true)
		cc.endManagement(why)
		return
	}
	w := cc.worker.Load()
	if w == nil {
		return
	}
	hadEnded := cc.ended.Swap(true)
	if !hadEnded {
		w.send(&worker.Order{End: &worker.End{Session: cc.id, Why: why}})
	}
}
