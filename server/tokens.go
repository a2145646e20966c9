package server

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/derived"
	"haul/internal/door"
	"haul/internal/job"
)

// Token describes a token that a server gave out. The server does not keep its secret.
type Token struct {
	// ID and Created are set by NewToken.
	ID      string    `json:"id"`
	Created time.Time `json:"created"`
	// User is one of a site's, and empty for a server of one directory.
	User string `json:"user"`
	// Path, unless empty, is the only directory that it reaches.
	Path string `json:"path"`
	// Rights are some of "read,write,delete", and by default all. They never exceed the user's.
	Rights string `json:"rights"`
	// Expires, unless zero, also ends its sessions.
	Expires time.Time `json:"expires,omitzero"`
	Note    string    `json:"note"`
	// Kind says who has made it: "operator" as by NewToken, "user" for a user's own, or "job" for the credential of a job.
	// That one's Path is the first of the job's paths, and it Expires unless it is renewed. NewToken ignores these three fields.
	Kind string `json:"kind"`
	// Parent, unless empty, is the id of the token that it was made from, and ends with.
	Parent string `json:"parent,omitempty"`
	// Job is the id of the job whose credential it is.
	Job string `json:"job,omitempty"`
}

// NewToken makes a token for the server with the options' Config or TokenFile, which
// admits it at once. It returns the line that a client needs.
func NewToken(o Options, t Token) (line string, _ Token, err error) {
	path, rights, err := derived.ParseLimits(t.Path, t.Rights)
	if err != nil {
		return "", t, err
	}
	record := &auth.Issued{User: t.User, Path: path, Rights: rights.String(), Expires: t.Expires.UTC(), Note: t.Note}
	identity, err := o.issuer(record, rights)
	if err != nil {
		return "", t, err
	}
	err = o.withTokenStore(func(store auth.TokenStore) error {
		token, err := store.Issue(identity, record)
		if err != nil {
			return err
		}
		if err := o.audit(door.TokenEvent{Action: door.ActionNew, Token: derived.InfoOf(record)}); err != nil {
			_ = store.Revoke(record.Name) // Nobody has its secret.
			return err
		}
		line, t = token.Encode(), Token(derived.InfoOf(record))
		return nil
	})
	return line, t, err
}

var errNoUsers = job.Usage("a server of one directory has no users", "add --config FILE, or leave --user out")

// issuer checks a record against the settings, and returns the server's identity.
func (o *Options) issuer(record *auth.Issued, rights access.Rights) (*auth.Identity, error) {
	if o.Config == "" {
		file, err := o.tokenFile()
		if err != nil {
			return nil, err
		} else if record.User != "" {
			return nil, errNoUsers
		}
		record.User = config.Owner
		identity, _, err := auth.LoadIdentity(file)
		return identity, err
	}
	settings, err := config.LoadSite(o.Config, os.Geteuid() == 0)
	if err != nil {
		return nil, err
	}
	user, err := settings.FindUser(context.Background(), record.User)
	if err != nil {
		return nil, err
	} else if user != nil && user.Disabled != "" {
		return nil, job.Usage(fmt.Sprintf("the user %q is disabled, as %s", record.User, user.Disabled), "`haul serve --config FILE --check` says more")
	} else if user == nil {
		return nil, job.Usage(fmt.Sprintf("the settings have no user %q", record.User), "name one with --user")
	} else if !slices.ContainsFunc(user.View.Narrow(record.Path, rights), func(m access.Mount) bool { return m.Rights != 0 }) {
		return nil, job.Usage(fmt.Sprintf("%s has no export at /%s with any of those rights", record.User, record.Path), "begin --path with the name of one")
	}
	record.UID, record.Node = user.Holder().UID, o.node()
	return auth.LoadKey(config.KeyFile(settings.StateDir))
}

func (o *Options) withTokenStore(use func(auth.TokenStore) error) error {
	stateDir, err := o.stateDir()
	if err != nil {
		return err
	}
	store, err := auth.OpenTokenStore(stateDir)
	if err != nil {
		return err
	}
	defer store.Dir.Close()
	return use(store)
}
