package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestALoginThatMayOnlyWriteCannotTestAGuess(t *testing.T) {
	t.Parallel()
	const size = 2 << 20
	own, served := tempDir(t), tempDir(t)
	source, guess := filepath.Join(own, "f"), randomBytes(1, size)
	s := serve(t, direct, served)
	for rights, compares := range map[string]bool{"read,write": true, "write": false} {
		token := filepath.Join(tempDir(t), "token")
		write(t, token, []byte(printed(t, direct("token", "new", "--token-file", s.tokenFile, "--rights", rights))))
		client := (&server{tokenFile: token}).client(direct)
		for _, flag := range []string{"--delta", "--checksum"} {
			write(t, source, guess)
			write(t, filepath.Join(served, "f"), guess)
			must(t, os.Chtimes(filepath.Join(served, "f"), time.Time{}, time.Unix(1e9, 0))) // With the source's time it would be skipped.
			r := run(t, client, "sync", flag, own, s.url("")).want(0)
			if sentWhole := r.BytesSent >= size; sentWhole == compares {
				t.Errorf("%s with the rights %s sent %d of %d bytes", flag, rights, r.BytesSent, size)
			}
		}
		drain := run(t, client, "sync", "--remove-source-files", own, s.url(""))
		if compares {
			drain.want(0)
			continue
		}
		drain.want(5, "may not read")
		wantTree(t, own, map[string]string{"f": string(guess)})
	}
}
