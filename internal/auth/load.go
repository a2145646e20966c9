package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"haul/internal/job"
)

// DefaultTokenFile is where a server keeps its token, and where a client looks
// for tokens, when no file is named.
func DefaultTokenFile() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", &job.Error{
			Code:   job.ErrUsage,
			Cause:  "there is no configuration directory for the token: " + err.Error(),
			Remedy: "set HOME, or name a file with --token-file",
		}
	}
	return filepath.Join(dir, "haul", "token"), nil
}

// LoadTokens returns the tokens in files and then those in literals, or, given
// neither, those in the default file. It returns at least one, or an error.
//
// A file has a token on each line, and "#" starts a comment. A literal is tokens
// separated by white space; a blank one counts as not given.
func LoadTokens(files, literals []string) ([]Token, error) {
	var tokens []Token
	for _, file := range files {
		found, err := loadNamed(file)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, found...)
	}
	for i, text := range strings.Fields(strings.Join(literals, " ")) {
		t, err := parseToken(text, "", fmt.Sprintf("token %d of those given directly (as in HAUL_TOKEN)", i+1))
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
	}
	if len(tokens) == 0 {
		return loadDefault()
	}
	return tokens, nil
}

func loadNamed(file string) ([]Token, error) {
	const remedy = "name a copy of the token file that haul serve made"
	if err := CheckFileName(file); err != nil {
		return nil, err
	}
	text, err := readSmall(file)
	if err != nil {
		return nil, fileError(file, "cannot read the token file", err, remedy)
	}
	tokens, err := parseTokenFile(file, text)
	if err == nil && len(tokens) == 0 {
		err = &job.Error{Code: job.ErrUsage, Path: file, Cause: "the file holds no token", Remedy: remedy}
	}
	return tokens, err
}

func loadDefault() ([]Token, error) {
	none := &job.SettingError{
		Code:   job.ErrRefused,
		Cause:  "there is no token to log in with",
		Remedy: "copy the token file that haul serve made on the server, and keep it with `haul token add FILE` or name it with {TokenFiles}; or put its line in {Tokens}, or name a user as in haul://USER@host/",
	}
	file, err := DefaultTokenFile()
	if err != nil {
		return nil, none
	}
	var tokens []Token
	for _, file := range []string{AddedFile(file), file} {
		text, err := readSmall(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fileError(file, "cannot read the token file", err, "make it readable, or name another with --token-file")
		}
		found, err := parseTokenFile(file, text)
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, found...)
	}
	if len(tokens) == 0 {
		none.Path = file
		return nil, none
	}
	return tokens, nil
}

// CheckFileName refuses a token that was given in place of a file's name. Any other error about that name would print
// the secret.
func CheckFileName(file string) error {
	if _, err := ParseToken(strings.TrimSpace(file)); err == nil {
		return &job.Error{
			Code:   job.ErrUsage,
			Cause:  "a token was given where the name of a token file belongs",
			Remedy: "name the file, or put the token in HAUL_TOKEN",
		}
	}
	return nil
}

func parseTokenFile(file string, raw []byte) ([]Token, error) {
	var tokens []Token
	for i, line := range strings.Split(string(decodeText(raw)), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		t, err := parseToken(line, file, fmt.Sprintf("the token on line %d", i+1))
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, t)
	}
	return tokens, nil
}
