package detach

import (
	"strings"

	"haul/internal/auth"
	"haul/internal/run"
)

// Secrets are the credentials that servers have issued for one job. They never hold one of the user's own.
type Secrets []Credential

// Credential admits a job at one of its ends, or at one place of a plan.
type Credential struct {
	At run.Location `cbor:"1,keyasint"`
	// IsDest tells the two ends of a job apart, which may be on one server.
	IsDest bool   `cbor:"2,keyasint,omitempty"`
	Token  string `cbor:"3,keyasint"`
}

type storedSecrets struct {
	Version     int     `cbor:"0,keyasint"`
	Credentials Secrets `cbor:"1,keyasint,omitempty"`
}

// Encode returns the secrets as a queue keeps them.
func (s Secrets) Encode() ([]byte, error) { return encoding.Marshal(storedSecrets{version, s}) }

func decodeSecrets(data []byte) (Secrets, error) {
	var s storedSecrets
	if err := decode(data, &s, &s.Version); err != nil {
		return nil, err
	}
	for _, c := range s.Credentials {
		// A login without a token would fall back on the default token file.
		if _, err := auth.ParseToken(c.Token); err != nil {
			return nil, malformed("one of its credentials is no token")
		}
	}
	return s.Credentials, nil
}

func (c Credential) login() auth.Credentials { return auth.Credentials{Tokens: []string{c.Token}} }

// callerFor returns the caller of a task's job, with the job's own credential at each end that has one.
func (s Secrets) callerFor(t *Task) run.Caller {
	caller := t.Caller()
	source, dest := t.Job.CredentialsAt(caller, false), t.Job.CredentialsAt(caller, true)
	for _, c := range s {
		if c.IsDest {
			dest = c.login()
		} else {
			source = c.login()
		}
	}
	caller.SourceCredentials, caller.Credentials = &source, dest
	return caller
}

// atPlace is run.Unattended.Credentials for a plan. It takes the credential of the innermost place that holds a location.
func (s Secrets) atPlace(at run.Location, given auth.Credentials) auth.Credentials {
	longest := -1
	for _, c := range s {
		holds := c.At.Path == "" || strings.HasPrefix(at.Path+"/", c.At.Path+"/")
		if c.At.At("") == at.At("") && holds && len(c.At.Path) > longest {
			given, longest = c.login(), len(c.At.Path)
		}
	}
	return given
}
