package run

import (
	"haul/internal/auth"
	"haul/internal/sshlaunch"
)

// sharingEnds returns the FTP server and the haul server of a job that has one of each, and only one set of credentials.
// An ssh location does not count, because ssh takes none of them.
func (t task) sharingEnds() (ftp, haul Location, ok bool) {
	ftp, haul = t.Sources[0], t.Dest
	if haul.IsForeign() {
		ftp, haul = haul, ftp
	}
	return ftp, haul, t.SourceCredentials == nil && ftp.IsForeign() && haul.isServer() && haul.Scheme != SSH
}

// namesUser reports whether a location has a user who must prove who they are.
func (l Location) namesUser() bool {
	return l.User != "" && l.User != auth.Anonymous && (l.User != "ftp" || !l.IsForeign())
}

// checkCredentials refuses a password that could be meant for either end. A guess might send it to a stranger, and in the clear.
func (t task) checkCredentials() error {
	ftp, haul, sharing := t.sharingEnds()
	if sharing && ftp.namesUser() && haul.namesUser() && t.Password+t.PasswordFile != "" {
		return Usage("there is one password, and both locations name a user",
			"name only the user whose password it is; the FTP login can come from .netrc, and a token needs no user")
	}
	return nil
}

// credentials returns those for one end of the task. Between an FTP server and a haul server, only one gets each.
// The FTP server gets the password if its location names a user, and the certificate if it also uses TLS.
func (t task) credentials(isDest bool) auth.Credentials {
	if t.SourceCredentials != nil && !isDest {
		return *t.SourceCredentials
	}
	c := t.Credentials
	ftp, _, sharing := t.sharingEnds()
	if !sharing {
		return c
	}
	isFTP := isDest == t.Dest.IsForeign()
	if isFTP != ftp.namesUser() {
		c.Password, c.PasswordFile = "", ""
	}
	if isFTP != (ftp.namesUser() && ftp.Scheme == FTPS) {
		c.CertFile, c.KeyFile = "", ""
	}
	return c
}

// CredentialsAt returns those of a caller's credentials that a job uses at one of its ends.
func (j *Job) CredentialsAt(c Caller, isDest bool) auth.Credentials {
	return task{Job: *j, Caller: c}.credentials(isDest)
}

// sshOptions returns how haul is started at one end.
func (t task) sshOptions(isDest bool) sshlaunch.Options {
	if t.SourceSSH != nil && !isDest {
		return *t.SourceSSH
	}
	return t.SSH
}
