package client_test

import (
	"errors"
	"testing"
	"time"

	"haul/client"
	"haul/internal/lab/check"
)

func TestATokenIsMadeListedAndRevokedFromAfar(t *testing.T) {
	remote, owner := serve(t, ones(t, 1).Path)
	line, made, err := client.NewToken(t.Context(), remote, client.TokenRequest{Rights: "read", Life: time.Hour, Note: "review"}, owner)
	check.Must(t, err)
	reader := client.Options{Credentials: client.Credentials{Tokens: []string{line}}}
	check.Must(t, client.List(t.Context(), remote, reader, ignore))
	if tokens, err := client.ListTokens(t.Context(), remote, owner); err != nil || len(tokens) != 1 || tokens[0].ID != made.ID || tokens[0].Note != "review" {
		t.Errorf("%+v is listed as %+v, %v", made, tokens, err)
	}
	if _, err := client.Sync(t.Context(), ones(t, 2), remote, reader); !errors.Is(err, client.ErrRefused) {
		t.Errorf("writing with it gives %v", err)
	}
	check.Must(t, client.RevokeToken(t.Context(), remote, made.ID, reader))
	if err := client.List(t.Context(), remote, reader, ignore); !errors.Is(err, client.ErrRefused) {
		t.Errorf("once it is revoked, it gives %v", err)
	}
}
