package auth

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	// netrcWord is a word, or a text in double quotes with backslashes as curl reads it.
	netrcWord   = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"|\S+`)
	netrcEscape = regexp.MustCompile(`\\(.)`)
)

// Netrc looks a host up in the file that NETRC names, or else in ~/.netrc, for a
// user or for any. Both results are empty if there is no entry.
func Netrc(host, user string) (login, password string, err error) {
	named := os.Getenv("NETRC")
	home, homeErr := os.UserHomeDir()
	if named == "" && homeErr != nil {
		return "", "", nil
	}
	file := cmp.Or(named, filepath.Join(home, ".netrc"))
	text, err := readText(file)
	if err != nil && (named != "" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return "", "", fileError(file, "cannot read the logins", err, "make it a readable file, or set NETRC to one")
	}
	login, password = searchNetrc(string(text), host, user)
	return login, password, nil
}

type netrcEntry struct {
	// machine is empty for the default.
	machine, login, password string
}

func searchNetrc(text, host, user string) (login, password string) {
	entries := parseNetrc(text)
	for _, machine := range []string{host, ""} {
		for _, e := range entries {
			if strings.EqualFold(e.machine, machine) && (user == "" || e.login == user || e.login == "") {
				return cmp.Or(e.login, user), e.password
			}
		}
	}
	return "", ""
}

func parseNetrc(text string) (entries []netrcEntry) {
	var key string
	var inMacro bool
	for line := range strings.Lines(text) {
		if inMacro {
			inMacro = strings.TrimSpace(line) != ""
			continue
		}
		for _, match := range netrcWord.FindAllStringSubmatch(line, -1) {
			word, last := match[0], len(entries)-1
			if key == "" && word[0] == '#' {
				break
			} else if word == `"`+match[1]+`"` {
				word = netrcEscape.ReplaceAllString(match[1], "$1")
			}
			switch {
			case key == "" && strings.EqualFold(word, "default"):
				entries = append(entries, netrcEntry{})
			case key == "":
				key = strings.ToLower(word)
				continue
			case key == "machine":
				entries = append(entries, netrcEntry{machine: cmp.Or(word, `""`)})
			case key == "macdef":
				inMacro = true
			case key == "login" && last >= 0:
				entries[last].login = word
			case key == "password" && last >= 0:
				entries[last].password = word
			}
			key = ""
		}
	}
	return entries
}
