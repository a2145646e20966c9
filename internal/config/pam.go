package config

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// pamService is haul's name in PAM, and pamFile has its settings there.
const (
	pamService = "haul"
	pamFile    = "/etc/pam.d/" + pamService
)

// usesPAM reports whether the site wants PAM to be asked. Without pamFile, PAM would use the settings for unknown
// services, which on many systems refuse everyone.
func usesPAM() bool {
	_, err := os.Stat(pamFile)
	return !errors.Is(err, fs.ErrNotExist)
}

// errNobodyToAsk is no failure, since most hosts have no SSSD.
var errNobodyToAsk = errors.New("SSSD does not run")

// accountCheck returns why an account is refused, or "".
type accountCheck func(ctx context.Context, account string) (refusal string, err error)

// addRefusals marks the accounts that only PAM or SSSD knows to be blocked. It serves logins and sessions,
// and not the loading of settings, since asking about all of a site's users may take minutes.
func addRefusals(ctx context.Context, ask accountCheck, found, lastKnown map[string]systemAccount) error {
	var failure error
	for key, account := range found {
		if account.name == "" || account.blocked != "" || account.UID == overflowUID {
			continue
		}
		refusal, err := ask(ctx, account.name)
		if err != nil {
			refusal = lastKnown[key].refusal
		}
		if err != nil && !errors.Is(err, errNobodyToAsk) {
			failure = fmt.Errorf("PAM or SSSD did not answer for the account %q: %w", account.name, err)
		}
		account.blocked, account.refusal = refusal, refusal
		found[key] = account
	}
	return failure
}
