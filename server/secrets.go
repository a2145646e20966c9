package server

import (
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
// one log in as another, pose as the server, make it run a program, or see or alter its records.
func (o *Options) secrets(settings *config.Settings) []posix.Secret {
	state := config.Absolute(settings.StateDir)
	files := slices.Clone(settings.TLSFiles)
	if o.Config == "" {
		token := config.Absolute(o.TokenFile)
		files = append(files, token, token+".key")
	} else {
		files = append(files, config.Absolute(o.Config), config.KeyFile(state))
	}
	if len(settings.Jobs.Notify) > 0 {
		files = append(files, settings.Jobs.Notify[0])
	}
	secrets := slices.Concat(secretFiles(files...), stateSecrets(state), accountsSecrets())
	if settings.AuditFile != "" {
		dir, name := filepath.Split(settings.AuditFile)
		// logrotate adds a number or a date, and the server writes to that name until it reloads.
		rotated := dir + patternEscaper.Replace(name) + `[.\-][0-9]*`
		secrets = append(secrets, posix.Secret{Path: settings.AuditFile, HeldOpen: true}, posix.Secret{Path: rotated, Pattern: true})
	}
	return secrets
}

func secretFiles(paths ...string) (secrets []posix.Secret) {
	for _, path := range paths {
		secrets = append(secrets, posix.Secret{Path: path})
	}
	return secrets
}

// stateSecrets names what lies in a state directory too, since that may be a symlink, or have other names.
func stateSecrets(state string) []posix.Secret {
	secrets := append(secretFiles(state, certificateFile(state)), posix.Secret{Path: filepath.Join(state, "*"+socketSuffix), Pattern: true})
	for _, name := range []string{"tokens", auth.RetiredDir, auth.UsersDir} {
		dir := filepath.Join(state, name)
		secrets = append(secrets, posix.Secret{Path: dir}, posix.Secret{Path: filepath.Join(dir, "*"), Pattern: true})
	}
	secrets = append(secrets, posix.Secret{Path: filepath.Join(state, operatorDir)})
	for _, dir := range doorDirs {
		secrets = append(secrets, posix.Secret{Path: filepath.Join(state, dir.name)})
	}
	return secrets
}

// accountsSecrets lists the default token file and what belongs to it. They admit to other servers, which may serve more than this one.
func accountsSecrets() []posix.Secret {
	token, err := auth.DefaultTokenFile()
	if err != nil { // An account without a home has none.
		return nil
	}
	secrets := append(secretFiles(token, token+".key", auth.AddedFile(token)), stateSecrets(token+".d")...)
	for i := range secrets {
		secrets[i].MayComeLater = true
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
