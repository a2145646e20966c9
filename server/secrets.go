package server

import (
	"os"
	"path/filepath"
	"slices"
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
	files, states := slices.Clone(settings.TLSFiles), []string{state}
	if o.Config == "" {
		token := config.Absolute(o.TokenFile)
		files = append(files, token, token+".key")
	} else {
		files = append(files, config.Absolute(o.Config), config.KeyFile(state))
	}
	if token := accountsTokenFile(); token != "" {
		files, states = append(files, token, token+".key"), append(states, token+".d")
	}
	var patterns []string
	// What lies in a state directory is named too, since that may be a symlink, or have other names.
	for _, state := range states {
		files, patterns = append(files, state, certificateFile(state)), append(patterns, filepath.Join(state, "*"+socketSuffix))
		for _, name := range []string{"tokens", auth.RetiredDir, auth.UsersDir} {
			files, patterns = append(files, filepath.Join(state, name)), append(patterns, filepath.Join(state, name, "*"))
		}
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

// accountsTokenFile returns the default token file, which admits to other servers that may serve more than this one.
// It returns "" if that file's directory is missing, since clients could not make the directories that lead to a secret.
func accountsTokenFile() string {
	token, err := auth.DefaultTokenFile()
	if err == nil {
		_, err = os.Stat(filepath.Dir(token))
	}
	if err != nil {
		return ""
	}
	return token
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
