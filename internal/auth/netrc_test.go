package auth

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"haul/internal/job"
)

const netrcSample = `machine first.example login ann password #1 # machine late.example login no
macdef init
machine late.example login macro password macro

# login nobody
machine first.example
	account x
	login bob
	password "two \"words\" \\"
machine words.example login machine password default
default login guest password any
machine late.example login cy password é
`

func TestNetrcAsPeopleSaveIt(t *testing.T) {
	crlf := strings.ReplaceAll(netrcSample, "\n", "\r\n")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for form, text := range map[string]string{
		"clean": netrcSample, "CRLF": crlf, "a byte-order mark": "\ufeff" + crlf, "UTF-16": wide, "no last line end": strings.TrimSpace(netrcSample),
		"blank lines": "\n \n" + strings.ReplaceAll(netrcSample, "\n\t", "\n\n\t"),
		"capitals":    strings.NewReplacer("machine first", "MACHINE First", "login", "Login", "\ndefault", "\nDEFAULT").Replace(netrcSample),
	} {
		file := filepath.Join(t.TempDir(), "netrc")
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("NETRC", file)
		for _, c := range []struct{ host, user, login, password string }{
			{"first.example", "", "ann", "#1"},
			{"first.example", "bob", "bob", `two "words" \`},
			{"first.example", "Bob", "", ""},
			{"words.example", "", "machine", "default"},
			{"late.example", "", "cy", "é"},
			{"other.example", "", "guest", "any"},
			{"other.example", "ann", "", ""},
		} {
			if login, password, err := Netrc(c.host, c.user); err != nil || login != c.login || password != c.password {
				t.Errorf("%s: %+v gave %q, %q, %v", form, c, login, password, err)
			}
		}
	}
}

func TestNetrcIsOptionalUnlessItIsNamed(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("NETRC", "")
	if login, _, err := Netrc("host", ""); login != "" || err != nil {
		t.Errorf("no file gave %q, %v", login, err)
	}
	if err := os.WriteFile(filepath.Join(home, ".netrc"), []byte("machine host login ann"), 0o600); err != nil {
		t.Fatal(err)
	}
	if login, _, err := Netrc("host", ""); login != "ann" || err != nil {
		t.Errorf("the home's file gave %q, %v", login, err)
	}
	for _, named := range []string{filepath.Join(home, "missing"), home, "/dev/zero"} {
		t.Setenv("NETRC", named)
		if _, _, err := Netrc("host", ""); !errors.Is(err, job.ErrUsage) {
			t.Errorf("%s gave %v", named, err)
		}
	}
}

// FuzzNetrc checks that any password can be written in quotes, and that no text makes it another host's.
func FuzzNetrc(f *testing.F) {
	f.Add(netrcSample, `a "b\ default login x`)
	f.Fuzz(func(t *testing.T, rest, password string) {
		if strings.Contains(password, "\n") {
			return
		}
		own := `machine own login ann password "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(password) + "\"\n"
		if login, got := searchNetrc(own+"machine next\n"+rest, "own", ""); login != "ann" || got != password {
			t.Errorf("it found %q and %q", login, got)
		}
		if login, got := searchNetrc(own, "other", ""); login+got != "" {
			t.Errorf("another host got %q and %q", login, got)
		}
	})
}
