// Package derived has the tokens that a server's front door makes for a user who has logged in: the user's own
// tokens, and the credentials of jobs. Each descends from a login, and ends with it. The package holds
// their store, the management requests that concern them, and the local socket on which an account gets its first.
//
// The records lie apart from those of package auth, because a released server would admit them and ignore their limits.
package derived

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/job"
)

const version = 1

// Record is what a server keeps of a derived token. It never changes. Its Path, Rights and Expires
// include the limits of its parent.
type Record struct {
	auth.Issued
	// Login is how the user had logged in when the first token of the chain was derived.
	Login Login `json:"login"`
	// Parents are the names of the derived tokens between that login and this one, the oldest first.
	Parents []string `json:"parents,omitempty"`
	// OuterPaths are the paths of earlier tokens of the chain, which hold Path. A symlink must not lead out of any of them.
	OuterPaths []string `json:"outer_paths,omitempty"`
	// Branch is the name of the first narrow token in the chain above this one, if there is any. It decides which allowance the record uses.
	Branch string `json:"branch,omitempty"`

	// Job, unless empty, makes this the credential of the job with that id. It lapses unless it is renewed within Life.
	Job  string        `json:"job,omitempty"`
	Life time.Duration `json:"life,omitempty"`
	// EncodedScope is that job's Scope. It is in CBOR, as JSON has no place for paths that are not UTF-8.
	EncodedScope []byte `json:"scope,omitempty"`

	// Ends is when the token expires or lapses. It is stored as the time of the record's file, which a renewal
	// changes. So a renewal that meets a revocation on another node cannot bring the record back.
	Ends time.Time `json:"-"`
}

// Method is a way to log in. Its text is stored, and appears in audit records.
type Method string

// The methods from which a token can descend.
const (
	// ByToken is a token that the operator has made, and ByOwnerToken the one that a server of one directory has made for itself.
	ByToken       Method = "token"
	ByOwnerToken  Method = "owner token"
	ByPassword    Method = "password"
	ByCertificate Method = "certificate"
	// ByAccount is a process of the user's system account, on the server's host.
	ByAccount Method = "account"
)

// Login is enough of a login to judge it again.
type Login struct {
	By Method `json:"by"`
	// Token is the name of a token's record, and Password comes from PasswordDigest.
	Token    string `json:"token,omitempty"`
	Password string `json:"password,omitempty"`
	// Certificates are the client's chain in DER form, which was valid at Since.
	Certificates [][]byte  `json:"certificates,omitempty"`
	Since        time.Time `json:"since,omitzero"`
}

// PasswordDigest identifies a password's hash. It leaves out the salt, so it is of no use for guessing the password.
func PasswordDigest(hash string) string {
	sum := sha256.Sum256([]byte(hash))
	return hex.EncodeToString(sum[:])
}

// Ancestors returns the names of all tokens that the record descends from, the oldest first.
func (r *Record) Ancestors() []string {
	if r.Login.By == ByToken {
		return slices.Concat([]string{r.Login.Token}, r.Parents)
	}
	return r.Parents
}

// These fixed options cannot fail. A field that this version does not know may be a limit, and so is an error.
var (
	scopeEncoding, _ = cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	scopeDecoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed, ExtraReturnErrors: cbor.ExtraDecErrorUnknownField}.DecMode()
)

// SetScope sets EncodedScope.
func (r *Record) SetScope(scope *access.Scope) (err error) {
	r.EncodedScope, err = scopeEncoding.Marshal(scope)
	return err
}

// Scope returns what a job's credential admits to. It is nil for another token.
func (r *Record) Scope() (*access.Scope, error) {
	if r.Job == "" {
		return nil, nil
	}
	scope := new(access.Scope)
	if err := scopeDecoding.Unmarshal(r.EncodedScope, scope); err != nil {
		return nil, fmt.Errorf("its scope is malformed: %w", err)
	}
	return scope, nil
}

// Info describes the token.
func (r *Record) Info() Info {
	info := InfoOf(&r.Issued)
	info.Kind, info.Job, info.Expires = KindUser, r.Job, r.Ends.UTC()
	if ancestors := r.Ancestors(); len(ancestors) > 0 {
		info.Parent = auth.IDOf(ancestors[len(ancestors)-1])
	}
	if scope, err := r.Scope(); err == nil && scope != nil {
		info.Kind, info.Path = KindJob, job.Printable(scope.FirstPath())
	}
	return info
}

// InfoOf describes a token that the operator has made.
func InfoOf(i *auth.Issued) Info {
	return Info{ID: i.ID(), Created: i.Created, User: i.User, Path: i.Path, Rights: i.Rights, Expires: i.Expires, Note: i.Note, Kind: KindOperator}
}
