package backends

import (
	"testing"

	"haul/internal/auth"
	"haul/internal/run"
)

func TestThePromptNamesTheFTPServerIfThereIsASecondServer(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("NETRC", "")
	for facesServer, want := range map[bool]string{false: "ann", true: "ftp://ann@archive:21"} {
		end := run.End{
			At: run.Location{Scheme: run.FTP, User: "ann", Host: "archive:21", Path: "pub"}, FacesServer: facesServer,
			// Without TLS, the certificate cannot take the place of a password.
			Credentials: auth.Credentials{CertFile: "certificate", AskPassword: func(asked string) (string, error) { return asked, nil }},
		}
		user, asked, err := ftpLogin(end, "archive")
		if user != "ann" || asked != want || err != nil {
			t.Errorf("the login is %q, the prompt was for %q instead of %q, and the error is %v", user, asked, want, err)
		}
	}
}
