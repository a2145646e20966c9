package config

import (
	"cmp"
	"os"
	"time"

	"haul/internal/derived"
	"haul/internal/units"
)

// DefaultTokenLife is how long a token that a user makes may last, unless a site says otherwise.
const DefaultTokenLife = 90 * 24 * time.Hour

// Tokens are the settings for the tokens that users make themselves. The zero value has the defaults, and no socket.
type Tokens struct {
	NoSelfService bool
	MaxLife       time.Duration
	// Socket, unless empty, is where the accounts of the server's host ask for tokens.
	Socket string
}

// LongestLife is MaxLife with its default.
func (t Tokens) LongestLife() time.Duration { return cmp.Or(t.MaxLife, DefaultTokenLife) }

type tokensTable struct {
	SelfService bool   `toml:"self_service"`
	MaxLife     string `toml:"max_life"`
	Socket      string
}

// read gives only a server that runs as root the standard socket, since no other may make it.
func (t tokensTable) read(d *document, root bool) Tokens {
	k := key{"tokens"}
	tokens := Tokens{
		NoSelfService: d.has(k.at("self_service")) && !t.SelfService,
		MaxLife:       parsed(d, k.at("max_life"), t.MaxLife, DefaultTokenLife, units.ParseDuration),
	}
	switch {
	case t.Socket == derived.NoSocket:
	case t.Socket != "":
		tokens.Socket = d.path(k.at("socket"), t.Socket)
	case derived.DefaultSocket() == derived.NoSocket:
	case root || os.Getenv(derived.SocketVariable) != "":
		tokens.Socket = Absolute(derived.DefaultSocket())
	}
	return tokens
}

// AuditFile returns where the server with these settings writes audit records, or the empty string. It looks nothing else up.
func AuditFile(file string) (string, error) {
	var f siteFile
	d := readDocument(file, siteManual, &f)
	path := d.path(key{"log", "audit_file"}, f.Log.AuditFile)
	return path, d.err
}
