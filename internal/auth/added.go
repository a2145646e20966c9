package auth

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"haul/internal/job"
)

// A user keeps other servers' tokens in the default token file. But `haul serve DIR` keeps its own token there
// too, and that file is handed to its clients. So once it is a server's, the added tokens lie in a file beside it.

// addedMark ends each line that AddTokens writes.
const addedMark = " # from haul token add"

// AddedFile is where the added tokens lie if tokenFile is a server's own.
func AddedFile(tokenFile string) string { return filepath.Join(tokenFile+".d", "added") }

// Addition is the result of AddTokens.
type Addition struct {
	// File now holds the tokens.
	File string
	// New counts the tokens that it did not hold, and Superseded its tokens for the same servers, which are no longer used.
	New, Superseded int
}

// AddTokens keeps the tokens of a token file where clients find them by default. Name is that file's, for errors.
func AddTokens(name string, from io.Reader) (Addition, error) {
	const remedy = "name a copy of the server's token file, or one that `haul token new` printed"
	text, err := readBounded(from)
	if err != nil {
		return Addition{}, fileError(name, "cannot read the token file", err, remedy)
	}
	tokens, err := parseTokenFile(name, text)
	if err != nil {
		return Addition{}, err
	}
	if len(tokens) == 0 {
		return Addition{}, &job.Error{Code: job.ErrUsage, Path: name, Cause: "the file holds no token", Remedy: remedy}
	}
	file, err := DefaultTokenFile()
	if err != nil {
		return Addition{}, err
	}
	if hasKey(file) {
		file = AddedFile(file)
	}
	return putFirst(file, tokens)
}

// HasOwnServer reports whether `haul serve DIR` has made its key beside this account's default token file.
func HasOwnServer() bool {
	file, err := DefaultTokenFile()
	if err == nil {
		_, err = os.Lstat(file + keySuffix)
	}
	return err == nil
}

func hasKey(tokenFile string) bool {
	_, err := os.Lstat(tokenFile + keySuffix)
	return !errors.Is(err, fs.ErrNotExist)
}

// putFirst writes tokens ahead of all that a file holds, since a client takes the first one for its server.
func putFirst(file string, tokens []Token) (Addition, error) {
	const remedy = "make it writable, or name the token's own file with --token-file"
	result := Addition{File: file}
	old, err := readText(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return result, fileError(file, "cannot read the token file", err, remedy)
	}
	held, err := parseTokenFile(file, old)
	if err != nil {
		return result, err
	}
	var lines strings.Builder
	for i, token := range tokens {
		inUse, isKnown := tokenWith(held, token.Fingerprint)
		if inUse == token || slices.Contains(tokens[:i], token) {
			continue
		}
		result.New++
		if isKnown {
			result.Superseded++
		}
		lines.WriteString(token.Encode() + addedMark + "\n")
	}
	if result.New == 0 {
		return result, nil
	}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		file = target
	}
	if err := writeDurably(file, append([]byte(lines.String()), old...), os.Rename); err != nil {
		return result, fileError(file, "cannot write the token file", err, remedy)
	}
	return result, nil
}

// moveAddedAside frees a token file for a server's own token, if all that it holds has come from AddTokens.
func moveAddedAside(tokenFile string, text []byte) (moved bool, err error) {
	tokens, err := parseTokenFile(tokenFile, text)
	if err != nil || len(tokens) == 0 || strings.Count(string(text), addedMark) != len(tokens) || hasKey(tokenFile) {
		return false, err
	}
	if _, err := putFirst(AddedFile(tokenFile), tokens); err != nil {
		return false, err
	}
	if err := os.Remove(tokenFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fileError(tokenFile, "cannot replace the token file", err, tokenFileRemedy)
	}
	return true, nil
}
