// Package auth holds haul's credentials: the token that admits a client, the
// key that identifies a server, and the TLS settings that prove them.
package auth

import (
	"encoding/base64"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"haul/internal/job"
)

// tokenPrefix names the format. The secret and the fingerprint follow, with a
// dot between them.
const tokenPrefix = "haul1."

// encoding needs no quoting in a shell, and gives each value one spelling.
var encoding = base64.RawURLEncoding.Strict()

// Token admits its holder to one server. Printing or logging it shows only the
// fingerprint, except as an unexported field, whose methods fmt cannot call.
type Token struct {
	Secret [32]byte
	// Fingerprint is the SHA-256 of the server's SubjectPublicKeyInfo.
	Fingerprint [32]byte
}

// Encode returns the token's line, secret included, without a newline.
func (t Token) Encode() string {
	return tokenPrefix + encoding.EncodeToString(t.Secret[:]) + "." + encoding.EncodeToString(t.Fingerprint[:])
}

// String describes the token without its secret.
func (t Token) String() string {
	return "token for key " + encoding.EncodeToString(t.Fingerprint[:])
}

// Format keeps the secret from verbs that ignore String, such as %d and %#v.
func (t Token) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, t.String()) }

// LogValue keeps the secret from slog.
func (t Token) LogValue() slog.Value { return slog.StringValue(t.String()) }

// MarshalJSON keeps the secret from a JSON log of a value that holds tokens.
func (t Token) MarshalJSON() ([]byte, error) { return []byte(`"` + t.String() + `"`), nil }

// ParseToken reverses Encode. Its errors never repeat the text.
func ParseToken(text string) (Token, error) {
	return parseToken(text, "", "the token")
}

// parseToken is ParseToken. Its errors refer to the text as subject, and name path as its origin.
func parseToken(text, path, subject string) (Token, error) {
	var t Token
	fault := "is cut short or damaged"
	body, ours := strings.CutPrefix(text, tokenPrefix)
	if !ours {
		fault = fmt.Sprintf("does not begin with %q, as this version's tokens do", tokenPrefix)
	}
	secret, fingerprint, _ := strings.Cut(body, ".")
	decoded := ours && decode(&t.Secret, secret) && decode(&t.Fingerprint, fingerprint)
	if decoded {
		return t, nil
	}
	return Token{}, &job.Error{
		Code:   job.ErrUsage,
		Path:   path,
		Cause:  subject + " " + fault,
		Remedy: "copy the whole line from the server's token file",
	}
}

func decode(dst *[32]byte, text string) bool {
	// Both lengths are checked because the decoder skips line ends.
	if len(text) != encoding.EncodedLen(len(dst)) {
		return false
	}
	raw, err := encoding.DecodeString(text)
	return err == nil && copy(dst[:], raw) == len(dst)
}
