package door

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
)

// The operator's requests about tokens and sessions.
const (
	// MethodAudit takes a TokenEvent that the operator has caused, and answers with derived.Nothing.
	MethodAudit = "tokens.audit"
	// MethodEndSession takes a session's id, and answers whether the server had that session.
	MethodEndSession = "sessions.end"
)

// The actions of audit records about tokens.
const (
	ActionNew    = "token new"
	ActionRevoke = "token revoke"
)

// ByOperator is the login in the audit record of what the operator has done.
var ByOperator = slog.String("login", "operator")

// TokenEvent is the making or the revocation of a token.
type TokenEvent struct {
	Action string       `cbor:"1,keyasint"`
	Token  derived.Info `cbor:"2,keyasint"`
}

// Record returns the event's audit record. The attributes say who has caused it.
func (e TokenEvent) Record(by ...slog.Attr) []slog.Attr {
	t := e.Token
	record := slices.Concat([]slog.Attr{slog.String("user", t.User)}, by, []slog.Attr{
		slog.String("action", e.Action), slog.String("token", t.ID), slog.String("kind", t.Kind),
		slog.String("path", job.Printable("/"+t.Path)), slog.String("rights", t.Rights),
	})
	if t.Job != "" {
		record = append(record, slog.String("job", t.Job))
	}
	if !t.Expires.IsZero() {
		record = append(record, slog.String("expires", t.Expires.UTC().Format(time.RFC3339)))
	}
	return append(record, slog.String("result", "ok"))
}

func (d *door) auditToken(e TokenEvent, by ...slog.Attr) {
	d.logAudit(slog.LevelInfo, e.Record(by...)...)
}

var errEndedByOperator = withdrawn("the server's operator has ended this session")

func (d *door) handleOperatorsTokens(methods *rpc.Mux) {
	rpc.HandleCall(methods, MethodAudit, func(_ context.Context, e TokenEvent) (derived.Nothing, error) {
		d.auditToken(e, ByOperator)
		return derived.Nothing{}, nil
	})
	rpc.HandleCall(methods, MethodEndSession, func(_ context.Context, id string) (bool, error) {
		clients := d.allClients()
		i := slices.IndexFunc(clients, func(cc *clientConn) bool { return cc.name == strings.ToLower(id) })
		if i < 0 {
			return false, nil
		}
		cc := clients[i]
		cc.dismissed.Store(true) // If it has no worker yet, review ends it later.
		cc.end(errEndedByOperator)
		d.logAudit(slog.LevelInfo, slog.String("user", cc.user), ByOperator, slog.String("client", cc.client.RemoteAddr().String()),
			slog.String("action", "end session"), slog.String("session", cc.name), slog.String("result", "ok"))
		return true, nil
	})
}
