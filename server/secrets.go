package server

import (
	"path/filepath"
	"strings"

	"haul/internal/auth"
	"haul/internal/config"
	"haul/internal/storage/posix"
)

// patternEscaper makes a name match only itself in a pattern.
var patternEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// secrets lists the server's own files: all that would let a client who read or wrote
// one log in as another, pose as the server, or see or alter its records.
func (o *Options) secrets(settings *config.Settings) []posix.Secret {
	state := config.Absolute(settings.StateDir)
	store := filepath.Join(state, "tokens")
	// What lies in the state directory is named too, since that may be a symlink, or have other names.
	files := []string{state, certificateFile(state)}
	files = append(files, settings.TLSFiles...)
	patterns := []string{filepath.Join(state, "*"+socketSuffix)}
	for _, dir := range []string{store, filepath.Join(state, auth.RetiredDir), filepath.Join(state, auth.UsersDir)} {
		files, patterns = append(files, dir), append(patterns, filepath.Join(dir, "*"))
	}
	if o.Config == "" {
		token := config.Absolute(o.TokenFile)
		files = append(files, token, token+".key")
	} else {
		files = append(files, config.Absolute(o.Config), config.KeyFile(state))
	}
	if settings.AuditFile != "" {
		dir, name := filepath.Split(settings.AuditFile)
		files = append(files, settings.AuditFile)
		// logrotate adds a number or a date, and the server writes to that name until it reloads.
		patterns = append(patterns, dir+patternEscaper.Replace(name)+`[.\-][0-9]*`)
	}
	var secrets []posix.Secret
	for _, file := range files {
		secrets = append(secrets, posix.Secret{Path: file})
	}
	for _, pattern := range patterns {
		secrets = append(secrets, posix.Secret{Path: pattern, Pattern: true})
	}
	return secrets
}

func certificateFile(stateDir string) string { return filepath.Join(stateDir, "certificate.pem") }

// secretsAfter returns the secrets of new settings, together with all that the old site has hidden. The old site may be
// nil.
func (o *Options) secretsAfter(old *config.Site, settings *config.Settings) posix.SecretList {
	var known posix.SecretList
	if old != nil {
		known = old.Secrets
	}
	return known.With(o.secrets(settings)...)
}
