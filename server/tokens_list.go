package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/door"
	"haul/internal/job"
	"haul/internal/rpc"
)

// storedToken is a token of either store. Its revoke is valid while the stores are open.
type storedToken struct {
	derived.Info
	name   string
	revoke func() error
}

// withAllTokens calls use with the tokens of all kinds, the oldest first. unreadable names the records that are left out.
func (o *Options) withAllTokens(use func(tokens []storedToken, unreadable error) error) error {
	return o.withTokenStore(func(store auth.TokenStore) error {
		var tokens []storedToken
		issued, errIssued := store.List()
		for _, i := range issued {
			tokens = append(tokens, storedToken{derived.InfoOf(i), i.Name, func() error { return store.Revoke(i.Name) }})
		}
		second, err := derived.Open(filepath.Join(filepath.Dir(store.Dir.Name()), derived.Dir), store)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return job.Usage("cannot read the users' own tokens: "+err.Error(), "run this as the user who started the server")
		}
		defer second.Close()
		records, errDerived := second.List(derived.AllUsers)
		for _, r := range records {
			tokens = append(tokens, storedToken{r.Info(), r.Name, func() error { return second.Remove(r) }})
		}
		slices.SortStableFunc(tokens, func(a, b storedToken) int { return a.Created.Compare(b.Created) })
		return use(tokens, errors.Join(errIssued, errDerived))
	})
}

// ListTokens returns the tokens of all kinds that are not revoked, the oldest first. Of those that
// have expired, it returns only the ones that NewToken made.
func ListTokens(o Options) (tokens []Token, err error) {
	err = o.withAllTokens(func(stored []storedToken, unreadable error) error {
		for _, token := range stored {
			tokens = append(tokens, Token(token.Info))
		}
		return unreadable
	})
	return tokens, err
}

// RevokeToken makes a running server refuse a token of any kind at once, and end its sessions within a second.
// The tokens that descend from it end with it.
func RevokeToken(o Options, id string) error {
	revoked, err := o.revokeWhere(func(token storedToken) bool { return auth.HasID(token.name, id) })
	if len(revoked) > 0 {
		return err
	}
	// The record may be one that cannot be read.
	return o.withTokenStore(func(store auth.TokenStore) error { return errors.Join(err, store.Revoke(id)) })
}

// RevokeUserTokens is RevokeToken for all tokens of a user, including the credentials of their jobs. It returns those that it has revoked.
func RevokeUserTokens(o Options, user string) ([]Token, error) {
	if o.Config == "" {
		return nil, errNoUsers
	}
	return o.revokeWhere(func(token storedToken) bool { return token.User == user })
}

func (o *Options) revokeWhere(isMeant func(storedToken) bool) (revoked []Token, err error) {
	var events []door.TokenEvent
	err = o.withAllTokens(func(tokens []storedToken, _ error) (failures error) { // A record that cannot be read admits nobody.
		for _, token := range tokens {
			if !isMeant(token) {
				continue
			}
			if err := token.revoke(); err != nil {
				failures = errors.Join(failures, fmt.Errorf("cannot revoke the token %s: %w", token.ID, err))
				continue
			}
			revoked = append(revoked, Token(token.Info))
			events = append(events, door.TokenEvent{Action: door.ActionRevoke, Token: token.Info})
		}
		return failures
	})
	return revoked, errors.Join(err, o.audit(events...))
}

// audit records what the operator has done to tokens. A server that runs on this host writes the records, so that they are
// in its log too. Without one, they go to the site's audit file, if there is one.
func (o *Options) audit(events ...door.TokenEvent) error {
	const limit = 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	servers, _ := dialOperator(*o) // None may be running.
	for _, conn := range servers {
		for len(events) > 0 {
			if _, err := rpc.Call[door.TokenEvent, derived.Nothing](ctx, conn, door.MethodAudit, events[0]); err != nil {
				break
			}
			events = events[1:]
		}
		conn.Close()
	}
	if len(events) == 0 || o.Config == "" {
		return nil
	}
	path, err := config.AuditFile(o.Config)
	if err != nil || path == "" {
		return err
	}
	file, err := openAuditFile(path)
	if err != nil {
		return err
	}
	log := door.NewLogger(file, true)
	for _, e := range events {
		log.LogAttrs(context.Background(), slog.LevelInfo, "audit", e.Record(door.ByOperator)...)
	}
	return file.Close()
}

func openAuditFile(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, &job.Error{Code: job.ErrUsage, Path: path, Cause: fmt.Sprint("cannot write audit records there: ", errors.Unwrap(err)), Remedy: "change log.audit_file"}
	}
	return file, nil
}

// EndSession ends the session that has this id in a Status, on any server of this host that runs with the options' Config or
// TokenFile. Its client is refused, and does not come back by itself. Its user may log in again.
func EndSession(ctx context.Context, o Options, id string) error {
	servers, failures := dialOperator(o)
	found := false
	for _, conn := range servers {
		had, err := rpc.Call[string, bool](ctx, conn, door.MethodEndSession, id)
		found, failures = found || had, errors.Join(failures, err)
		conn.Close()
	}
	switch {
	case found:
		return nil
	case failures != nil:
		return failures
	}
	return job.Usage(fmt.Sprintf("no session has the id %.40q", id), "`haul status` shows them")
}
