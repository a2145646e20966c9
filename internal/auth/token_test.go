package auth

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"haul/internal/job"
	"haul/internal/lab/check"
)

func sample(n byte) Token {
	return Token{Secret: [32]byte(bytes.Repeat([]byte{n}, 32)), Fingerprint: [32]byte{n}}
}

func writeFile(t *testing.T, file, text string) string {
	t.Helper()
	check.Must(t, os.MkdirAll(filepath.Dir(file), 0o700))
	check.Must(t, os.WriteFile(file, []byte(text), 0o600))
	return file
}

// newHome gives the test a configuration directory, and returns the default file.
func newHome(t *testing.T) string {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", "")
	file, err := DefaultTokenFile()
	check.Must(t, err)
	return file
}

func TestTokenRoundTrip(t *testing.T) {
	shape := regexp.MustCompile(`^haul1\.[\w-]{43}\.[\w-]{43}$`)
	rapid.Check(t, func(t *rapid.T) {
		raw := rapid.SliceOfN(rapid.Byte(), 64, 64).Draw(t, "bytes")
		token := Token{Secret: [32]byte(raw), Fingerprint: [32]byte(raw[32:])}
		line := token.Encode()
		if got, err := ParseToken(line); got != token || err != nil || !shape.MatchString(line) {
			t.Fatalf("%q came back as %q, %v", line, got.Encode(), err)
		}
		_, err := ParseToken(line[:rapid.IntRange(0, len(line)-1).Draw(t, "cut")])
		check.Error(t, err, job.ErrUsage)
	})
}

func TestPrintingDoesNotDependOnTheSecret(t *testing.T) {
	show := func(token Token) string {
		var out bytes.Buffer
		timeless := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}}
		for _, v := range []any{token, &token, []Token{token}, struct{ T Token }{token}} {
			for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
				fmt.Fprintf(&out, verb, v)
			}
			slog.New(slog.NewTextHandler(&out, timeless)).Info("", "token", v)
			slog.New(slog.NewJSONHandler(&out, timeless)).Info("", "token", v)
		}
		return out.String()
	}
	if got := show(Token{Secret: sample(1).Secret}); got != show(Token{}) {
		t.Errorf("the secret shows in %s", got)
	}
}

func TestLoadTokens(t *testing.T) {
	a, b, c := sample(1).Encode(), sample(2).Encode(), sample(3).Encode()
	writeFile(t, newHome(t), c)
	untidy := writeFile(t, t.TempDir()+"/f", "\ufeff# sites\r\n\r\n  "+a+" \t\r\n"+b+" # the second")
	utf16 := writeFile(t, t.TempDir()+"/f", "\xff\xfe"+strings.Join(strings.Split(a+"\r\n", ""), "\x00")+"\x00")
	for _, load := range []struct {
		files, literals []string
		want            []Token
	}{
		{[]string{untidy, utf16}, nil, []Token{sample(1), sample(2), sample(1)}},
		{[]string{utf16}, []string{" " + b + "\n" + c, a}, []Token{sample(1), sample(2), sample(3), sample(1)}},
		{nil, []string{a}, []Token{sample(1)}},
		{nil, nil, []Token{sample(3)}},
		{nil, []string{""}, []Token{sample(3)}},
	} {
		if got, err := LoadTokens(load.files, load.literals); err != nil || !slices.Equal(got, load.want) {
			t.Errorf("%q and %q gave %v, %v", load.files, load.literals, got, err)
		}
	}
}

func TestNoToken(t *testing.T) {
	file := newHome(t)
	_, err := LoadTokens(nil, nil)
	check.Error(t, err, job.ErrRefused, file, "haul serve", "TokenFiles", "in Tokens")
	t.Setenv("HOME", "")
	_, err = LoadTokens(nil, nil)
	check.Error(t, err, job.ErrRefused, "TokenFiles")
}

func TestBadTokensAreNamedButNotShown(t *testing.T) {
	dir, line := t.TempDir(), sample(9).Encode()
	expect := func(files, literals []string, words ...string) {
		t.Helper()
		_, err := LoadTokens(files, literals)
		check.Error(t, err, job.ErrUsage, words...)
		if strings.Contains(err.Error(), line[10:30]) {
			t.Errorf("the secret shows in %q", err)
		}
	}
	for file, cause := range map[string]string{
		dir:              "is a directory",
		dir + "/missing": "no such file",
		writeFile(t, dir+"/empty", "# nothing\n"):                      "no token",
		writeFile(t, dir+"/cut", line+"\n\n"+line[:60]):                "line 3",
		writeFile(t, dir+"/newer", "haul2"+line[5:]):                   "version",
		writeFile(t, dir+"/huge", strings.Repeat("\n", maxFileSize+1)): "larger than",
	} {
		expect([]string{file}, nil, file, cause)
	}
	expect(nil, []string{line + " " + line + "x"}, "token 2")
	expect([]string{line}, nil, "name of a token file")
}

func FuzzParseToken(f *testing.F) {
	f.Add(sample(1).Encode())
	f.Add(sample(1).Encode()[:92] + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		if token, err := ParseToken(text); err != nil {
			check.Error(t, err, job.ErrUsage)
		} else if token.Encode() != text {
			t.Errorf("%q is a second spelling of %q", text, token.Encode())
		}
	})
}

func FuzzTokenFile(f *testing.F) {
	f.Add([]byte("\ufeff# a\r\n " + sample(1).Encode() + " # b\n"))
	f.Add([]byte("\xff\xfeh\x00a"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		tokens, err := parseTokenFile("file", raw)
		if err != nil {
			check.Error(t, err, job.ErrUsage, "file", "line")
		}
		for _, token := range tokens {
			// Without its NULs, ASCII in UTF-16 is ASCII.
			if !bytes.Contains(bytes.ReplaceAll(raw, []byte{0}, nil), []byte(token.Encode())) {
				t.Errorf("%q is not in the file", token.Encode())
			}
		}
	})
}
