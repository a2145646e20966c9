package config

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// sssdSocket is where SSSD answers its PAM module.
const sssdSocket = "/var/lib/sss/pipes/pam"

// These are from <security/_pam_types.h>.
const (
	pamSuccess          = 0
	pamPermissionDenied = 6
	pamUserUnknown      = 10
	pamNewTokenRequired = 12
	pamAccountExpired   = 13
)

// sssdLockNotes are what SSSD adds to its refusal of a locked account of Active Directory, FreeIPA, 389 DS or eDirectory.
// Its status is the same as for a service that its rules do not name, so only this text tells. SSSD does not translate it.
var sssdLockNotes = []string{
	"The user account is disabled on the AD server",
	"The user account is locked on the server",
	"The user account is disabled on the server",
	"The user account is expired",
}

// sssd finds the accounts that SSSD has locked, on a site whose rules of access may never have heard of haul.
//
// It asks SSSD itself, since pam_sss passes the cause of a refusal only to the system's log. A refusal without
// a cause, as for OpenLDAP's password policy, counts only for an account that SSSD has admitted to haul before.
type sssd struct {
	socket string
	// admittedDir has an empty file for each such account, so that a restart forgets none.
	admittedDir string
}

func newSSSD(stateDir string) sssd {
	return sssd{sssdSocket, filepath.Join(stateDir, "sssd-admitted.v1")}
}

// refusal is an accountCheck.
func (s sssd) refusal(ctx context.Context, account string) (string, error) {
	answer, err := askSSSD(ctx, s.socket, account)
	if err != nil {
		return "", err
	}
	record := filepath.Join(s.admittedDir, hex.EncodeToString([]byte(account)))
	_, statErr := os.Stat(record)
	wasAdmitted := !errors.Is(statErr, fs.ErrNotExist)
	switch answer.status {
	case pamUserUnknown:
		return "", nil
	case pamSuccess, pamNewTokenRequired:
		if !wasAdmitted {
			s.noteAdmitted(record)
		}
		return "", nil
	case pamAccountExpired:
		return "has expired, according to SSSD", nil
	case pamPermissionDenied:
		if slices.ContainsFunc(answer.notes, func(note string) bool { return slices.Contains(sssdLockNotes, note) }) {
			return "is locked, according to SSSD", nil
		}
		if wasAdmitted {
			return `is locked, or SSSD's rules of access no longer allow it the service "` + pamService + `"`, nil
		}
		return "", nil
	}
	return "", fmt.Errorf("SSSD failed with PAM's status %d", answer.status)
}

// noteAdmitted ignores a failure, since a full disk must not keep an account out. The next check tries again.
func (s sssd) noteAdmitted(record string) {
	_ = os.MkdirAll(s.admittedDir, 0o700)
	_ = os.WriteFile(record, nil, 0o600)
}
