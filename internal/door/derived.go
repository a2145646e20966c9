package door

import (
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/async"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/job"
)

// This file admits the tokens of package derived, and ends them with the logins that they descend from.

// sweepEvery is how often the records of tokens that have ended are removed.
const sweepEvery = 10 * time.Minute

var errCredentialEnded = &job.Error{
	Code: job.ErrRefused, Cause: "the job's credential has lapsed, or the login that it came from has ended", Remedy: "log in again, and retry the job",
}

// openDerived takes over the directory of derived tokens.
func (d *door) openDerived(dir *os.File, stateDir string) (err error) {
	defer dir.Close()
	d.derivedStore, err = derived.Open(pathOf(dir, filepath.Join(stateDir, derived.Dir)), d.tokenStore)
	return err
}

// isJobCredential reports whether the login is a job's. It admits to that job's requests, and to no other.
func (who *identity) isJobCredential() bool { return who.scope != nil }

// isNarrow reports whether the login is a token with less than its user's paths or rights, or one that descends from another token.
func (who *identity) isNarrow() bool {
	if who.issued == nil {
		return false
	}
	fromToken := who.derived != nil && (len(who.derived.Ancestors()) > 0 || who.derived.Login.By == derived.ByOwnerToken)
	return fromToken || who.isJobCredential() || who.issued.Path != "" || who.rights != access.AllRights
}

// identifyDerived returns the holder of a derived token. Both results are nil if the client has shown none.
func (d *door) identifyDerived(s *site, c credentials) (*identity, error) {
	record, err := d.derivedStore.Read(c.token.Name)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !record.Accepts(c.token) {
		return nil, nil
	}
	var scope *access.Scope
	if err == nil {
		scope, err = record.Scope()
	}
	hasEnded := false
	if err == nil {
		hasEnded, err = d.derivedStore.HasEnded(record)
	}
	if err != nil { // A refusal would make a job give up for good.
		d.log.Error("a token's record cannot be read", "cause", err)
		return nil, busy("it cannot read the token's record")
	}
	if scope != nil && c.token.Secret == "" {
		return nil, refusal("the credential of a job does not admit to FTP", "use a token of your own")
	}
	if scope != nil && hasEnded {
		return nil, refusal(errCredentialEnded.Cause, errCredentialEnded.Remedy)
	}
	who, err := s.bearerOf(&record.Issued, c.user)
	if err != nil {
		return nil, err
	}
	if hasEnded {
		return nil, refusal("the token that this one was made from has been revoked", "get a new token")
	}
	who.derived, who.scope = record, scope
	return who, nil
}

// origin returns what a token that descends from this login must record of it, and when the login expires, if it does.
func (who *identity) origin() (login derived.Login, parents []string, expires time.Time) {
	switch {
	case who.derived != nil:
		return who.derived.Login, slices.Concat(who.derived.Parents, []string{who.issued.Name}), who.issued.Expires
	case who.issued != nil:
		return derived.Login{By: derived.ByToken, Token: who.issued.Name}, nil, who.issued.Expires
	case who.by == byToken:
		return derived.Login{By: derived.ByOwnerToken, Token: who.owner.Name}, nil, expires
	case who.by == byPassword:
		return derived.Login{By: derived.ByPassword, Password: derived.PasswordDigest(who.passwordHash)}, nil, expires
	case who.by == byCertificate:
		login = derived.Login{By: derived.ByCertificate, Since: who.since.UTC()}
		for _, certificate := range who.certificates {
			login.Certificates = append(login.Certificates, certificate.Raw)
		}
		return login, nil, who.certificates[0].NotAfter
	}
	return derived.Login{By: derived.ByAccount}, nil, expires
}

// stillAdmits reports whether these settings admit the login that a token descends from.
func (s *site) stillAdmits(r *derived.Record, u *config.User) bool {
	switch login := &r.Login; login.By {
	case derived.ByToken:
		return s.OlderTokens[login.Token].Is(u.Holder())
	case derived.ByOwnerToken:
		return login.Token == s.Identity.Owner.Name
	case derived.ByPassword:
		return login.Password == derived.PasswordDigest(u.PasswordHash)
	case derived.ByCertificate:
		chain, err := x509.ParseCertificates(slices.Concat(login.Certificates...))
		return err == nil && s.holderOf(chain, login.Since) == r.User && slices.Contains(certificateNames(chain[0]), u.Certificate)
	case derived.ByAccount:
		return true
	}
	return false
}

// revokeWithdrawn removes the tokens whose users, passwords or certificates new settings have taken away. This node would
// refuse them anyway. The removal ends them on the other nodes too, and keeps them from a later user of the same name.
// The old site is nil at the start.
func (d *door) revokeWithdrawn(old, s *site) (allRevoked bool) {
	if old == nil && len(s.RemovedUsers) == 0 {
		return true
	}
	records, _ := d.derivedStore.List(derived.AllUsers) // The sweep reports what cannot be read.
	records = slices.DeleteFunc(records, func(r *derived.Record) bool { return !s.hasWithdrawn(r, old) })
	if err := d.derivedStore.Remove(records...); err != nil {
		d.log.Error("tokens that have lost their logins could not be removed", "cause", err)
		return false
	}
	for _, r := range records {
		d.auditToken(TokenEvent{Action: ActionRevoke, Token: r.Info()}, slog.String("login", "settings"))
	}
	return true
}

func (s *site) hasWithdrawn(r *derived.Record, old *site) bool {
	if remaining, isRemoved := s.RemovedUsers[r.User]; isRemoved && !remaining.Is(auth.Holder{UID: r.UID}) {
		return true
	}
	if old == nil || r.Login.By != derived.ByPassword && r.Login.By != derived.ByCertificate {
		return false
	}
	before, now := old.User(r.User), s.User(r.User)
	return before != nil && now != nil && now.Disabled == "" && old.stillAdmits(r, before) && !s.stillAdmits(r, now)
}

// sweepDerived removes the records of tokens that have ended, until ctx ends.
func (d *door) sweepDerived(ctx context.Context) {
	for d.derivedStore != nil {
		if err := d.derivedStore.Sweep(derived.AllUsers); err != nil {
			d.log.Error("the records of tokens could not all be checked", "cause", err)
		}
		if async.Sleep(ctx, sweepEvery) != nil {
			return
		}
	}
}
