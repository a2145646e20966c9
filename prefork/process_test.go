package prefork

import (
	"os"
	"slices"
	"testing"
)

func TestAnotherAccountGetsNoTemporaryDirectoryThatItCannotUse(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	for _, c := range []struct {
		mode    os.FileMode
		account *Account
		kept    bool
	}{{0o700, nil, true}, {0o700, &Account{UID: 1}, false}, {0o777, &Account{UID: 1}, true}} {
		if err := os.Chmod(dir, c.mode); err != nil {
			t.Fatal(err)
		}
		if kept := slices.Contains(environment(c.account), "TMPDIR="+dir); kept != c.kept {
			t.Errorf("with mode %o and account %v, TMPDIR is kept: %t", c.mode, c.account, kept)
		}
	}
}
