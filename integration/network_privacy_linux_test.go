package integration

import (
	"path/filepath"
	"strings"
	"testing"
)

const (
	privateName = "a-name-that-is-private"
	privateText = "a line that is private\n"
)

func privateTree(t testing.TB) (top string, size int) {
	top = tempDir(t)
	large := strings.Repeat(privateText, 50_000)
	write(t, filepath.Join(top, privateName, privateName), []byte(large))
	write(t, filepath.Join(top, "small"), []byte(privateText))
	return top, len(large) + len(privateText)
}

func wantHeard(t testing.TB, tap *wiretap, s *server, contents bool) {
	t.Helper()
	heard, token := tap.heard(), tokenIn(t, s.tokenFile)
	for what, c := range map[string]struct {
		text string
		want bool
	}{
		"the greeting":       {"AUTH TLS", true},
		"contents":           {privateText, contents},
		"a name":             {privateName, false},
		"the secret":         {string(token.Secret[:]), false},
		"the encoded secret": {strings.Split(token.Encode(), ".")[1], false},
	} {
		if got := strings.Contains(heard, c.text); got != c.want {
			t.Errorf("%s on the wire: %t, want %t", what, got, c.want)
		}
	}
}

func TestOnlyClearPutsContentsOnTheWire(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		for _, flags := range [][]string{nil, {"--clear"}} {
			source, size := privateTree(t)
			dest := tempDir(t)
			var tap wiretap
			l := r.connect(t, direct, source, dest, "--allow-clear").relayed(t, tap.record)
			l.sync(flags...).want(0)
			wantMirror(t, source, dest)
			if got := len(tap.heard()); got < size {
				t.Fatalf("the relay saw %d bytes of a job of %d", got, size)
			}
			wantHeard(t, &tap, l.server, flags != nil)
		}
	})
}

// A push does not wait for the reply to its login, and its lanes open beside it.
func TestRefusedClearPutsNothingOnTheWire(t *testing.T) {
	t.Parallel()
	eachRemoteRoute(t, func(t *testing.T, r route) {
		source, _ := privateTree(t)
		dest := tempDir(t)
		var tap wiretap
		l := r.connect(t, direct, source, dest).relayed(t, tap.record)
		l.sync("--clear").want(5, "unencrypted", "--allow-clear")
		wantHeard(t, &tap, l.server, false)
		wantContents(t, tempDir(t), dest)
	})
}
