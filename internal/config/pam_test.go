package config

import (
	"context"
	"errors"
	"testing"
)

func TestAnAccountStaysAsItWasWhilePAMDoesNotAnswer(t *testing.T) {
	lastKnown := map[string]systemAccount{"barred": {blocked: "is refused by PAM", refusal: "is refused by PAM"}}
	found := map[string]systemAccount{
		"admitted":    {name: "admitted"},
		"barred":      {name: "barred"},
		"just locked": {name: "just locked", blocked: "is locked"},
	}
	silent := func(context.Context, string) (string, error) { return "", context.DeadlineExceeded }
	err := addRefusals(t.Context(), silent, found, lastKnown)
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the error is %v", err)
	}
	for name, want := range map[string]string{"admitted": "", "barred": "is refused by PAM", "just locked": "is locked"} {
		if got := found[name].blocked; got != want {
			t.Errorf("the account %q is blocked as %q, want %q", name, got, want)
		}
	}
}
