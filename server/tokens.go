package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"haul/internal/access"
	"haul/internal/auth"
	"haul/internal/config"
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
}

func tokenOf(i *auth.Issued) Token {
	return Token{i.ID(), i.Created, i.User, i.Path, i.Rights, i.Expires, i.Note}
}

// NewToken makes a token for the server with the options' Config or TokenFile, which
// admits it at once. It returns the line that a client needs.
func NewToken(o Options, t Token) (line string, _ Token, err error) {
	rights, err := access.ParseRights(cmp.Or(t.Rights, access.AllRights.String()))
	if err != nil {
		return "", t, job.Usage("--rights "+err.Error(), "give a list such as read,write")
	} else if slices.Contains(strings.Split(t.Path, "/"), "..") || job.Printable(t.Path) != t.Path || strings.Contains(t.Path, "://") {
		return "", t, job.Usage(fmt.Sprintf("--path %q is unusable", t.Path), `give it as it follows the host in a location, in plain text and without ".."`)
	}
	record := &auth.Issued{User: t.User, Path: path.Clean("/" + t.Path)[1:], Rights: rights.String(), Expires: t.Expires.UTC(), Note: t.Note}
	identity, err := o.issuer(record, rights)
	if err != nil {
		return "", t, err
	}
	err = o.withTokenStore(func(store auth.TokenStore) error {
		token, err := store.Issue(identity, record)
		line, t = token.Encode(), tokenOf(record)
		return err
	})
	return line, t, err
}

// issuer checks a record against the settings, and returns the server's identity.
func (o *Options) issuer(record *auth.Issued, rights access.Rights) (*auth.Identity, error) {
	if o.Config == "" {
		file, err := o.tokenFile()
		if err != nil {
			return nil, err
		} else if record.User != "" {
			return nil, job.Usage("a server of one directory has no users", "add --config FILE, or leave --user out")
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

// ListTokens returns the tokens that NewToken made and that are not revoked, the oldest first.
func ListTokens(o Options) (tokens []Token, err error) {
	err = o.withTokenStore(func(store auth.TokenStore) error {
		records, err := store.List()
		for _, record := range records {
			tokens = append(tokens, tokenOf(record))
		}
		return err
	})
	return tokens, err
}

// RevokeToken makes a running server refuse the token at once, and end its sessions within a second.
func RevokeToken(o Options, id string) error {
	return o.withTokenStore(func(store auth.TokenStore) error { return store.Revoke(id) })
}
