package client

import (
	"context"
	"time"

	"haul/internal/derived"
	"haul/internal/job"
	"haul/internal/rpc"
)

// Token describes a token that a server has given out. The server does not keep its secret.
type Token struct {
	ID      string
	Created time.Time
	User    string
	// Path, unless empty, is the only directory that it reaches. For a job's credential it is the first of that job's paths.
	Path string
	// Rights are some of "read,write,delete". They never exceed the user's.
	Rights string
	// Expires is zero for a token that lasts until it is revoked.
	Expires time.Time
	Note    string
	// Kind says who has made it: "operator", "user", or "job" for the credential of a detached job.
	Kind string
	// Parent, unless empty, is the id of the token that it was made from, and ends with.
	Parent string
	// Job is the id of the job whose credential it is.
	Job string
}

// TokenRequest limits a new token. A field that is left out is as much as the login and the server allow.
type TokenRequest struct {
	// Path and Rights are as in Token.
	Path, Rights string
	// Life is how long the token lasts, unless the login expires earlier.
	Life time.Duration
	Note string
}

// NewToken has a server make a token for the user whom the options log in. It has no more than that login, and ends with it.
// The line is the token itself, for Credentials.Tokens or a token file.
//
// The location is a haul server, without a path. The zero Location is the site's server on this host, which knows the caller
// by their account and needs no credentials. A local path is that of such a server's socket.
func NewToken(ctx context.Context, at Location, request TokenRequest, o Options) (line string, _ Token, err error) {
	return once.NewToken(ctx, at, request, o)
}

// ListTokens returns the user's tokens at a server, the oldest first. The location is as for NewToken. A token
// that is limited, or was made from another, sees only itself and the tokens that descend from it.
func ListTokens(ctx context.Context, at Location, o Options) ([]Token, error) {
	return once.ListTokens(ctx, at, o)
}

// RevokeToken ends one of the tokens that ListTokens returns, all that descend from it, and their sessions.
func RevokeToken(ctx context.Context, at Location, id string, o Options) error {
	return once.RevokeToken(ctx, at, id, o)
}

func (c *Client) withTokens(ctx context.Context, at Location, o Options, use func(*rpc.Conn) error) error {
	j := o.job(job.List, Location{}, at)
	conn, err := c.runner().ManageTokens(ctx, j, j.Sources[0], o.caller())
	if err != nil {
		return newError(err)
	}
	defer conn.Close()
	return newError(use(conn))
}

// NewToken is the function of that name. So are ListTokens and RevokeToken.
func (c *Client) NewToken(ctx context.Context, at Location, request TokenRequest, o Options) (line string, _ Token, err error) {
	var made derived.Made
	err = c.withTokens(ctx, at, o, func(conn *rpc.Conn) (err error) {
		made, err = derived.New(ctx, conn, derived.Request(request))
		return err
	})
	return made.Line, Token(made.Info), err
}

func (c *Client) ListTokens(ctx context.Context, at Location, o Options) (tokens []Token, err error) {
	err = c.withTokens(ctx, at, o, func(conn *rpc.Conn) error {
		infos, err := derived.List(ctx, conn)
		tokens = convertAll(infos, func(info derived.Info) Token { return Token(info) })
		return err
	})
	return tokens, err
}

func (c *Client) RevokeToken(ctx context.Context, at Location, id string, o Options) error {
	return c.withTokens(ctx, at, o, func(conn *rpc.Conn) error { return derived.Revoke(ctx, conn, id) })
}
