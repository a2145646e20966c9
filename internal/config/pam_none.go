//go:build !linux || nordma

package config

import "context"

// askPAM refuses every account, since this build loads no libraries and the site wants PAM to be asked.
func askPAM(context.Context, string) (refusal string, err error) {
	return "cannot be checked, as this build of haul has no PAM and " + pamFile + " exists", nil
}
