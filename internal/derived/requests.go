package derived

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
	"haul/internal/rpc"
)

// The management requests. Their names are part of the wire protocol.
const (
	// MethodNew takes a Request, and answers with a Made.
	MethodNew = "tokens.new"
	// MethodList takes Nothing, and answers with an Info for each token.
	MethodList = "tokens.list"
	// MethodRevoke takes a token's id, and answers with Nothing.
	MethodRevoke = "tokens.revoke"
	// MethodIssue takes a JobRequest, and answers with a Made.
	MethodIssue = "credential.issue"
	// MethodRenew and MethodEnd concern the job's credential that has logged in. They take and answer Nothing.
	MethodRenew = "credential.renew"
	MethodEnd   = "credential.end"
)

// Nothing is a request or an answer without contents.
type Nothing struct{}

// The kinds of token. Their text is part of the wire protocol.
const (
	KindOperator = "operator"
	KindUser     = "user"
	KindJob      = "job"
)

// Info describes a token of any kind, without its secret. Token in package server explains the fields.
type Info struct {
	ID      string    `cbor:"1,keyasint"`
	Created time.Time `cbor:"2,keyasint"`
	User    string    `cbor:"3,keyasint"`
	Path    string    `cbor:"4,keyasint,omitempty"`
	Rights  string    `cbor:"5,keyasint"`
	Expires time.Time `cbor:"6,keyasint,omitzero"`
	Note    string    `cbor:"7,keyasint,omitempty"`
	Kind    string    `cbor:"8,keyasint"`
	Parent  string    `cbor:"9,keyasint,omitempty"`
	Job     string    `cbor:"10,keyasint,omitempty"`
}

// Request asks for a token. A field that is left out is as much as the login and the site allow.
type Request struct {
	Path   string        `cbor:"1,keyasint,omitempty"`
	Rights string        `cbor:"2,keyasint,omitempty"`
	Life   time.Duration `cbor:"3,keyasint,omitempty"`
	Note   string        `cbor:"4,keyasint,omitempty"`
}

// JobRequest asks for the credential of a job.
type JobRequest struct {
	Job string `cbor:"1,keyasint"`
	// Life is how long it lasts without a renewal. A site may shorten that.
	Life  time.Duration `cbor:"2,keyasint"`
	Scope access.Scope  `cbor:"3,keyasint"`
}

// Made is a new token.
type Made struct {
	// Line is what a client logs in with.
	Line string `cbor:"1,keyasint"`
	Info Info   `cbor:"2,keyasint"`
}

// ParseLimits checks the path and the rights that a user has given for a token. Empty rights are all.
func ParseLimits(tokenPath, rightsText string) (clean string, rights access.Rights, err error) {
	rights = access.AllRights
	if rightsText != "" {
		rights, err = access.ParseRights(rightsText)
	}
	if err != nil {
		return "", 0, job.Usage("--rights "+err.Error(), "give a list such as read,write")
	}
	isPlain := job.Printable(tokenPath) == tokenPath && len(tokenPath) <= job.MaxPath
	if !isPlain || slices.Contains(strings.Split(tokenPath, "/"), "..") || strings.Contains(tokenPath, "://") {
		return "", 0, job.Usage(fmt.Sprintf("--path %.200q is unusable", tokenPath), `give it as it follows the host in a location, in plain text and without ".."`)
	}
	return path.Clean("/" + tokenPath)[1:], rights, nil
}

// ErrNoSuchToken leaves the id out, as the user may have given a whole token.
var ErrNoSuchToken = &job.Error{Code: job.ErrUsage, Cause: "no token has that id", Remedy: "`haul token ls` shows them"}

// New has a server make a token for the user who has logged in.
func New(ctx context.Context, conn *rpc.Conn, request Request) (Made, error) {
	return checked(rpc.Call[Request, Made](ctx, conn, MethodNew, request))
}

// Issue has a server make the credential of a job.
func Issue(ctx context.Context, conn *rpc.Conn, request JobRequest) (Made, error) {
	return checked(rpc.Call[JobRequest, Made](ctx, conn, MethodIssue, request))
}

// checked holds a server to one token, since the line is printed and saved.
func checked(made Made, err error) (Made, error) {
	if err != nil {
		return Made{}, err
	}
	if _, err := auth.ParseToken(made.Line); err != nil {
		return Made{}, job.Violation("its token is malformed")
	}
	return made, nil
}

// List returns the tokens that the login may see, the oldest first.
func List(ctx context.Context, conn *rpc.Conn) (tokens []Info, err error) {
	const most = 100_000
	err = rpc.Stream(ctx, conn, MethodList, Nothing{}, func(token Info) error {
		if len(tokens) == most {
			return job.Violation("it lists over %d tokens", most)
		}
		tokens = append(tokens, token)
		return nil
	})
	return tokens, err
}

// Revoke ends a token that the login may see, and all that descend from it.
func Revoke(ctx context.Context, conn *rpc.Conn, id string) error {
	if strings.Trim(id, "0123456789abcdefABCDEF") != "" { // It may be the secret for another server.
		return ErrNoSuchToken
	}
	_, err := rpc.Call[string, Nothing](ctx, conn, MethodRevoke, id)
	return err
}
